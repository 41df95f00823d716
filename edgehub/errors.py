"""Exceptions, diagnostics and the formatting of their messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_NO_VALUE = object()
_uses_flag_spelling = False


class Diagnostic(NamedTuple):
    """A non-fatal finding. Programs branch on `code`; `message` is for display."""

    code: str
    message: str


@contextmanager
def use_flag_spelling() -> Iterator[None]:
    """Make `format_parameter` spell parameters as command-line flags, in all threads."""
    global _uses_flag_spelling
    previous, _uses_flag_spelling = _uses_flag_spelling, True
    try:
        yield
    finally:
        _uses_flag_spelling = previous


def format_parameter(name: str, value: object = _NO_VALUE, *, flag: str | None = None) -> str:
    """Return a parameter in the caller's spelling: `pixel_size='2um'`, or `--pixel-size 2um` in a command.

    Args:
        name: The Python keyword.
        value: Its value, if the message should show one.
        flag: The command-line flag, if it differs from `name`, as `--from` does from `start`.
    """
    if not _uses_flag_spelling:
        return name if value is _NO_VALUE else f"{name}={value!r}"
    flag = flag or f"--{name.replace('_', '-')}"
    if value is _NO_VALUE or isinstance(value, bool):
        return flag
    return f"{flag} {','.join(map(str, value)) if isinstance(value, tuple | list) else value}"


class EdgehubError(Exception):
    """Base class of the errors that a user can act on. The command line prints each as one line."""

    exit_code = 1


class UsageError(EdgehubError, ValueError):
    """A name, an option or a combination of arguments is invalid, or a file may not be overwritten."""

    exit_code = 2


class UnusedOptionError(UsageError):
    """Options were set that have no effect on the requested output.

    Attributes:
        names: The Python keywords of those options.
        context: The end of the message, such as "for svg".
    """

    def __init__(self, names: str | Sequence[str], context: str) -> None:
        self.names = (names,) if isinstance(names, str) else tuple(names)
        self.context = context
        *leading, last = map(format_parameter, self.names)
        subject = f"{', '.join(leading)} and {last} do" if leading else f"{last} does"
        super().__init__(f"{subject} nothing {context}")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.names, self.context)


class InputError(EdgehubError, ValueError):
    """An image, edge map, annotation or model cannot be used."""


class UnavailableError(EdgehubError):
    """An extra, a download or a device is missing. The message explains how to get it."""


class DetectorError(EdgehubError):
    """A detector raised an exception or returned an invalid edge map."""


def make_unknown_name_error(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """Return the error for a `name` that is not in `valid`, with the closest matches as suggestions."""
    from difflib import get_close_matches

    choices = list(valid)
    matches = get_close_matches(name.lower(), choices)
    suggestion = f" Did you mean {' or '.join(matches)}?" if matches else ""
    return UsageError(f"unknown {kind} {name!r}.{suggestion} Valid: {', '.join(choices) or 'none'}.")


def check_range(name: str, value: float, minimum: float, maximum: float = float("inf")) -> None:
    """Raise a UsageError unless `minimum <= value <= maximum`."""
    if not minimum <= value <= maximum:
        allowed = f"at least {minimum}" if maximum == float("inf") else f"between {minimum} and {maximum}"
        raise UsageError(f"{name} must be {allowed}, got {value}")


def check_version(path: object, field: str, version: int, max_version: int) -> None:
    """Raise an InputError if a file's format `version` is newer than this release supports."""
    if version > max_version:
        raise InputError(
            f"{path} has {field} {version}, and this edgehub reads up to {max_version}: upgrade it"
        )


def format_truncated_list(items: Sequence[object], max_count: int = 3) -> str:
    """Join the first `max_count` items with commas, and count the remainder."""
    remainder = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + remainder


def format_error(error: BaseException) -> str:
    """Format any exception as one line."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, EdgehubError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(line.strip() for line in text.splitlines())
