"""Scores one source of edge maps on every sample of a dataset, in a worker pool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgehub._utils.concurrency import WorkerPool, map_in_threads
from edgehub._utils.console import log_warning, progress
from edgehub.benchmark.cache import compute_match_counts
from edgehub.benchmark.degradations import Degradation
from edgehub.benchmark.results import BINARY, DegradedScores, Result, summarise_counts
from edgehub.benchmark.sources import (
    MapFunction,
    MapSource,
    ModelSource,
    SegmenterSource,
    draw_label_boundaries,
)
from edgehub.datasets.base import Sample, format_size
from edgehub.errors import DetectorError, InputError, format_error
from edgehub.imaging.conversion import convert_image, to_float
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.io.encoders import PngMetadata, encode_image
from edgehub.io.outputs import Outputs
from edgehub.plugins.specs import MetricSpec
from edgehub.scoring.external_maps import is_inverted
from edgehub.scoring.metrics import Comparison
from edgehub.scoring.protocol import Protocol
from edgehub.scoring.regions import ObjectCounts, ObjectScores, RegionCounts, RegionScores, count_objects


@dataclass(frozen=True)
class ScoringOptions:
    """The measurements to make on each map."""

    protocol: Protocol
    metrics: Sequence[MetricSpec]
    use_cache: bool
    score_regions: bool = False
    degradations: Sequence[Degradation] = ()


class MapDestination(NamedTuple):
    """Where a source's maps are saved."""

    outputs: Outputs
    paths: Mapping[str, Path]  # by sample id


class SampleJob(NamedTuple):
    """The inputs for scoring one sample. It contains no paths, so that a cluster worker can unpickle it."""

    image: np.ndarray
    annotations: np.ndarray
    is_exact: bool  # whether the annotations must not be thinned
    compute_map: MapFunction
    metadata: PngMetadata
    pixel_format: str
    is_thin: bool
    objects: Sequence[np.ndarray]
    segmentations: np.ndarray | None
    ucm2: np.ndarray | None
    compute_labels: MapFunction | None

    def compute_comparison(self, labels: np.ndarray | None = None) -> Comparison:
        """Compute the map. A segmenter's `labels` are passed if they are known, to avoid a second run."""
        edges = self.compute_map(self.image) if labels is None else draw_label_boundaries(labels)
        quantised = to_float(convert_image(edges, self.pixel_format))
        binary = edges >= np.float32(self.metadata.threshold)
        return Comparison(quantised, self.annotations, binary, self.metadata.thin)


class _SampleScores(NamedTuple):
    match_counts: np.ndarray
    metrics: Mapping[str, float | str]  # a value, or an error message
    is_binary: bool
    png: bytes | None
    region_counts: RegionCounts | None
    object_counts: list[ObjectCounts]


def evaluate_source(
    source: MapSource,
    samples: Sequence[Sample],
    options: ScoringOptions,
    pool: WorkerPool,
    destination: MapDestination | None,
) -> tuple[Result, np.ndarray]:
    """Score a source on all samples, and save its maps if there is a `destination`.

    Returns:
        The result, and the match counts, (images, thresholds, 4).
    """
    latency_ms = source.prepare(samples, options.protocol)
    result, match_counts = _score_samples(source, samples, options, pool, destination)
    result.latency_ms = latency_ms
    if isinstance(source, ModelSource):
        boundary_options = replace(options, metrics=(), score_regions=False)
        for degradation in options.degradations:
            scores, _ = _score_samples(source, samples, boundary_options, pool, None, degradation)
            object_f1 = scores.objects.mean_f1 if scores.objects else nan
            result.degraded.append(DegradedScores(*degradation, scores.ods, scores.ois, scores.ap, object_f1))
    return result, match_counts


def _score_samples(
    source: MapSource,
    samples: Sequence[Sample],
    options: ScoringOptions,
    pool: WorkerPool,
    destination: MapDestination | None,
    degradation: Degradation | None = None,
) -> tuple[Result, np.ndarray]:
    def prepare_job(sample: Sample) -> SampleJob:
        job = load_job(source, sample, options.score_regions)
        return job._replace(image=degradation.degrade_image(job.image, sample.id)) if degradation else job

    # A map of heavy noise can resemble an inverted one, so only clean images are checked.
    check_polarity = source.is_function and not degradation
    evaluator = _SampleEvaluator(options, encode_map=bool(destination), check_polarity=check_polarity)
    title = source.metadata.detector + (f", {degradation.label}" if degradation else "")
    completed = progress(pool.map(evaluator, map_in_threads(prepare_job, samples)), title, len(samples))
    all_scores = []
    for scores, sample in zip(completed, samples, strict=True):
        if destination and scores.png:
            destination.outputs.write(destination.paths[sample.id], scores.png)
        all_scores.append(scores._replace(png=None))

    thresholds = options.protocol.threshold_values
    match_counts = np.stack([scores.match_counts for scores in all_scores])
    region_counts = [scores.region_counts for scores in all_scores if scores.region_counts]
    object_counts = [counts for scores in all_scores for counts in scores.object_counts]
    result = replace(
        summarise_counts(source.metadata.detector, match_counts, thresholds),
        runs_on=source.runs_on,
        metrics={metric.name: _average_metric(metric.name, all_scores) for metric in options.metrics},
        marks=[BINARY] if all(scores.is_binary for scores in all_scores) else [],
        settings=source.settings | {"nms": options.protocol.nms and not source.metadata.thin},
        regions=RegionScores.from_counts(region_counts, thresholds) if region_counts else None,
        objects=ObjectScores.from_counts(object_counts) if object_counts else None,
        is_segmenter=isinstance(source, SegmenterSource),
    )
    return result, match_counts


