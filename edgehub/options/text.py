"""Parsing of `key=value,key=value` strings, and conversion to a constructor's annotated types."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from edgehub._utils.validation import format_type, normalise_choice
from edgehub.errors import UsageError, make_unknown_name_error

CONVERSION_ERRORS = (ValueError, KeyError, TypeError)
"""What `convert_option` raises for a value of the wrong type."""

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)


def parse_options(text: str) -> dict[str, str]:
    """Split `key=value,key=value` into a dictionary. Hyphens in keys become underscores."""
    options: dict[str, str] = {}
    if not text.strip():
        return options
    # A comma starts a new option only before `key=`, so values may contain commas.
    for assignment in re.split(r",(?=\s*[\w-]+\s*=)", text):
        key, separator, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not separator:
            raise UsageError(f"expected key=value, got {assignment!r}")
        if key in options:
            raise UsageError(f"the option {key} is given twice")
        options[key] = value.strip()
    return options


def format_option_value(value: Any) -> str:
    """Format a value as it is written on the command line: 2.0 as "2", and (1, 2) as "1,2"."""
    if isinstance(value, tuple):
        return ",".join(map(format_option_value, value))
    return re.sub(r"^(\d+)\.0$", r"\1", str(value))


@lru_cache(64)
def get_parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters that `factory` accepts by keyword."""
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # an annotation is imported only for type checkers
        signature = inspect.signature(factory)
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: parameter for name, parameter in signature.parameters.items() if parameter.kind in kinds}


def get_option_type(parameter: inspect.Parameter) -> Any:
    """Return the parameter's annotation, or else the type of its default."""
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    return Any if parameter.default in (parameter.empty, None) else type(parameter.default)


def convert_options(owner: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `options` to the types that `factory` declares.

    Raises:
        UsageError: An option is unknown, missing or of the wrong type. The message names `owner`.
    """
    parameters = get_parameters(factory)
    converted = {}
    for key, value in options.items():
        if key not in parameters:
            raise make_unknown_name_error(f"{owner} option", key, parameters)
        annotation = get_option_type(parameters[key])
        try:
            converted[key] = convert_option(value, annotation)
        except CONVERSION_ERRORS:
            raise UsageError(f"{owner}: {key} must be {format_type(annotation)}, got {value!r}") from None
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in converted:
            raise UsageError(f"{owner} needs the option {key}, as in {owner}:{key}=...")
    return converted


def parse_flag_value(text: str, annotation: Any) -> Any:
    """Convert a flag's text like `convert_option`, except that "none" is a value of a text option."""
    return text if annotation == str | None else convert_option(text, annotation)


def convert_option(value: Any, annotation: Any) -> Any:
    """Convert a value, or its text, to the type `annotation`, or raise one of `CONVERSION_ERRORS`."""
    is_text = isinstance(value, str)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if NoneType in arguments and (value is None or (is_text and value.lower() == "none")):
            return None
        for member in arguments:
            try:
                return convert_option(value, member)
            except CONVERSION_ERRORS:
                continue
        raise ValueError
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[str(normalise_choice(value, annotation))]
    if origin is tuple and arguments[-1] is ...:
        items = value.split(",") if is_text else list(value) if isinstance(value, Iterable) else [value]
        if not items:
            raise ValueError
        return tuple(convert_option(item, arguments[0]) for item in items)
    if annotation is bool:
        return _BOOLEANS[str(value).lower()]
    if annotation is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if annotation in (int, float):
        is_number = isinstance(value, Integral if annotation is int else Real) and not isinstance(value, bool)
        if not (is_text or is_number) or not math.isfinite(annotation(value)):
            raise ValueError
        return annotation(value)
    if annotation is Path:
        return Path(value).expanduser()
    if annotation is str:
        return os.fspath(value)
    if annotation is NoneType:
        raise ValueError
    return value
