"""`edgehub.Report`: the results of a run, with the methods that display, save and load them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import check_type, validate_arguments
from edgehub.benchmark.reports.bdry_files import write_bdry_files
from edgehub.benchmark.reports.captions import format_protocol
from edgehub.benchmark.reports.examples import ExampleRenderer
from edgehub.benchmark.reports.markup import FIGURE_FORMATS, encode_figure
from edgehub.benchmark.reports.table import Table
from edgehub.benchmark.results import RunRecord
from edgehub.benchmark.results_file import format_results, read_results
from edgehub.datasets.published import deduplicate_rows, load_bundled_results, read_curves
from edgehub.errors import UsageError, format_parameter, format_truncated_list, make_unknown_name_error
from edgehub.io.outputs import Outputs

HTML_REPORT_FILES = ("index.html", "precision-recall.pdf")
_DEFAULT_GRID_IMAGE_COUNT = 4
_GRID_DPI = 300
_PLOT_DPI = 150
_SAME_RESULT_ODS_TOLERANCE = 1e-3


class Report(RunRecord):
    """The return value of `bench` and `score`: one `Result` per row. `report["fdc"]` selects one by name.

    It prints as Markdown, and notebooks display it as a table. Without `force=True`, the `save` methods
    overwrite only files that edgehub wrote for the same rows, images and protocol.

    Attributes:
        results: The `Result` of each row.
        dataset: The dataset's name.
        split: The split's name, such as "test" or "train+val".
        ids: The ids of the scored images.
        protocol: The `max_dist`, `thresholds`, `nms` and `thinning` that were used.
        environment: The date, the library versions and the hardware.
        lead: The paired bootstrap test of the two best rows (`best`, `runner_up`, `margin`, `p_value`), or
            None.
        skipped: The reason why each unavailable detector was skipped, by name.

    Examples:
        >>> report = edgehub.bench(["canny", "sobel"], "shapes", limit=2)
        >>> report.save("scores.json")
        >>> edgehub.Report.load("scores.json")["canny"].ods == report["canny"].ods
        True
    """

    # A report that was loaded or unpickled has neither of these.
    examples: ExampleRenderer | None = None
    input_files: Iterable[Path] = ()

    def __getstate__(self) -> dict[str, Any]:
        return self.get_fields()

    def __str__(self) -> str:
        return Table([self]).to_markdown()

    def _repr_html_(self) -> str:
        return Table([self])._repr_html_()

    @classmethod
    @validate_arguments
    def load(cls, path: PathLike) -> Self:
        """Read a results file of this release or an earlier one.

        Args:
            path: A JSON file that `save` wrote.

        Returns:
            The report. The file contains no maps, so the report has no example images and no grid.

        Raises:
            InputError: If the file is not a results file, or a later release wrote it.
        """
        return cls(**read_results(Path(path)).get_fields())

    def to_json(self) -> str:
        """Return the text that `save` writes to a .json file."""
        return format_results(self)

    @validate_arguments
    def cite(self, *choices: PathLike) -> Self:
        """Add published results to the tables, and their curves to the plots.

        Args:
            *choices: Names of bundled results with this run's protocol, such as "HED"; "all"; or directories
                of `*_bdry.txt` files.

        Returns:
            This report.

        Raises:
            UsageError: If a name is unknown, or its result uses another protocol or tolerance.
        """
        for choice in choices:
            check_type("each argument of cite", choice, PathLike)
        add_citations(self, choices)
        return self

    @validate_arguments
    def save(self, path: PathLike, *, columns: Sequence[str] = (), force: bool = False) -> None:
        """Write the results as JSON, CSV, Markdown or LaTeX.

        Args:
            path: A .json, .csv, .md or .tex file.
            columns: The columns to include, such as ["ODS", "OIS", "AP"]. JSON always contains everything.
            force: Whether to overwrite any file other than an input.

        Raises:
            UsageError: If the extension or a column is unknown, or the file may not be overwritten.
        """
        text = Table([self], columns).format_for_suffix(Path(path).suffix.lower())
        self._create_outputs(force).write(path, text)

    @validate_arguments
    def save_bdry(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the `*_bdry.txt` files that the common precision-recall plotting scripts read.

        Args:
            folder: The output directory.
            force: Whether to overwrite any file other than an input.

        Raises:
            UsageError: If a file may not be overwritten.
        """
        write_bdry_files(Path(folder), self, self.input_files, force)

    @validate_arguments
    def save_html(self, folder: PathLike, *, force: bool = False) -> Path:
        """Write a self-contained `index.html`, and the curves as `precision-recall.pdf`.

        Args:
            folder: The output directory.
            force: Whether to overwrite any file other than an input.

        Returns:
            The path of the HTML page.

        Raises:
            UsageError: If a file may not be overwritten.
        """
        from edgehub.benchmark.reports.html_page import render_html_report

        outputs = self._create_outputs(force)
        page_path, curves_path = (Path(folder, name) for name in HTML_REPORT_FILES)
        outputs.claim(page_path, curves_path)
        page, curves_pdf = render_html_report(self, self.examples)
        outputs.write(page_path, page)
        outputs.write(curves_path, curves_pdf)
        return page_path

    @validate_arguments
    def save_grid(self, path: PathLike, ids: Sequence[str] = (), *, force: bool = False) -> None:
        """Write a figure with one row per image: the image, its annotation and each method's map.

        Args:
            path: A .pdf, .png, .jpg or .svg file.
            ids: The ids of the images. By default, the first four.
            force: Whether to overwrite any file other than an input.

        Raises:
            UsageError: If the report was loaded from a file, the extension or an id is unknown, or the file
                may not be overwritten.
        """
        from edgehub.benchmark.reports.plots import plot_example_grid

        if self.examples is None:
            raise UsageError(f"cannot write {path}: a loaded report contains no maps; score the maps again")
        check_grid_arguments(Path(path), ids, self.ids)
        outputs = self._create_outputs(force)
        outputs.claim(path)
        figure = plot_example_grid(self.examples, ids or self.ids[:_DEFAULT_GRID_IMAGE_COUNT])
        outputs.write(path, encode_figure(figure, Path(path).suffix[1:].lower(), _GRID_DPI))

    @validate_arguments
    def save_degradation_plot(self, path: PathLike, *, force: bool = False) -> None:
        """Write a figure of each row's score against the strength of each degradation.

        Args:
            path: A .pdf, .png, .jpg or .svg file.
            force: Whether to overwrite any file other than an input.

        Raises:
            UsageError: If the run had no `degrade`, the extension is unknown, or the file may not be
                overwritten.
        """
        from edgehub.benchmark.reports.plots import plot_degradations

        check_degradation_plot_arguments(Path(path), self)
        figure = encode_figure(plot_degradations(self), Path(path).suffix[1:].lower(), _PLOT_DPI)
        self._create_outputs(force).write(path, figure)

    def _create_outputs(self, force: bool) -> Outputs:
        return Outputs(self.compute_provenance_key(), self.input_files, force)


