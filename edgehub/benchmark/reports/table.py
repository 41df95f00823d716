"""`Table`: the results of one or more runs, as CSV, Markdown, LaTeX, HTML or terminal output."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from edgehub._utils.console import escape_control_characters, print_table
from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import check_type, validate_arguments
from edgehub.benchmark.degradations import parse_degradations
from edgehub.benchmark.reports import captions, markup
from edgehub.benchmark.reports.captions import format_number
from edgehub.benchmark.results import BINARY, UNTHINNED, Result, RunRecord
from edgehub.benchmark.results_file import encode_region_scores, format_results
from edgehub.datasets.published import PublishedResult
from edgehub.errors import make_unknown_name_error
from edgehub.io.outputs import Outputs
from edgehub.scoring.protocol import Protocol

Row = dict[str, str]
"""The formatted cells of a row, by column name."""

_BOUNDARY_COLUMNS = ("ODS", "95% interval", "OIS", "AP", "R50")
# These map each column to an attribute of `RegionScores` or `ObjectScores`.
_REGION_COLUMNS = {
    "covering ODS": "covering_ods",
    "covering OIS": "covering_ois",
    "best covering": "best_covering",
    "PRI ODS": "pri_ods",
    "PRI OIS": "pri_ois",
    "VOI ODS": "voi_ods",
    "VOI OIS": "voi_ois",
}
_OBJECT_COLUMNS = {"object F1": "f1", "mean object F1": "mean_f1", "count error": "count_error"}
SEGMENTATION_COLUMNS = (*_REGION_COLUMNS, *_OBJECT_COLUMNS)
DEGRADATION_COLUMNS = tuple(degradation.label for degradation in parse_degradations(["all"]))
_TRAILING_COLUMNS = ("ms/image", "runs on", "trained on", "notes")

_TEXT_COLUMNS = ("detector", "runs on", "trained on", "notes")
_LOWER_IS_BETTER_COLUMNS = ("ms/image", "VOI ODS", "VOI OIS", "count error")
_TERMINAL_SUMMARY_COLUMNS = ("detector", "ODS", "OIS", "AP", "ms/image", "trained on", "notes")
_SHARED_COLUMNS = ("trained on", "notes")  # these occur once in a table of several runs
_MULTI_RUN_COLUMNS = (
    "ODS",
    "OIS",
    "AP",
    "covering ODS",
    "PRI ODS",
    "VOI ODS",
    *_OBJECT_COLUMNS,
    *DEGRADATION_COLUMNS,
    *_SHARED_COLUMNS,
)
_OUTDATED_SUFFIX = " (old)"


class Table:
    """The return value of `edgehub.table`. It prints as Markdown, and notebooks display it as a table.

    Attributes:
        header: The column titles.
        rows: The formatted cells of each row.
        notes: The footnotes, which state the protocol and any caveats.
    """

    def __init__(self, records: Sequence[RunRecord], columns: Sequence[str] = ()) -> None:
        self.records = records
        self._has_explicit_columns = bool(columns)
        # With several runs, a title such as "biped ODS" differs from the column name "ODS".
        self._names_by_title: dict[str, str] = {}
        self._records_by_title: dict[str, RunRecord] = {}
        names = _list_column_names(records, columns)
        if len(records) == 1:
            rows = _format_rows(records[0])
            self._names_by_title = {name: name for name in names}
        else:
            rows = self._join_runs(names)

        self.header = [
            title
            for title in self._names_by_title
            if any(row.get(title, "") not in ("", "-") for row in rows)
        ]
        self.rows = [
            [row.get(title, "" if title in _TEXT_COLUMNS else "-") for title in self.header] for row in rows
        ]
        self._numeric_columns = [
            index
            for index, title in enumerate(self.header)
            if self._names_by_title[title] not in _TEXT_COLUMNS
        ]
        self.notes = list(
            dict.fromkeys(line for record in records for line in captions.format_footer(record))
        )
        if "notes" not in self.header:  # marks become footnotes, so that they are never lost
            for note in dict.fromkeys(row["notes"] for row in rows if row["notes"]):
                detectors = [row["detector"] for row in rows if row["notes"] == note]
                self.notes.append(f"{', '.join(detectors)}: {note}.")

    def __str__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        return markup.format_html_table(self.header, self.rows, self._numeric_columns, self.notes)

    @property
    def provenance_key(self) -> str:
        return "".join(record.compute_provenance_key() for record in self.records)

    @validate_arguments
    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the table as CSV, Markdown or LaTeX.

        Args:
            path: A .csv, .md or .tex file.
            force: Whether to overwrite a file that edgehub did not write for the same runs.

        Raises:
            UsageError: If the extension is unknown, or the file may not be overwritten.
        """
        text = self.format_for_suffix(Path(path).suffix.lower())
        Outputs(self.provenance_key, force=force).write(path, text)

    def format_for_suffix(self, suffix: str) -> str:
        """Return the contents of a .csv, .md or .tex file; for a single run, also of a .json file."""
        formatters: dict[str, Callable[[], str]] = {
            ".csv": self.to_csv,
            ".md": self.to_markdown,
            ".tex": self.to_latex,
        }
        if len(self.records) == 1:
            formatters[".json"] = partial(format_results, self.records[0])
        if suffix not in formatters:
            raise make_unknown_name_error("file extension", suffix, formatters)
        return formatters[suffix]()

    def to_markdown(self) -> str:
        """Return the table and its notes as Markdown."""
        notes = "".join(f"\n{markup.escape_markdown(note)}\n" for note in self.notes)
        return markup.format_markdown_table(self.header, self.rows, self._numeric_columns) + notes

    def to_latex(self) -> str:
        """Return a booktabs table, with the best value of each column in bold."""
        return markup.format_latex_table(
            self.header, self.rows, self._numeric_columns, self.notes, self._find_best_cells()
        )

    def to_csv(self) -> str:
        """Return the selected columns as CSV; by default, self-contained rows with six decimals."""
        if self._has_explicit_columns:
            notes = " ".join(self.notes)
            return markup.format_csv_table([*self.header, "terms"], [[*row, notes] for row in self.rows])
        rows = [row for record in self.records for row in _format_csv_rows(record)]
        header = list(dict.fromkeys(key for row in rows for key in row))
        return markup.format_csv_table(header, [[row.get(key, "") for key in header] for row in rows])

    def select_columns(self, titles: Sequence[str]) -> tuple[list[list[str]], list[int]]:
        """Return the rows restricted to `titles`, and the indices of the numeric columns among them."""
        indices = [self.header.index(title) for title in titles]
        numeric_columns = [
            position for position, index in enumerate(indices) if index in self._numeric_columns
        ]
        return [[row[index] for index in indices] for row in self.rows], numeric_columns

    def list_degradation_columns(self) -> list[str]:
        """Return the columns of a single run's degraded scores, after that of the clean score, if any."""
        titles = [title for title in self.header if title in DEGRADATION_COLUMNS]
        return [self.records[0].degradation_measure, *titles] if titles else []

    def print_to_terminal(self) -> None:
        """Print the table. All columns of a single run are too wide, so they are printed in groups."""
        groups = [self.header]
        if len(self.records) == 1 and not self._has_explicit_columns:
            summary = [title for title in self.header if title in _TERMINAL_SUMMARY_COLUMNS]
            segmentation = [title for title in self.header if title in SEGMENTATION_COLUMNS]
            degraded = self.list_degradation_columns()
            remaining = [title for title in self.header if title not in summary + segmentation + degraded]
            groups = [
                summary,
                *(["detector", *titles] for titles in (segmentation, remaining, degraded) if titles),
            ]
        for record in self.records:
            print(
                escape_control_characters(
                    f"{captions.format_title(record)}; {captions.format_protocol(record)}"
                )
            )
        for titles in groups:
            rows, numeric_columns = self.select_columns(titles)
            print()
            print_table(titles, [row for row in rows if set(row[1:]) - {"", "-"}], numeric_columns)
        summaries = {captions.format_run_summary(record) for record in self.records}
        legend = captions.format_column_legend([self._names_by_title[title] for title in self.header])
        if notes := [note for note in [legend, *self.notes] if note and note not in summaries]:
            print("", *map(escape_control_characters, notes), sep="\n")

    def _join_runs(self, names: Sequence[str]) -> list[Row]:
        """Define a group of columns for each run, and return one row per detector."""
        self._names_by_title["detector"] = "detector"
        rows: dict[str, Row] = {}
        for run_title, record in zip(captions.format_column_titles(self.records), self.records, strict=True):
            run_columns = {f"{run_title} {name}": name for name in names[1:] if name not in _SHARED_COLUMNS}
            self._names_by_title |= run_columns
            self._records_by_title |= dict.fromkeys(run_columns, record)
            for cells in _format_rows(record):
                row = rows.setdefault(cells["detector"], {"detector": cells["detector"], "notes": ""})
                row |= {title: cells[name] for title, name in run_columns.items() if name in cells}
                trained_on = [*filter(None, row.get("trained on", "").split("; ")), cells["trained on"]]
                row["trained on"] = "; ".join(dict.fromkeys(trained_on))
                if cells["notes"]:
                    row["notes"] = "; ".join(filter(None, [row["notes"], f"{run_title}: {cells['notes']}"]))
        self._names_by_title |= {name: name for name in names if name in _SHARED_COLUMNS}
        return list(rows.values())

    def _find_best_cells(self) -> set[tuple[int, int]]:
        """Return the (row, column) indices of the best value in each numeric column that has several.

        Human performance is excluded. So are published rows, if the run used a subset of the images or a
        non-standard number of thresholds.
        """
        best_cells = set()
        for column in self._numeric_columns:
            title = self.header[column]
            record = self._records_by_title.get(title, self.records[0])
            is_complete = (
                len(record.ids) == record.expected_image_count
                and record.protocol.thresholds == Protocol.thresholds
            )
            excluded = (
                [] if is_complete else [format_published_row(row)["detector"] for row in record.cited_rows]
            )
            values = {
                index: float(row[column])
                for index, row in enumerate(self.rows)
                if markup.is_number(row[column]) and not (row[0].startswith("Human") or row[0] in excluded)
            }
            if len(values) > 1:
                is_lower_better = self._names_by_title[title] in _LOWER_IS_BETTER_COLUMNS
                best = min(values.values()) if is_lower_better else max(values.values())
                best_cells |= {(index, column) for index, value in values.items() if value == best}
        return best_cells


