"""Frozen, validated records of options, and a decorator that exposes their fields as keywords."""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from edgehub._utils.validation import check_type, normalise_choice, validate_arguments
from edgehub.errors import check_range, format_parameter
from edgehub.options.text import format_option_value

F = TypeVar("F", bound=Callable[..., Any])


class Option(NamedTuple):
    """The declaration of one option. `minimum` and `maximum` bound its numeric values."""

    name: str
    annotation: Any
    default: Any
    help: str
    metavar: str = ""
    minimum: float = -math.inf
    maximum: float = math.inf
    item_flag: str = ""
    """For a list of coordinate tuples, the repeatable flag that appends one."""

    @property
    def flag(self) -> str:
        return self.item_flag or format_flag(self.name)


def format_flag(name: str) -> str:
    """Return the command-line flag of a keyword. Messages use `format_parameter` instead."""
    return f"--{name.replace('_', '-')}"


def define_option(
    default: Any,
    help: str,
    metavar: str = "",
    minimum: float = 0,
    maximum: float = math.inf,
    item_flag: str = "",
) -> Any:
    """Declare a field of an `OptionRecord`. Numeric values must lie in [`minimum`, `maximum`]."""
    metadata = {
        "help": help,
        "metavar": metavar,
        "minimum": minimum,
        "maximum": maximum,
        "item_flag": item_flag,
    }
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class OptionRecord:
    """A group of related options.

    Field names are public: they are the keywords and the flags, and they are stored in PNG metadata.
    """

    title: ClassVar[str]
    """The group's heading in `--help` and in the studio."""

    def __post_init__(self) -> None:
        for option, value in self._iter_assigned():
            value = normalise_choice(value, option.annotation)
            check_type(format_parameter(option.name), value, option.annotation)
            if getattr(value, "ndim", None) == 0:  # a numpy or torch scalar
                value = value.item()
            object.__setattr__(self, option.name, value)
            if isinstance(value, Real):
                check_range(format_parameter(option.name), float(value), option.minimum, option.maximum)

    @classmethod
    def get_options(cls) -> list[Option]:
        return [Option(item.name, item.type, item.default, **item.metadata) for item in fields(cls)]

    @classmethod
    def pop_from(cls, keywords: dict[str, Any]) -> Self:
        """Remove this record's options from `keywords`, and build the record from them."""
        return cls(**{item.name: keywords.pop(item.name) for item in fields(cls) if item.name in keywords})

    def get_overrides(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {
            option.name: value
            for option, value in self._iter_assigned()
            if option.default is None or value != option.default
        }

    def format_overrides(self) -> list[str]:
        """Return the overrides as PNG metadata stores them, such as "invert" and "min-length 20"."""
        settings = []
        for name, value in self.get_overrides().items():
            key = name.replace("_", "-")
            settings.append(key if value is True else f"{key} {format_option_value(value)}")
        return settings

    def _iter_assigned(self) -> Iterator[tuple[Option, Any]]:
        for option in self.get_options():
            value = getattr(self, option.name)
            if value is not option.default:
                yield option, value


def accepts_options(*records: type[OptionRecord], allow_extra: bool = False) -> Callable[[F], F]:
    """Expose the records' options as validated keywords of a function that ends in `**options`.

    The options are added to the function's signature and to the `Args` section of its docstring.

    Args:
        *records: The option records.
        allow_extra: Also accept keywords that no record declares.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, variadic = signature.parameters.values()
        options = [option for record in records for option in record.get_options()]
        parameters += [
            inspect.Parameter(
                option.name, variadic.KEYWORD_ONLY, default=option.default, annotation=option.annotation
            )
            for option in options
        ]
        if allow_extra:
            parameters.append(variadic)
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]

        def extend_section(section: re.Match[str]) -> str:
            indent = section[1]
            return section[0] + "".join(f"{indent}    {option.name}: {option.help}\n" for option in options)

        function.__doc__ = re.sub(r"(?m)^( +)Args:\n(?:\1 +.*\n)*", extend_section, function.__doc__ or "")
        return validate_arguments(function)  # type: ignore[return-value]

    return decorate
