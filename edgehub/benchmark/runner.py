"""Sets up and runs one benchmark. Arguments and output paths are validated before any map is scored."""

import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgehub._utils.concurrency import get_thread_count, map_in_threads, open_pool
from edgehub._utils.console import log_warning
from edgehub._utils.filesystem import PathLike, sanitise_file_names
from edgehub._utils.version import VERSION
from edgehub.benchmark.degradations import parse_degradations
from edgehub.benchmark.evaluation import MapDestination, ScoringOptions, evaluate_source
from edgehub.benchmark.loading import SegmenterCollection, load_models
from edgehub.benchmark.results import MULTISCALE, SUBSET, TRAINED_ON_SPLIT, Lead, Result, RunRecord
from edgehub.benchmark.saved_maps import MapCollection, SavedMapSource, load_saved_sources
from edgehub.benchmark.sources import DetectorSource, MapSource, ModelSource, SegmenterSource
from edgehub.datasets.base import Dataset, Sample
from edgehub.datasets.published import PublishedResult, load_bundled_results
from edgehub.detection.detector import Detector
from edgehub.detection.loading import DetectorCollection
from edgehub.errors import EdgehubError, InputError, UsageError, check_range, format_error, format_parameter
from edgehub.io.outputs import InputFiles, Outputs, compute_checksum, compute_file_checksum
from edgehub.plugins.registry import get_registry
from edgehub.scoring.curves import compute_paired_p_value
from edgehub.scoring.protocol import Protocol, Tolerance
from edgehub.segmentation.segmenter import Segmenter

_RECORDED_LIBRARIES = ("numpy", "cv2", "PIL", "scipy", "numba", "onnxruntime", "openvino", "torch")


class Benchmark:
    """A validated benchmark that is ready to run. The arguments are those of `edgehub.bench`.

    Attributes:
        sources: Each row's source of maps, or the error that prevented loading it, by row name.
        record: The run's record, which has no results until `run` is called.
    """

    def __init__(
        self,
        detectors: DetectorCollection,
        dataset: Dataset,
        *,
        segmenters: SegmenterCollection,
        maps: MapCollection,
        invert: bool,
        split: str | None,
        limit: int | None,
        max_dist: Tolerance | None,
        thresholds: int,
        nms: bool,
        crisp: bool,
        regions: bool,
        degrade: Sequence[str],
        metrics: Sequence[str] | None,
        multiscale: bool,
        max_side: int | None,
        device: str,
        cache: bool,
        labels: Sequence[str],
    ) -> None:
        check_range("max_side", max_side or 0, 0)
        tolerance = dataset.max_dist if max_dist is None else max_dist
        protocol = Protocol(tolerance, thresholds, nms=nms and not crisp, thinning=not crisp)
        metric_registry = get_registry().metrics
        metric_specs = [metric_registry[name] for name in (metric_registry if metrics is None else metrics)]
        self.options = ScoringOptions(
            protocol,
            metric_specs,
            use_cache=cache,
            score_regions=regions,
            degradations=parse_degradations(degrade),
        )
        self.dataset, self.samples = dataset, dataset.select(split, limit)
        if regions:
            _check_has_regions(dataset, self.samples[0])

        loaded, skipped = load_models(detectors, segmenters, device)
        rows: list[tuple[str, MapSource | EdgehubError]] = [
            (source.metadata.detector, source)
            for source in load_saved_sources(maps, dataset, self.samples, invert)
        ]
        if invert and not rows:
            raise UsageError(f"{format_parameter('invert', True)} applies to saved maps, and there are none")
        if degrade and not loaded:
            raise UsageError(
                f"the option {format_parameter('degrade')} needs a detector; saved maps are not degraded"
            )
        for name, model in loaded:
            if isinstance(model, Detector):
                rows.append((name, DetectorSource(model, multiscale, max_side)))
            elif isinstance(model, Segmenter):
                _check_has_objects(name, dataset, self.samples[0])
                rows.append((name, SegmenterSource(model)))
            else:
                rows.append((name, model))
        if not rows:
            raise UsageError("nothing to score: pass a detector or a directory of maps")
        names = apply_labels(_make_names_unique(rows), labels)
        self.sources = {name: source for name, (_, source) in zip(names, rows, strict=True)}
        self.record = self._create_record(split, skipped)

    def _create_record(self, split: str | None, skipped: dict[str, str]) -> RunRecord:
        dataset = self.dataset
        record = RunRecord(
            dataset=dataset.name,
            split="+".join(dataset.parse_split(split)),
            expected_image_count=dataset.count_expected_images(split),
            protocol=self.options.protocol,
            environment={},
            results=[],
            caveat=dataset.caveat,
            skipped=skipped,
            ids=[sample.id for sample in self.samples],
            read_settings=dataset.read_options.describe_settings(),
            degradations=list(self.options.degradations),
        )
        if not dataset.has_official_annotations:
            paths = (sample.image for sample in self.samples if isinstance(sample.image, Path))
            record.images_checksum = compute_checksum("".join(map_in_threads(compute_file_checksum, paths)))
        if record.split == dataset.splits[0]:
            bundled = load_bundled_results(dataset.name) if dataset.has_official_annotations else ()
            declared = [
                PublishedResult(*row)._replace(max_dist=dataset.max_dist) for row in dataset.published
            ]
            record.published = [*bundled, *declared]
        return record

    @cached_property
    def input_files(self) -> InputFiles:
        """The files that the run reads, which no output may overwrite."""
        candidates: list[Any] = self.dataset.list_files()
        for source in self.sources.values():
            if isinstance(source, SavedMapSource):
                candidates += source.maps.values()
            elif isinstance(source, ModelSource) and (origin := source.model.origin):
                candidates += [*origin.options.values(), *source.model.get_weight_files()]
                candidates.append(Path((origin.target or "").removesuffix(f":{origin.name}")))
        return InputFiles(path for path in candidates if isinstance(path, Path) and path.is_file())

    def compute_marks(self, row: str) -> list[str]:
        """Return the marks of a row that are known before scoring: all except `BINARY`."""
        if isinstance(source := self.sources[row], EdgehubError):
            return []
        marks = []
        if len(self.samples) < self.record.expected_image_count:
            marks.append(SUBSET)
        if self.dataset.overlaps_training_data(source.metadata.trained_on or (), self.samples):
            marks.append(TRAINED_ON_SPLIT)
        if source.metadata.multiscale:
            marks.append(MULTISCALE)
        return [*marks, *source.metadata.settings]

    def run(self, save_maps: PathLike | None, force: bool, cluster: str | None) -> RunRecord:
        """Score every row. A row that fails has its `error` set; if all fail, the last error is raised."""
        destinations = {}
        if save_maps:
            for name, subdirectory in zip(self.sources, sanitise_file_names(self.sources), strict=True):
                destinations[name] = self._reserve_map_files(name, Path(save_maps, subdirectory), force)
        record, errors = self.record, []
        match_counts: dict[str, np.ndarray] = {}
        with open_pool(cluster) as pool:
            for name, source in self.sources.items():
                try:
                    if isinstance(source, EdgehubError):
                        raise source
                    result, match_counts[name] = evaluate_source(
                        source, self.samples, self.options, pool, destinations.get(name)
                    )
                except EdgehubError as error:
                    errors.append(error)
                    result = Result(name, error=format_error(error))
                else:
                    trained_on = source.metadata.trained_on
                    result.detector = name
                    result.trained_on = None if trained_on is None else list(trained_on)
                result.marks = self.compute_marks(name) + result.marks
                record.results.append(result)

        for message in dict.fromkeys(map(format_error, errors)):
            if match_counts or message != format_error(errors[-1]):  # the raised error is not also logged
                log_warning(message)
        if not match_counts:
            raise errors[-1]
        if len(match_counts) > 1:
            best, second = sorted(record.scored_results, key=lambda result: -result.ods)[:2]
            p_value = compute_paired_p_value(match_counts[best.detector], match_counts[second.detector])
            record.lead = Lead(best.detector, second.detector, best.ods - second.ods, p_value)
        devices = [result.runs_on["device"] for result in record.scored_results if result.runs_on]
        record.environment = describe_environment() | {"device": ", ".join(dict.fromkeys(devices)) or "cpu"}
        return record

    def _reserve_map_files(self, row: str, directory: Path, force: bool) -> MapDestination:
        provenance_key = self.record.compute_provenance_key({row: self.compute_marks(row)})
        outputs = Outputs(provenance_key, self.input_files, force)
        paths = {sample.id: directory / f"{sample.id}.png" for sample in self.samples}
        for sample_id, path in paths.items():
            if not path.resolve().is_relative_to(directory.resolve()):
                raise UsageError(f"the sample id {sample_id} gives a path outside {directory}")
            outputs.claim(path)
        return MapDestination(outputs, paths)


