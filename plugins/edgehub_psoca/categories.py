"""Parsing of the CSV file that assigns each image to a category."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgehub import InputError
from edgehub.toolkit import format_truncated_list, read_text


def read_categories(path: Path, sample_ids: Sequence[str]) -> list[str]:
    """Return each sample's category, in lower case, from a CSV file with the columns id and category."""
    id_by_name = {_normalise_unicode(sample_id): sample_id for sample_id in sample_ids}
    category_by_id: dict[str, str] = {}
    for row in _read_rows(path):
        name = row.get("id", "")
        category = row.get("category", "").lower().rstrip(".")
        sample_id = id_by_name.get(name) or id_by_name.get(name.rpartition(".")[0])  # or a file name
        if sample_id and category and category_by_id.setdefault(sample_id, category) != category:
            raise InputError(
                f"{path}: id {sample_id} has two categories, {category_by_id[sample_id]} and {category}"
            )
    if missing_ids := [sample_id for sample_id in sample_ids if sample_id not in category_by_id]:
        raise InputError(f"{path} has no category for {format_truncated_list(missing_ids)}")
    return [category_by_id[sample_id] for sample_id in sample_ids]


def _read_rows(path: Path) -> Iterator[dict[str, str]]:
    """Return the rows after the header, which need not be the first line."""
    text = _normalise_unicode(read_text(path))
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            header = [cell.strip().lower() for cell in row]
            if header.count("id") == header.count("category") == 1:
                return (dict(zip(header, map(str.strip, cells), strict=False)) for cells in rows)
    raise InputError(f"{path}: expected a header row with one id column and one category column")


def _normalise_unicode(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