def _check_figure_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FIGURE_FORMATS:
        raise make_unknown_name_error("figure format", path.suffix, FIGURE_FORMATS)


def check_degradation_plot_arguments(path: Path, record: RunRecord) -> None:
    """Raise a UsageError unless `path` has a figure format and the run has degradations."""
    _check_figure_format(path)
    if not record.degradations:
        raise UsageError(
            f"cannot write {path}: the run has no degradations; set {format_parameter('degrade')}"
        )


def check_grid_arguments(path: Path, ids: Sequence[str], scored_ids: Sequence[str]) -> None:
    """Raise a UsageError unless `path` has a figure format and all `ids` are in `scored_ids`."""
    _check_figure_format(path)
    for sample_id in ids:
        if sample_id not in scored_ids:
            raise UsageError(
                f"the image {sample_id} is not among the scored images: {format_truncated_list(scored_ids)}"
            )


def add_citations(record: RunRecord, choices: Iterable[PathLike], skip_unknown: bool = False) -> None:
    """Implement `Report.cite`. With `skip_unknown`, names that do not apply to this run are ignored."""
    _update_bundled_rows(record)
    cited_names = list(record.cited_names)
    for choice in map(str, choices):
        available_names = [row.name for row in record.comparable_rows]
        if choice in available_names:
            cited_names.append(choice)
        elif choice == "all" and (available_names or skip_unknown):
            cited_names += available_names
        elif (directory := Path(choice).expanduser()).is_dir():
            cited_names += _add_curves(record, directory)
        elif not skip_unknown:
            raise _make_citation_error(record, choice, available_names)
    record.cited_names = list(dict.fromkeys(cited_names))


def _update_bundled_rows(record: RunRecord) -> None:
    """Add the current bundled rows to a record from an earlier release, which stored fewer, and no source."""
    bundled = load_bundled_results(record.dataset)
    bundled_sources = {"", *(row.source for row in bundled)}
    if any(row.source in bundled_sources for row in record.published):
        stored = [row for row in record.published if row.source or not bundled]
        record.published = deduplicate_rows([*stored, *bundled])


def _add_curves(record: RunRecord, directory: Path) -> list[str]:
    """Add the results in a directory of `*_bdry.txt` files, and return their names.

    A bundled row with the same name and ODS gains the curve. One with another ODS is replaced.
    """
    existing_rows = {row.name: row for row in record.comparable_rows}
    new_rows = read_curves(directory)
    for row in new_rows:
        if (existing := existing_rows.get(row.name)) is None:
            record.published.append(row)
        else:
            is_same_result = abs(existing.ods - row.ods) < _SAME_RESULT_ODS_TOLERANCE
            index = record.published.index(existing)
            record.published[index] = existing._replace(curve=row.curve) if is_same_result else row
    return [row.name for row in new_rows]


def _make_citation_error(record: RunRecord, choice: str, available_names: Sequence[str]) -> UsageError:
    if row := next((row for row in record.published if choice in (row.name, "all")), None):
        return UsageError(
            f"{row.name} is published under the {row.protocol} protocol with tolerance {row.max_dist}, "
            f"so it is not comparable with this run: {format_protocol(record)}"
        )
    return make_unknown_name_error(
        f"published result on {record.dataset}, {record.split}:",
        choice,
        [*dict.fromkeys(available_names), "a directory of curves"],
    )
