"""Run-time validation of a public function's arguments against its type annotations."""

import inspect
from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from edgehub.errors import UsageError, make_unknown_name_error

P = ParamSpec("P")
R = TypeVar("R")

_MAX_REPR_LENGTH = 60  # an invalid value may be an entire image


def validate_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to raise UsageError for invalid arguments. Container items are not checked."""
    signature = inspect.signature(function)
    function_name = function.__qualname__.removesuffix(".__init__")
    annotations = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    has_var_keyword = any(
        parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values()
    )

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        if not has_var_keyword and (unknown_names := kwargs.keys() - annotations.keys()):
            valid_names = [name for name in annotations if name != "self"]
            raise make_unknown_name_error(f"{function_name} keyword", min(unknown_names), valid_names)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{function_name}: {error}") from None
        for name in bound.arguments.keys() & annotations.keys():
            bound.arguments[name] = normalise_choice(bound.arguments[name], annotations[name])
            check_type(name, bound.arguments[name], annotations[name])
        return function(*bound.args, **bound.kwargs)

    return call_validated


def check_type(name: str, value: object, annotation: Any) -> None:
    """Raise a UsageError for the parameter `name` unless `value` matches the type `annotation`."""
    if not _matches_type(value, annotation):
        description = repr(value) if len(repr(value)) <= _MAX_REPR_LENGTH else f"a {type(value).__name__}"
        raise UsageError(f"{name} must be {format_type(annotation)}, got {description}")


def normalise_choice(value: Any, annotation: Any) -> Any:
    """Return the `Literal` choice that `value` spells, ignoring case and outer spaces; or else `value`."""
    if isinstance(value, str):
        for member in get_union_members(annotation):
            for choice in get_args(member) if get_origin(member) is Literal else ():
                if isinstance(choice, str) and choice.lower() == value.strip().lower():
                    return choice
    return value


def get_union_members(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union type, or a tuple of the type itself if it is not a union."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def format_type(annotation: Any) -> str:
    """Format a type for a message, such as "float or none"."""
    if get_origin(annotation) is Literal:
        return " or ".join(map(str, get_args(annotation)))
    if get_origin(annotation) is tuple:
        return f"{format_type(get_args(annotation)[0])},..."
    if len(members := get_union_members(annotation)) > 1:
        return " or ".join(dict.fromkeys(map(format_type, members)))
    return "none" if annotation is NoneType else getattr(annotation, "__name__", str(annotation)).lower()


def _matches_type(value: object, annotation: Any) -> bool:
    if len(members := get_union_members(annotation)) > 1:
        return any(_matches_type(value, member) for member in members)
    if get_origin(annotation) is Literal:
        return isinstance(value, str | Integral) and value in get_args(annotation)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()  # a NumPy or torch scalar
    if annotation is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if annotation in (int, float):
        return isinstance(value, Integral if annotation is int else Real) and not isinstance(value, bool)
    base_type = get_origin(annotation) or annotation
    if base_type in (list, tuple):
        return isinstance(value, list | tuple)
    return (
        base_type in (Any, inspect.Parameter.empty)
        or not isinstance(base_type, type)
        or isinstance(value, base_type)
    )
