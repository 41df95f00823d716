"""Console output: log messages, progress bars, and the paths and tables that commands print."""

import logging
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from edgehub._utils.config import is_progress_enabled

T = TypeVar("T")

_UNLIMITED_WIDTH = 10_000

logger = logging.getLogger("edgehub")


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot inject terminal control sequences."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log_warning(message: str) -> None:
    """Log a warning, such as an automatically selected value, to the logger `edgehub`."""
    logger.warning("%s", escape_control_characters(message))


def log_info(message: str) -> None:
    """Log a status message to the logger `edgehub`. Commands show it; a program needs the level INFO."""
    logger.info("%s", escape_control_characters(message))


def should_show_progress() -> bool:
    return is_progress_enabled() and sys.stderr is not None and sys.stderr.isatty()


def progress(
    items: Iterable[T], description: str, total: int | None = None, counted: bool = True
) -> Iterator[T]:
    """Yield `items`, with a progress bar if stderr is a terminal.

    Args:
        items: The iterable to track.
        description: The label of the bar.
        total: The number of items, if `items` has no length. With 1, no bar is shown.
        counted: Whether to show the completed and total counts beside the bar.
    """
    if total == 1 or not should_show_progress():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        *([MofNCompleteColumn()] if counted else []),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield from bar.track(items, total=total, description=escape(escape_control_characters(description)))


def print_path(path: object) -> None:
    """Print a path: byte for byte to a pipe, or with its control characters escaped to a terminal."""
    if sys.stdout.isatty():
        print(escape_control_characters(str(path)))
    else:
        sys.stdout.buffer.write(os.fsencode(f"{path}\n"))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric_columns: Collection[int] = ()
) -> None:
    """Print a plain-text table to stdout. In a terminal, long cells wrap and are never truncated.

    Args:
        header: The column titles.
        rows: The cells of each row.
        numeric_columns: The indices of the columns that are right-aligned and never wrapped.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            Text(title),
            justify="right" if index in numeric_columns else "left",
            no_wrap=index in numeric_columns,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)