def load_job(source: MapSource, sample: Sample, score_regions: bool = False) -> SampleJob:
    """Read the files that scoring `sample` needs."""
    image, annotations = sample.read()
    objects = sample.read_objects()
    segmentations = sample.read_regions() if score_regions else None
    if segmentations is not None and segmentations.shape[1:] != image.shape[:2]:
        raise InputError(
            f"the regions of {sample.id} are {format_size(segmentations.shape[1:])}, "
            f"but its image is {format_size(image.shape)}"
        )
    return SampleJob(
        image=image,
        annotations=np.asarray(annotations),
        is_exact=sample.exact,
        compute_map=source.get_map_function(sample),
        metadata=source.metadata,
        pixel_format=source.pixel_format,
        is_thin=source.metadata.thin or source.has_thin_lines,
        objects=objects,
        segmentations=segmentations,
        ucm2=source.read_ucm2(sample) if score_regions else None,
        compute_labels=source.get_label_function(),
    )


def prepare_annotations(annotations: np.ndarray, is_exact: bool, protocol: Protocol) -> np.ndarray:
    """Thin the annotations if the protocol thins the maps, unless they are exact.

    Thinning removes the corner pixels of 4-connected lines, so unthinned annotations cannot be fully matched.
    """
    if is_exact or not protocol.thinning:
        return annotations
    return np.stack([skeletonise_mask(layer) for layer in annotations])


@dataclass(frozen=True)
class _SampleEvaluator:
    """The picklable function that workers apply to each job."""

    options: ScoringOptions
    encode_map: bool
    check_polarity: bool

    def __call__(self, job: SampleJob) -> _SampleScores:
        labels = job.compute_labels(job.image) if job.compute_labels else None
        comparison, protocol = job.compute_comparison(labels), self.options.protocol
        edges = comparison.edges
        if self.check_polarity and is_inverted(edges, job.annotations):
            raise DetectorError(f"{job.metadata.detector} returns maps that are black on white: invert them")
        match_counts = compute_match_counts(
            comparison.suppressed if protocol.nms else edges,
            prepare_annotations(job.annotations, job.is_exact, protocol),
            protocol,
            self.options.use_cache,
        )
        region_counts, object_counts = _count_regions_and_objects(
            job, edges, labels, protocol.threshold_values
        )
        return _SampleScores(
            match_counts=match_counts,
            metrics={metric.name: _compute_metric(metric, comparison) for metric in self.options.metrics},
            is_binary=not ((edges > 0) & (edges < 1)).any(),
            png=encode_image(edges, "png", metadata=job.metadata) if self.encode_map else None,
            region_counts=region_counts,
            object_counts=object_counts,
        )


def _count_regions_and_objects(
    job: SampleJob, edges: np.ndarray, labels: np.ndarray | None, thresholds: np.ndarray
) -> tuple[RegionCounts | None, list[ObjectCounts]]:
    if job.segmentations is None and not job.objects:
        return None, []
    from edgehub.benchmark.regions import EdgeMapSegmentation, count_ucm_regions  # imports numba

    segmentation = EdgeMapSegmentation(edges, job.image, job.is_thin)
    if job.segmentations is None:
        region_counts = None
    elif job.ucm2 is not None:
        region_counts = count_ucm_regions(job.ucm2, job.segmentations, thresholds)
    else:
        region_counts = segmentation.count_regions(job.segmentations, thresholds)
    if not job.objects:
        return region_counts, []
    predicted = segmentation.segment_objects(job.metadata.threshold) if labels is None else labels
    return region_counts, [count_objects(predicted, annotated) for annotated in job.objects]


def _compute_metric(metric: MetricSpec, comparison: Comparison) -> float | str:
    try:
        return float(metric.resolve()(comparison))
    except Exception as error:  # a plugin's faulty metric must not abort the run
        return format_error(error)


def _average_metric(name: str, all_scores: Sequence[_SampleScores]) -> float:
    values = [scores.metrics[name] for scores in all_scores]
    if errors := [value for value in values if isinstance(value, str)]:
        log_warning(f"the metric {name} failed: {errors[0]}")
        return nan
    return float(np.mean(np.array(values)))
