"""The handling of a single-valued option that is passed more than once. click would keep only the last."""

from collections.abc import Mapping
from typing import Any

from edgehub.errors import UsageError, format_truncated_list

KEY_VALUE_METAVAR = "KEY=VALUE,..."
"""Repetitions of an option with this metavar are joined into one list."""


def guard_repeated_options(command: Any) -> None:
    """Make each single-valued option of `command` join its repetitions, or reject conflicting ones."""
    for parameter in command.params:
        if parameter.param_type_name == "option" and not (
            parameter.multiple or parameter.is_flag or parameter.count
        ):
            _collect_repetitions(parameter)


def _collect_repetitions(option: Any) -> None:
    consume_single_value = option.consume_value

    def add_to_parser(parser: Any, ctx: Any) -> None:
        parser.add_option(obj=option, opts=option.opts, dest=option.name, action="append", nargs=option.nargs)

    def consume_value(ctx: Any, parsed: Mapping[str, Any]) -> Any:
        if isinstance(values := parsed.get(option.name), list):
            parsed = {**parsed, option.name: _merge_values(option, values)}
        return consume_single_value(ctx, parsed)

    option.add_to_parser, option.consume_value = add_to_parser, consume_value


def _merge_values(option: Any, values: list[Any]) -> Any:
    distinct = list(dict.fromkeys(values))
    if option.metavar == KEY_VALUE_METAVAR:
        return ",".join(filter(str.strip, distinct))
    if len(distinct) > 1:
        raise UsageError(
            f"{max(option.opts, key=len)} accepts one value, got {format_truncated_list(distinct)}"
        )
    return distinct[0]