def resolve_columns(requested: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Return "detector" and the `requested` columns, which are case-insensitive; by default, all columns.

    Raises:
        UsageError: If a column is unknown.
    """
    names = (
        "detector",
        *_BOUNDARY_COLUMNS,
        *SEGMENTATION_COLUMNS,
        *metrics,
        *DEGRADATION_COLUMNS,
        *_TRAILING_COLUMNS,
    )
    by_lowercase = {name.lower(): name for name in names}
    selected = []
    for name in requested:
        check_type("each column", name, str)
        if (key := name.strip().lower()) not in by_lowercase:
            raise make_unknown_name_error("column", name, by_lowercase.values())
        selected.append(by_lowercase[key])
    return list(dict.fromkeys(["detector", *(selected or by_lowercase.values())]))


def _list_column_names(records: Sequence[RunRecord], requested: Sequence[str]) -> list[str]:
    """Resolve the columns, and add a separate one for each metric that has outdated values."""
    results = [result for record in records for result in record]
    metrics = list(dict.fromkeys(name for result in results for name in result.metrics))
    outdated = {name for result in results for name in result.outdated}
    if len(records) > 1 and not requested:
        requested = _MULTI_RUN_COLUMNS
    names = []
    for name in resolve_columns(requested, metrics):
        names += [name, name + _OUTDATED_SUFFIX] if name in outdated else [name]
    return names


def _get_metrics_by_column(result: Result) -> dict[str, float]:
    return {
        name + _OUTDATED_SUFFIX if name in result.outdated else name: value
        for name, value in result.metrics.items()
    }


def _list_marks(result: Result) -> list[str]:
    return [*result.marks, UNTHINNED] if UNTHINNED in result.outdated else result.marks


def _format_rows(record: RunRecord) -> list[Row]:
    rows = [_format_result_row(record, result) for result in record]
    return [*rows, *map(format_published_row, record.cited_rows)]


def _format_result_row(record: RunRecord, result: Result) -> Row:
    scores = {
        "OIS": result.ois,
        "AP": None if BINARY in result.marks else result.ap,
        "R50": result.r50,
        **{column: getattr(result.regions, name, None) for column, name in _REGION_COLUMNS.items()},
        **{column: getattr(result.objects, name, None) for column, name in _OBJECT_COLUMNS.items()},
        **_get_metrics_by_column(result),
        **{key.label: score for key, score in record.get_degradation_scores(result).items() if key},
    }
    return {
        "detector": result.detector,
        "ODS": "failed" if result.error else format_number(result.ods),
        "95% interval": "-" if result.error else "-".join(map(format_number, result.ods_interval)),
        **{column: format_number(value) for column, value in scores.items()},
        "ms/image": format_number(result.latency_ms, 1),
        "runs on": ", ".join(filter(None, result.runs_on.values())),
        "trained on": "unknown" if result.trained_on is None else ", ".join(result.trained_on or ["nothing"]),
        "notes": ", ".join(_list_marks(result)),
    }


def format_published_row(row: PublishedResult) -> Row:
    notes = {True: ["multiscale"], False: [], None: ["scales not stated"]}[row.multiscale]
    if row.protocol is None:
        notes.append("protocol not stated")
    return {
        "detector": f"{row.name} (published)",
        "ODS": format_number(row.ods),
        "OIS": format_number(row.ois),
        "AP": format_number(row.ap),
        "trained on": row.trained_on,
        "notes": ", ".join(notes),
    }


def _format_csv_rows(record: RunRecord) -> list[Row]:
    """Return rows that each include the dataset, the protocol and the environment."""
    rows = []
    for result in record.results:
        scores = {
            "ods": result.ods,
            "ois": result.ois,
            "ap": result.ap,
            "r50": result.r50,
            "threshold": result.threshold,
            "latency_ms": result.latency_ms,
            "ods_low": result.ods_interval[0],
            "ods_high": result.ods_interval[1],
            **_get_metrics_by_column(result),
        }
        if result.regions:
            scores |= encode_region_scores(result.regions)
        if result.objects:
            scores |= {
                "object_f1": result.objects.f1,
                "count_error": result.objects.count_error,
                "mean_object_f1": result.objects.mean_f1,
            }
        for entry in result.degraded:
            scores[f"{entry.kind}_{entry.strength}_ods"] = entry.ods
            if result.objects:
                scores[f"{entry.kind}_{entry.strength}_mean_object_f1"] = entry.mean_object_f1
        cells = _format_result_row(record, result)
        rows.append(
            {
                "detector": result.detector,
                **_format_csv_scores(scores),
                "trained_on": cells["trained on"],
                "notes": "; ".join(filter(None, [*_list_marks(result), record.caveat])),
                "error": f"failed: {result.error}" if result.error else "",
                "dataset": record.dataset,
                "split": record.split,
                "images": str(len(record.ids)),
                "protocol": captions.format_protocol(record),
                "environment": captions.format_environment(record),
                "runs_on": cells["runs on"],
            }
        )
    for row in record.cited_rows:
        cells = format_published_row(row)
        rows.append(
            {
                "detector": cells["detector"],
                **_format_csv_scores({"ods": row.ods, "ois": row.ois, "ap": row.ap}),
                "trained_on": row.trained_on,
                "notes": cells["notes"],
                "environment": row.source,
                "protocol": f"{row.protocol}, tolerance {record.protocol.max_dist}" if row.protocol else "",
                "dataset": record.dataset,
                "split": record.split,
            }
        )
    return rows


def _format_csv_scores(scores: Mapping[str, float | None]) -> Row:
    return {
        key: "" if value is None or math.isnan(value) else format_number(value, 6)
        for key, value in scores.items()
    }
