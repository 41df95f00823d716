"""Published results of other methods: the bundled scores, and curves from `*_bdry.txt` files."""

import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgehub._utils.filesystem import read_text
from edgehub.errors import InputError, UsageError

STANDARD, CRISP = "standard", "crisp"
HUMAN_RECALL_PRECISION = {"bsds500": (0.7235, 0.9014)}
"""The agreement between annotators, as plotted by Dollár's edge toolbox."""


class PublishedResult(NamedTuple):
    """One method's published scores. `Dataset.published` sets the first fields by position."""

    name: str
    ods: float
    ois: float | None = None
    ap: float | None = None
    trained_on: str = "unknown"
    multiscale: bool | None = None
    source: str = ""
    curve: Sequence[Sequence[float]] = ()
    """Recall and precision at each threshold."""
    protocol: str | None = STANDARD
    """`STANDARD` or `CRISP`; None for a result from curve files, which record no protocol."""
    max_dist: float | None = None
    """The matching tolerance, if it is known."""


@cache
def load_bundled_results(dataset: str) -> tuple[PublishedResult, ...]:
    """Return the results in published.toml for a dataset's test split."""
    tables = tomllib.loads(read_text(Path(__file__).with_suffix(".toml")))
    tolerances = tables.pop("max_dist")
    return tuple(PublishedResult(**row, max_dist=tolerances[dataset]) for row in tables.get(dataset, ()))


def deduplicate_rows(rows: Iterable[PublishedResult]) -> list[PublishedResult]:
    """Keep the first row of each name and protocol. A row with no protocol hides later rows of its name."""
    unique_rows: dict[tuple[str, str | None], PublishedResult] = {}
    for row in rows:
        if (row.name, None) not in unique_rows:
            unique_rows.setdefault((row.name, row.protocol), row)
    return list(unique_rows.values())


def read_curves(directory: Path) -> list[PublishedResult]:
    """Read each `NAME_bdry.txt` and `NAME-eval/eval_bdry.txt`, and the curve in the adjacent `_thr` file.

    Returns:
        The results, in descending order of ODS.

    Raises:
        UsageError: If the directory contains no such files.
        InputError: If a file is malformed.
    """
    paths = {path.parent.name.removesuffix("-eval"): path for path in directory.glob("*/eval_bdry.txt")}
    for path in directory.glob("*_bdry.txt"):
        name = path.name.removesuffix("_bdry.txt")
        paths[directory.resolve().name.removesuffix("-eval") if name == "eval" else name] = path
    if not paths:
        raise UsageError(f"{directory} contains no *_bdry.txt files")
    rows = []
    for name, path in paths.items():
        _, _, ods, _, _, ois, ap = _read_score_table(path, column_count=7)[0].tolist()
        curve_path = path.with_name(f"{path.stem}_thr.txt")
        curve = _read_score_table(curve_path, column_count=3)[:, :2].tolist() if curve_path.exists() else []
        rows.append(PublishedResult(name, ods, ois, ap, source=path.name, curve=curve, protocol=None))
    return sorted(rows, key=lambda row: -row.ods)


def _read_score_table(path: Path, column_count: int) -> np.ndarray:
    """Read a table of scores, dropping the leading threshold column that some scripts write."""
    lines = [line for line in read_text(path).replace(",", " ").splitlines() if line.strip()]
    try:
        table = np.array([line.split() for line in lines], float, ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is not a table of numbers") from error
    scores = table[:, -column_count:]
    if table.shape[1] not in (column_count, column_count + 1) or not ((scores >= 0) & (scores <= 1)).all():
        raise InputError(
            f"{path}: expected {column_count} columns in [0, 1], optionally after a threshold column"
        )
    return scores
