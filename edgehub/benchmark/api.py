"""The public functions `edgehub.bench`, `edgehub.score` and `edgehub.table`."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import check_type, validate_arguments
from edgehub.benchmark.loading import SegmenterCollection
from edgehub.benchmark.reports.examples import ExampleRenderer
from edgehub.benchmark.reports.report import Report, add_citations
from edgehub.benchmark.reports.table import Table
from edgehub.benchmark.results import RunRecord
from edgehub.benchmark.runner import Benchmark, apply_labels
from edgehub.benchmark.saved_maps import MapCollection
from edgehub.datasets.api import load_dataset
from edgehub.datasets.base import Dataset
from edgehub.datasets.published import deduplicate_rows
from edgehub.detection.loading import DetectorCollection
from edgehub.errors import UsageError, format_parameter
from edgehub.imaging.intensity import RangeOption
from edgehub.scoring.protocol import Tolerance


@validate_arguments
def bench(
    detectors: DetectorCollection,
    dataset: PathLike | Dataset,
    *,
    segmenters: SegmenterCollection = (),
    maps: MapCollection = (),
    invert: bool = False,
    data_dir: PathLike | None = None,
    split: str | None = None,
    limit: int | None = None,
    annotations: str | None = None,
    range: RangeOption = None,
    max_dist: Tolerance | None = None,
    thresholds: int = 99,
    nms: bool = True,
    crisp: bool = False,
    regions: bool = False,
    degrade: str | Iterable[str] = (),
    metrics: Iterable[str] | None = None,
    multiscale: bool = False,
    max_side: int | None = None,
    labels: Sequence[str] = (),
    published: PathLike | Iterable[PathLike] = (),
    device: str = "cpu",
    save_maps: PathLike | None = None,
    force: bool = False,
    cache: bool = True,
    cluster: str | None = None,
    on_ready: Callable[[Benchmark], None] = lambda benchmark: None,
) -> Report:
    """Score detectors on a dataset with the Berkeley boundary benchmark.

    Args:
        detectors: Anything that `edgehub.load` accepts, such as a name, a function or a torch module;
            `file.py:Class` for a torch module; a `Segmenter` or its registered name; a list of these; a
            dictionary of these, whose keys are the row names; or "all", for every registered edge detector.
        dataset: A registered name, the directory or list file of a custom dataset, or a `Dataset`.
        segmenters: Anything that `edgehub.load_segmenter` accepts, or a list or a dictionary of these. The
            dataset must have masks or label images.
        maps: Saved maps to score in addition, as for `score`.
        invert: Whether the saved maps are black on white.
        data_dir: The directory of a registered dataset.
        split: A name such as "test" (the default), a union such as "train+val", or "all".
        limit: The maximum number of images, in order of id.
        annotations: How a custom dataset's annotation images are read, as for `load_dataset`.
        range: The stored values that map to black and white, as for `load_dataset`.
        max_dist: The matching tolerance: a fraction of the image diagonal, or pixels, such as "2px". By
            default, the dataset's.
        thresholds: The number of thresholds, from 1 to 1000.
        nms: Whether to apply non-maximum suppression (NMS). Disable it for maps that are already thin.
        crisp: Whether to use the crisp protocol, which has neither NMS nor thinning.
        regions: Whether to also score each map's region hierarchy by covering, PRI and VOI.
        degrade: Also score each detector and segmenter at three strengths of these degradations: "noise",
            "blur", "jpeg" or "all", as a list or separated by commas.
        metrics: The names of the per-image metrics. By default, all registered metrics.
        multiscale: Whether to average each detector's maps over three scales and their flips.
        max_side: Downscale images to this many pixels a side before detection; 0 disables a detector's
            default limit.
        labels: A name for each row, in order, with the saved maps first.
        published: Published results to include, as for `Report.cite`.
        device: The device on which networks run: "cpu", "cuda" or "mps".
        save_maps: A directory in which to save the maps as PNG, with a subdirectory per row.
        force: Whether `save_maps` may overwrite files that edgehub did not write for the same run.
        cache: Whether to cache per-image counts, so that a rerun skips the matching.
        cluster: The address of a Dask scheduler whose workers process the images.
        on_ready: A callback for custom checks, called after everything is loaded and before any scoring.

    Returns:
        A report with one `Result` per row. A row that fails has its `error` set.

    Raises:
        UsageError: If an argument is invalid.
        EdgehubError: The last row's error, if every row fails.

    Examples:
        >>> def red(image):
        ...     return edgehub.detect(image[..., 0], "sobel")
        >>> report = edgehub.bench({"Ours": red, "Canny": "canny"}, "shapes", limit=2)
        >>> [result.detector for result in report], report["Ours"].ods > 0.5
        (['Ours', 'Canny'], True)
    """
    benchmark = Benchmark(
        detectors,
        load_dataset(dataset, data_dir, annotations=annotations, range=range),
        segmenters=segmenters,
        maps=maps,
        invert=invert,
        split=split,
        limit=limit,
        max_dist=max_dist,
        thresholds=thresholds,
        nms=nms,
        crisp=crisp,
        regions=regions,
        degrade=_to_list("degrade", degrade, str),
        metrics=None if metrics is None else _to_list("metrics", metrics, str),
        multiscale=multiscale,
        max_side=max_side,
        device=device,
        cache=cache,
        labels=_to_list("labels", labels, str),
    )
    add_citations(benchmark.record, _to_list("published", published, PathLike))
    on_ready(benchmark)
    report = Report(**benchmark.run(save_maps, force, cluster).get_fields())
    sources: Any = {result.detector: benchmark.sources[result.detector] for result in report.scored_results}
    report.examples = ExampleRenderer(sources, benchmark.samples)
    report.input_files = benchmark.input_files
    return report


@validate_arguments
def score(
    maps: MapCollection, dataset: PathLike | Dataset, *, detectors: DetectorCollection = (), **options: Any
) -> Report:
    """Score precomputed edge maps with the Berkeley boundary benchmark.

    Args:
        maps: A directory of files named after the images; a dictionary of (H, W) arrays by id; a list of
            arrays in order of id; or a list of these, or a dictionary of them whose keys are the row names.
            Floats must be in [0, 1], and integers must have a range of 1, 255 or 65535.
        dataset: A registered name, the directory or list file of a custom dataset, or a `Dataset`.
        detectors: Detectors to run in addition, for the same table.
        **options: The keyword arguments of `bench`.

    Returns:
        A report with one `Result` per row. A row that fails has its `error` set.

    Raises:
        UsageError: If an argument is invalid.
        InputError: If every row fails, because maps are missing, inverted, or of the wrong size or range.

    Examples:
        >>> samples = edgehub.load_dataset("shapes").select(limit=2)
        >>> perfect = {sample.id: sample.read()[1][0] for sample in samples}
        >>> edgehub.score({"truth": perfect}, "shapes", limit=2, crisp=True)["truth"].ods
        1.0
    """
    return bench(detectors, dataset, maps=maps, **options)


@validate_arguments
def table(
    reports: Report | PathLike | Iterable[Report | PathLike],
    *,
    columns: Sequence[str] = (),
    labels: Sequence[str] = (),
    published: PathLike | Iterable[PathLike] = (),
) -> Table:
    """Combine existing results into one table.

    Runs on the same images with the same protocol become rows. Other runs become groups of columns.

    Args:
        reports: Reports, or their JSON files.
        columns: The columns to include, such as ["ODS", "OIS", "AP"].
        labels: A name for each row, in order of first appearance.
        published: Published results to include, as for `Report.cite`.

    Returns:
        The table. Its `save` writes .csv, .md and .tex files.

    Raises:
        UsageError: If `reports` is empty, a name is unknown, or `labels` does not match the rows.
        InputError: If a file is not a results file.

    Examples:
        >>> runs = [edgehub.bench(name, "shapes", limit=2) for name in ("canny", "sobel")]
        >>> joined = edgehub.table(runs, columns=["ODS"], labels=["Canny", "Sobel"])
        >>> joined.header, [row[0] for row in joined.rows]
        (['detector', 'ODS'], ['Canny', 'Sobel'])
    """
    runs: list[RunRecord] = []
    for item in _to_list("reports", reports, RunRecord | PathLike):
        report = copy.deepcopy(item) if isinstance(item, RunRecord) else Report.load(item)
        if matching_run := next((run for run in runs if _are_comparable(run, report)), None):
            _merge_results(matching_run, report)
        else:
            runs.append(report)
    if not runs:
        raise UsageError("reports is empty: pass at least one report or results file")
    _rename_rows(runs, _to_list("labels", labels, str))
    _add_citations_to_runs(runs, _to_list("published", published, PathLike))
    return Table(runs, _to_list("columns", columns, str))


def _to_list(parameter: str, value: Any, item_type: Any) -> list[Any]:
    """Convert a single item or an iterable to a list, and check the type of each item."""
    items = [value] if isinstance(value, str | os.PathLike | RunRecord) else list(value)
    for item in items:
        check_type(f"each item of {parameter}", item, item_type)
    return items


def _are_comparable(first: RunRecord, second: RunRecord) -> bool:
    checksums = {first.images_checksum, second.images_checksum} - {""}  # earlier releases stored none
    return first.comparison_key == second.comparison_key and len(checksums) < 2


def _merge_results(target: RunRecord, source: RunRecord) -> None:
    for result in source:
        names = {existing.detector for existing in target}
        if result.detector in names:
            result.detector += f" ({len(names) + 1})"
        target.results.append(result)
    rows_with_curves_first = sorted([*target.published, *source.published], key=lambda row: not row.curve)
    target.published = deduplicate_rows(rows_with_curves_first)
    target.cited_names = list(dict.fromkeys(target.cited_names + source.cited_names))
    target.degradations = list(dict.fromkeys(target.degradations + source.degradations))
    target.images_checksum = target.images_checksum or source.images_checksum
    target.lead = None  # the paired test needs per-image counts, which are not stored
    for key, value in source.environment.items():
        current = target.environment.setdefault(key, value)
        if current != value and str(value) not in str(current).split(" or "):
            target.environment[key] = f"{current} or {value}"


def _rename_rows(runs: Sequence[RunRecord], labels: Sequence[str]) -> None:
    names = list(dict.fromkeys(result.detector for run in runs for result in run))
    new_names = dict(zip(names, apply_labels(names, labels), strict=True))
    for run in runs:
        for result in run:
            result.detector = new_names[result.detector]
        if lead := run.lead:
            run.lead = replace(lead, best=new_names[lead.best], runner_up=new_names[lead.runner_up])


def _add_citations_to_runs(runs: Sequence[RunRecord], published: Sequence[PathLike]) -> None:
    """With several runs, a name needs to be published for only one of them."""
    if len(runs) == 1:
        add_citations(runs[0], published)
        return
    names = list(map(str, published))
    for name in names:
        if os.path.isdir(name):
            raise UsageError(
                f"{format_parameter('published', name)} is a directory of curves, which applies to one "
                "dataset: pass it to that dataset's run"
            )
    for run in runs:
        add_citations(run, names, skip_unknown=True)
    for name in names:
        if name != "all" and not any(name in run.cited_names for run in runs):
            raise UsageError(f"none of these datasets has a published result named {name}")
