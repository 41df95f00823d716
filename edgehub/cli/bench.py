"""The `bench`, `score`, `table` and `compare` commands."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from edgehub._utils.console import log_info, print_path
from edgehub.cli import options
from edgehub.errors import UsageError, make_unknown_name_error
from edgehub.io.outputs import Outputs

if TYPE_CHECKING:
    from edgehub.benchmark.reports.report import Report
    from edgehub.benchmark.reports.table import Table
    from edgehub.benchmark.runner import Benchmark

_STDOUT = Path("-")
_DEFAULT_DATASET = "town"


def _make_file_option(flag: str, content: str) -> Any:
    return Option(
        flag, metavar="FILE", dir_okay=False, allow_dash=True, help=f"Write {content}; - is stdout."
    )


def _make_directory_option(flag: str, help_text: str) -> Any:
    return Option(flag, metavar="DIR", file_okay=False, help=help_text)


JsonFile = Annotated[Path | None, _make_file_option("--json", "all results as JSON")]
CsvFile = Annotated[Path | None, _make_file_option("--csv", "the table as CSV")]
MarkdownFile = Annotated[Path | None, _make_file_option("--markdown", "the table as Markdown")]
LatexFile = Annotated[Path | None, _make_file_option("--latex", "the table as LaTeX, for booktabs")]
BdryDirectory = Annotated[
    Path | None, _make_directory_option("--bdry", "Write *_bdry.txt files for precision-recall plots.")
]
ReportDirectory = Annotated[
    Path | None, _make_directory_option("--report", "Write an HTML report, and the curves as PDF.")
]
Columns = Annotated[str, Option(metavar="A,B,...", help="Include only these columns, such as ODS,OIS,AP.")]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="TEXT", help="A row name. Repeat it for each row.")
]
Published = Annotated[
    list[str] | None,
    Option(metavar="NAME|DIR", help="Add a published result, or all, or a directory of *_bdry.txt curves."),
]


def _split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


@dataclass
class _ResultWriter:
    """Writes the outputs that `bench`, `score` and `table` share. Call `reserve_files` first."""

    paths_by_suffix: dict[str, Path | None]
    bdry_directory: Path | None
    report_directory: Path | None
    force: bool

    def reserve_files(self, outputs: Outputs, *extra_paths: Path) -> None:
        from edgehub.benchmark.reports.report import HTML_REPORT_FILES

        paths = [path for path in self.paths_by_suffix.values() if path and path != _STDOUT]
        paths += extra_paths
        if self.report_directory:
            paths += [self.report_directory / name for name in HTML_REPORT_FILES]
        resolved_paths = [path.resolve() for path in paths]
        for path in paths:
            if resolved_paths.count(path.resolve()) > 1:
                raise UsageError(f"two outputs have the same path, {path}")
        outputs.claim(*paths)
        self._outputs = outputs

    def write_results(self, table: "Table", report: "Report") -> None:
        if _STDOUT not in self.paths_by_suffix.values():
            table.print_to_terminal()
        for suffix, path in self.paths_by_suffix.items():
            if path == _STDOUT:
                print(table.format_for_suffix(suffix), end="")
            elif path:
                self._outputs.write(path, table.format_for_suffix(suffix))
        if self.bdry_directory:
            report.save_bdry(self.bdry_directory, force=self.force)
        if self.report_directory:
            log_info(f"wrote {report.save_html(self.report_directory, force=self.force)}")


def _reserve_benchmark_files(benchmark: "Benchmark", writer: _ResultWriter, *figures: Path | None) -> None:
    """Check all outputs against the overwrite policy, so that a conflict is reported before any scoring."""
    from edgehub.benchmark.reports.bdry_files import reserve_bdry_files
    from edgehub.benchmark.results import BINARY
    from edgehub.benchmark.sources import MapSource

    record, input_files = benchmark.record, benchmark.input_files
    marks = {name: benchmark.compute_marks(name) for name in benchmark.sources}
    outputs = Outputs(record.compute_provenance_key(marks), input_files, writer.force)
    writer.reserve_files(outputs, *filter(None, figures))
    if writer.bdry_directory:
        loaded_rows = [name for name, source in benchmark.sources.items() if isinstance(source, MapSource)]
        # Whether maps are binary is known only after scoring, so both file names are checked.
        for extra_marks in ([], [BINARY]):
            row_marks = {name: marks[name] + extra_marks for name in loaded_rows}
            reserve_bdry_files(writer.bdry_directory, record, row_marks, input_files, writer.force)


def _make_benchmark_command(requires_maps: bool, help_text: str) -> Callable[..., None]:
    """Create `bench` or `score`, which differ only in their required arguments."""

    def run_command(
        dataset: Annotated[
            str,
            Option(
                metavar="NAME",
                autocompletion=options.complete_dataset_name,
                help="A registered dataset, or the directory or list file of a custom one.",
            ),
        ] = "",
        maps: Annotated[
            list[Path] | None, typer.Argument(metavar="MAPS_DIR", hidden=not requires_maps)
        ] = None,
        detectors: options.Detectors = None,
        all_detectors: Annotated[bool, Option("--all", help="Score every available edge detector.")] = False,
        segmenters: Annotated[
            list[str] | None,
            Option(
                "--segmenter",
                metavar="NAME",
                help="A segmenter's name, run directory or file.py:Class. Repeatable.",
            ),
        ] = None,
        data_dir: options.DataDir = None,
        split: Annotated[
            str | None, Option(metavar="NAME", help="The split: test (the default), train+val, all, etc.")
        ] = None,
        limit: Annotated[int | None, Option(metavar="N", help="Score only the first N images by id.")] = None,
        annotations: options.Annotations = None,
        value_range: options.Range = None,
        invert: Annotated[bool, Option("--invert", help="The saved maps are black on white.")] = False,
        no_nms: Annotated[
            bool, Option("--no-nms", help="Skip non-maximum suppression, for maps that are already thin.")
        ] = False,
        crisp: Annotated[
            bool, Option("--crisp", help="Use the crisp protocol: no NMS and no thinning.")
        ] = False,
        regions: Annotated[
            bool, Option("--regions", help="Also score regions: covering, PRI and VOI.")
        ] = False,
        degrade: Annotated[
            list[str] | None,
            Option(metavar="KIND,...", help="Also score at three strengths of noise, blur, jpeg, or all."),
        ] = None,
        degrade_plot: Annotated[
            Path | None, Option(metavar="FILE", help="Write a figure of the scores on degraded images.")
        ] = None,
        thresholds: Annotated[int, Option(metavar="N", help="The number of thresholds.")] = 99,
        max_dist: Annotated[
            str | None,
            Option(
                metavar="D",
                help="Matching tolerance: a fraction of the diagonal, or pixels, as in 2px. "
                "Default: the dataset's.",
            ),
        ] = None,
        metrics: Annotated[
            list[str] | None,
            Option("--metric", metavar="NAME", help="Compute only these per-image metrics. Default: all."),
        ] = None,
        multiscale: Annotated[
            bool, Option("--multiscale", help="Average over three scales and their flips.")
        ] = False,
        max_side: options.MaxSide = None,
        device: options.Device = "cpu",
        cluster: options.Cluster = None,
        no_cache: Annotated[
            bool, Option("--no-cache", help="Disable the cache of per-image match counts.")
        ] = False,
        save_maps: Annotated[
            Path | None,
            _make_directory_option("--save-maps", "Save the maps, in a subdirectory per detector."),
        ] = None,
        columns: Columns = "",
        labels: Labels = None,
        published: Published = None,
        json: JsonFile = None,
        csv: CsvFile = None,
        markdown: MarkdownFile = None,
        latex: LatexFile = None,
        bdry_directory: BdryDirectory = None,
        report_directory: ReportDirectory = None,
        grid: Annotated[
            Path | None, Option(metavar="FILE", help="Write a figure of images, annotations and maps.")
        ] = None,
        grid_images: Annotated[
            str, Option(metavar="ID,...", help="The images in the grid. Default: the first four.")
        ] = "",
        force: options.Force = False,
    ) -> None:
        if requires_maps and not maps:
            raise UsageError("MAPS_DIR is required: pass a directory of maps")
        if requires_maps and not dataset:
            raise UsageError("--dataset is required: pass the dataset that the maps belong to")
        if not (requires_maps or detectors or all_detectors or segmenters):
            raise UsageError("no detector is selected: pass -d NAME or --all")
        from edgehub.benchmark.api import bench
        from edgehub.benchmark.reports.report import check_degradation_plot_arguments, check_grid_arguments
        from edgehub.benchmark.reports.table import Table, resolve_columns

        column_names, grid_ids = _split_commas(columns), _split_commas(grid_images)
        paths_by_suffix = {".json": json, ".csv": csv, ".md": markdown, ".tex": latex}
        writer = _ResultWriter(paths_by_suffix, bdry_directory, report_directory, force)

        def check_outputs(benchmark: "Benchmark") -> None:
            resolve_columns(column_names, [metric.name for metric in benchmark.options.metrics])
            if grid:
                check_grid_arguments(grid, grid_ids, benchmark.record.ids)
            if degrade_plot:
                check_degradation_plot_arguments(degrade_plot, benchmark.record)
            _reserve_benchmark_files(benchmark, writer, grid, degrade_plot)

        report = bench(
            [*(detectors or ()), *(["all"] if all_detectors else ())],
            dataset or _DEFAULT_DATASET,
            segmenters=segmenters or (),
            maps=maps or (),
            invert=invert,
            data_dir=data_dir,
            split=split,
            limit=limit,
            max_dist=max_dist,
            thresholds=thresholds,
            nms=not no_nms,
            crisp=crisp,
            regions=regions,
            degrade=degrade or (),
            metrics=metrics or None,
            multiscale=multiscale,
            max_side=max_side,
            device=device,
            save_maps=save_maps,
            cache=not no_cache,
            cluster=cluster,
            annotations=annotations,
            range=value_range,
            labels=labels or (),
            published=published or (),
            force=force,
            on_ready=check_outputs,
        )
        writer.write_results(Table([report], column_names), report)
        if grid:
            report.save_grid(grid, grid_ids, force=force)
        if degrade_plot:
            report.save_degradation_plot(degrade_plot, force=force)
        raise typer.Exit(0 if len(report.scored_results) == len(report.results) else 1)

    run_command.__doc__ = help_text
    return run_command


bench_command = _make_benchmark_command(
    requires_maps=False,
    help_text="Score detectors and segmenters on a dataset.\n\n"
    "Example: edgehub bench -d fdc -d canny --dataset bsds500 --report report",
)
score_command = _make_benchmark_command(
    requires_maps=True,
    help_text="Score directories of saved edge maps (PNG, .npy or .mat) that are named by image id.\n\n"
    "Example: edgehub score my-maps their-maps --dataset bsds500 --latex table.tex",
)


def table_command(
    files: Annotated[list[Path], typer.Argument(metavar="RESULTS", help="JSON files of earlier runs.")],
    columns: Columns = "",
    labels: Labels = None,
    published: Published = None,
    json: JsonFile = None,
    csv: CsvFile = None,
    markdown: MarkdownFile = None,
    latex: LatexFile = None,
    bdry_directory: BdryDirectory = None,
    report_directory: ReportDirectory = None,
    force: options.Force = False,
) -> None:
    """Combine stored results into one table, without scoring again.

    Example: edgehub table bsds.json biped.json --columns ODS,OIS --published all --latex table.tex
    """
    from edgehub.benchmark.api import table

    combined = table(files, columns=_split_commas(columns), labels=labels or (), published=published or ())
    if len(combined.records) > 1 and (json or bdry_directory or report_directory):
        raise UsageError(
            "--json, --bdry and --report require runs on the same images with the same protocol, "
            f"but these files contain {len(combined.records)} different runs"
        )
    report: Any = combined.records[0]
    report.input_files = files
    paths_by_suffix = {".json": json, ".csv": csv, ".md": markdown, ".tex": latex}
    writer = _ResultWriter(paths_by_suffix, bdry_directory, report_directory, force)
    writer.reserve_files(Outputs(combined.provenance_key, files, force))
    writer.write_results(combined, report)


def compare_command(
    image: Path,
    detectors: options.Detectors = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: NAME.compare.png, next to the image."),
    ] = None,
    force: options.Force = False,
    value_range: options.Range = None,
    max_side: options.MaxSide = None,
    device: options.Device = "cpu",
) -> None:
    """Write a contact sheet of an image and its edge maps, from all detectors or the selected ones.

    Example: edgehub compare photo.jpg -d fdc -d canny:sigma=1
    """
    from edgehub.benchmark.reports.contact_sheet import render_comparison
    from edgehub.io.encoders import RASTER_FORMATS, PngMetadata, encode_image, has_version_1_metadata
    from edgehub.io.images import read_image

    output_path = output or image.with_suffix(".compare.png")
    if (file_format := output_path.suffix[1:].lower()) not in RASTER_FORMATS:
        raise make_unknown_name_error("output format", file_format, RASTER_FORMATS)
    outputs = Outputs(image, force=force)
    outputs.claim(output_path, vouched=output is None and has_version_1_metadata(output_path))
    pixels = read_image(image, range=value_range)
    sheet, failure_count = render_comparison(pixels, detectors or "all", max_side, device)
    outputs.write(output_path, encode_image(sheet, file_format, metadata=PngMetadata("compare")))
    print_path(output_path)
    raise typer.Exit(1 if failure_count else 0)