def apply_labels(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return `labels` after checking them against the row `names`, or `names` if there are no labels."""
    if labels and len(labels) != len(names):
        raise UsageError(f"got {len(labels)} labels for {len(names)} rows: {', '.join(names)}")
    if len(set(labels)) < len(labels):
        raise UsageError(f"labels must be unique, got {', '.join(labels)}")
    return list(labels or names)


def _make_names_unique(rows: Sequence[tuple[str, MapSource | EdgehubError]]) -> list[str]:
    """Disambiguate duplicate row names by the location of their maps, or else by the row number."""
    original_names = [name for name, _ in rows]
    names: list[str] = []
    for name, source in rows:
        if original_names.count(name) > 1 and isinstance(source, SavedMapSource) and source.location != name:
            name = f"{name} in {source.location}"
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names


def _check_has_regions(dataset: Dataset, sample: Sample) -> None:
    try:
        sample.read_regions()
    except InputError as error:
        message = f"{format_parameter('regions', True)} cannot score {dataset.name}: {error}"
        if not dataset.has_official_annotations:
            message += f"; for closed lines, pass {format_parameter('annotations', 'cells')}"
        raise UsageError(message) from error


def _check_has_objects(segmenter_name: str, dataset: Dataset, sample: Sample) -> None:
    if not sample.read_objects():
        raise UsageError(
            f"the segmenter {segmenter_name} cannot be scored on {dataset.name}, which annotates no objects: "
            f"set {format_parameter('dataset')} to one with masks or label images"
        )


def describe_environment() -> dict[str, Any]:
    """Return the date, the versions of the imported libraries and the hardware, as results store them."""
    versions = {
        name: str(sys.modules[name].__version__) for name in _RECORDED_LIBRARIES if name in sys.modules
    }
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "edgehub": VERSION,
        "python": platform.python_version(),
        **versions,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _get_processor_name(),
        "cores": get_thread_count(),
    }


def _get_processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()
