"""Column-oriented tables of measurements, and their CSV encoding."""

import csv
import io
from collections.abc import Sequence
from typing import Any

Table = dict[str, list[Any]]
"""A list of cells for each column name."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def to_rows(table: Table) -> list[dict[str, Any]]:
    """Convert a table to one dictionary per row."""
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def prepend_columns(table: Table, **constants: Any) -> Table:
    """Return `table` with a leading constant column for each keyword argument."""
    return {name: [value] * _count_rows(table) for name, value in constants.items()} | table


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Concatenate the rows of `tables`, preserving the column order. Missing cells are None."""
    names: list[str] = []
    for header in dict.fromkeys(map(tuple, tables)):
        for previous_name, name in zip((None, *header), header, strict=False):
            if name not in names:
                names.insert(names.index(previous_name) + 1 if previous_name else 0, name)
    return {
        name: [cell for table in tables for cell in table.get(name, [None] * _count_rows(table))]
        for name in names
    }


def format_csv(table: Table) -> str:
    """Format a table as CSV. Text that a spreadsheet would evaluate as a formula is prefixed with `'`."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(table)
    writer.writerows(zip(*(map(_format_cell, column) for column in table.values()), strict=True))
    return buffer.getvalue()


def _count_rows(table: Table) -> int:
    return len(next(iter(table.values())))


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
    if isinstance(value, float):
        return f"{value:.10g}"
    return int(value) if isinstance(value, bool) else value
