"""Generation of typer options and grouped help from option records."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from edgehub._utils.validation import format_type
from edgehub.errors import UsageError
from edgehub.options.records import Option, OptionRecord
from edgehub.options.text import CONVERSION_ERRORS, parse_flag_value

F = TypeVar("F", bound=Callable[..., Any])


def add_options(*records: type[OptionRecord]) -> Callable[[F], F]:
    """Add the records' options to a command whose signature ends in `**options`."""

    def decorate(command: F) -> F:
        signature = inspect.signature(command)
        *parameters, _ = signature.parameters.values()
        for record in records:
            parameters += [_create_parameter(option, record.title) for option in record.get_options()]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _create_parameter(option: Option, group: str) -> inspect.Parameter:
    def parse_value(text: str | None) -> Any:
        try:
            return option.default if text is None else parse_flag_value(text, option.annotation)
        except CONVERSION_ERRORS:
            expected = format_type(option.annotation).removesuffix(" or none")
            raise UsageError(f"{option.flag} must be {expected}, got {text!r}") from None

    def parse_items(texts: list[str] | None) -> list[tuple[float, ...]] | None:
        return [_parse_coordinates(text, option) for text in texts] if texts else None

    annotation: Any
    if option.annotation is bool:
        annotation = Annotated[bool, typer.Option(option.flag, help=option.help, rich_help_panel=group)]
    elif option.item_flag:
        declaration = typer.Option(
            option.flag,
            help=f"{option.help} Repeatable.",
            rich_help_panel=group,
            metavar=option.metavar,
            callback=parse_items,
        )
        annotation = Annotated[list[str] | None, declaration]
    else:
        help_text = option.help if option.default is None else f"{option.help} Default: {option.default}."
        declaration = typer.Option(
            option.flag, help=help_text, rich_help_panel=group, metavar=option.metavar, callback=parse_value
        )
        annotation = Annotated[str | None, declaration]
    default = False if option.annotation is bool else None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _parse_coordinates(text: str, option: Option) -> tuple[float, ...]:
    with suppress(*CONVERSION_ERRORS):
        if text.count(",") == option.metavar.count(","):
            return parse_flag_value(text, tuple[float, ...])
    raise UsageError(f"{option.flag} must be {option.metavar} in pixels, got {text!r}")


class GroupedCommand(TyperCommand):
    """A command whose help lists the options under their records' titles."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                default_title = f"{parameter.param_type_name.title()}s"
                groups[getattr(parameter, "rich_help_panel", None) or default_title].append(row)
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
