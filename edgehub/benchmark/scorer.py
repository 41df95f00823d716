"""`edgehub.Scorer`: the boundary benchmark as an incremental metric."""

from typing import Any, NamedTuple, Self

import numpy as np

from edgehub._utils.concurrency import map_in_threads
from edgehub._utils.console import log_warning
from edgehub._utils.validation import check_type, validate_arguments
from edgehub.benchmark.cache import compute_match_counts
from edgehub.benchmark.evaluation import prepare_annotations
from edgehub.benchmark.results import Result, summarise_counts
from edgehub.datasets.annotations import (
    EXACT,
    AnnotationImage,
    AnnotationKind,
    ExactAnnotations,
    ShapeEvidence,
    extract_boundaries,
    measure_shape_evidence,
    parse_annotation_image,
    select_annotation_kind,
)
from edgehub.datasets.base import format_size
from edgehub.errors import InputError, UsageError, format_parameter
from edgehub.imaging.conversion import to_array, to_float, to_uint8
from edgehub.io.errors import prefix_errors_with_path
from edgehub.scoring.external_maps import (
    MapStatistics,
    infer_max_values,
    is_inverted,
    normalise_edge_map,
    validate_edge_map,
)
from edgehub.scoring.nms import apply_benchmark_nms
from edgehub.scoring.protocol import Protocol, Tolerance

_SOURCE_NAME = "this scorer"


class _ParsedInput(NamedTuple):
    edges: np.ndarray
    annotations: np.ndarray
    annotation_images: list[AnnotationImage]  # empty if `annotations` are exact


class _ScoredImage(NamedTuple):
    statistics: MapStatistics
    # The value that represents 1 is known only after all maps, so there are counts for each candidate.
    counts_by_max_value: dict[int, np.ndarray]
    annotation_kind: AnnotationKind | None
    was_thinned: bool


class Scorer:
    """Accumulates boundary scores one image or batch at a time, such as in a training loop.

    The scores equal those of `bench`. A scorer stores only the match counts of each image, and is picklable.

    Args:
        max_dist: The matching tolerance: a fraction of the image diagonal, or pixels, such as "2px".
        thresholds: The number of thresholds, from 1 to 1000.
        nms: Whether to apply non-maximum suppression (NMS). Disable it for maps that are already thin.
        crisp: Whether to use the crisp protocol, which has neither NMS nor thinning.
        annotations: "lines"; "regions"; "cells", for regions separated by walls; or "exact", to use them
            unchanged, as an official dataset requires. By default, arrays from an official dataset's `read`
            are exact, and other arrays are interpreted like the files of a custom dataset.
        invert: True for maps that are black on white, which are rejected by default. False disables the
            polarity check, which suits a network early in training.

    Raises:
        UsageError: If an argument is invalid.

    Examples:
        >>> scorer = edgehub.Scorer()
        >>> for sample in edgehub.load_dataset("shapes").select(limit=2):
        ...     image, annotations = sample.read()
        ...     scorer.update(edgehub.detect(image, "sobel"), annotations)
        >>> scorer.compute().ods == edgehub.bench("sobel", "shapes", limit=2)["sobel"].ods
        True
    """

    @validate_arguments
    def __init__(
        self,
        *,
        max_dist: Tolerance = 0.0075,
        thresholds: int = 99,
        nms: bool = True,
        crisp: bool = False,
        annotations: str | None = None,
        invert: bool | None = None,
    ) -> None:
        self.protocol = Protocol(max_dist, thresholds, nms=nms and not crisp, thinning=not crisp)
        self.annotation_kind = AnnotationKind.parse(annotations) if annotations else None
        self.invert = invert
        if self.annotation_kind and self.annotation_kind.threshold is not None:
            raise UsageError(
                f"{format_parameter('annotations', annotations)} needs the maximum of the whole dataset: "
                "threshold the annotations before calling update"
            )
        self._images: list[_ScoredImage] = []
        self._evidence = ShapeEvidence()
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._images)

    @validate_arguments
    def update(self, edges: Any, annotations: Any) -> None:
        """Add one image or a batch.

        Args:
            edges: An array or a tensor, of floats in [0, 1] or of integers. One image is (H, W) or greyscale
                (H, W, 3); a batch is (B, H, W), (B, 1, H, W) or a list. It is quantised to 8 bits, as in
                `bench`.
            annotations: (H, W) or (annotators, H, W). For a batch, one of these per image.

        Raises:
            UsageError: If an argument is not an array, a tensor or a list of these.
            InputError: If the shapes differ, a map is out of range or inverted, or the annotations are graded
                or ambiguous.
        """
        edges, annotations = _to_sequence(edges, "edges"), _to_sequence(annotations, "annotations")
        if _is_single_map(edges):
            edges, annotations = [edges], [annotations]
        elif len(edges) == 1 and not _has_annotator_axis(annotations[0]):
            annotations = [annotations]  # a batch of one map, with annotations that have no batch axis
        if len(edges) != len(annotations):
            raise InputError(f"got {len(edges)} maps, but annotations for {len(annotations)}")
        batch = list(map_in_threads(self._parse_input, zip(edges, annotations, strict=True)))
        new_evidence = [measure_shape_evidence(image) for item in batch for image in item.annotation_images]
        evidence = ShapeEvidence.from_sum([self._evidence, *new_evidence])
        kind = self._resolve_kind(evidence)
        scored_images = list(map_in_threads(lambda item: self._score_image(item, kind), batch))
        was_thinned = any(image.was_thinned for image in scored_images)
        if was_thinned and not (self.annotation_kind or self._has_warned):
            self._has_warned = True
            log_warning(
                f"the annotations are read as {kind}, and thinned to one pixel; for a dataset's official "
                f"score, create the Scorer with {format_parameter('annotations', 'exact')}"
            )
        self._images += scored_images
        self._evidence = evidence

    def compute(self) -> Result:
        """Compute the scores of all images added so far.

        Returns:
            A `Result`, with `ods`, `ois`, `ap` and the precision-recall curve.

        Raises:
            UsageError: If no image was added.
            InputError: If the maps differ in range, or the annotations differ in kind or are all empty.
        """
        if not self._images:
            raise UsageError("the scorer has no images: call update before compute")
        if {image.annotation_kind for image in self._images} - {None, self._resolve_kind(self._evidence)}:
            raise InputError(
                "some annotations appear to be lines and others regions: pass "
                f"{format_parameter('annotations', 'lines')} or {format_parameter('annotations', 'regions')}"
            )
        statistics = {f"map {number}": image.statistics for number, image in enumerate(self._images, 1)}
        max_values = infer_max_values(statistics, _SOURCE_NAME)
        counts = [image.counts_by_max_value[max_values[image.statistics.dtype]] for image in self._images]
        return summarise_counts("scorer", np.stack(counts), self.protocol.threshold_values)

    def merge(self, *others: "Scorer") -> Self:
        """Add the images of other scorers, such as those of other processes.

        Args:
            *others: Scorers with the same options.

        Returns:
            This scorer.

        Raises:
            UsageError: If the options differ.
        """
        for other in others:
            check_type("each argument of merge", other, Scorer)
            if (other.protocol, other.annotation_kind) != (self.protocol, self.annotation_kind):
                raise UsageError(
                    f"only scorers with the same options can be merged, got {self.protocol} with annotations "
                    f"{self.annotation_kind}, and {other.protocol} with annotations {other.annotation_kind}"
                )
        self._images += [image for other in others for image in other._images]
        self._evidence = ShapeEvidence.from_sum([self._evidence, *(other._evidence for other in others)])
        return self

    def reset(self) -> None:
        """Remove all images."""
        self._images, self._evidence = [], ShapeEvidence()

    def _resolve_kind(self, evidence: ShapeEvidence) -> AnnotationKind | None:
        return self.annotation_kind or select_annotation_kind(evidence, _SOURCE_NAME)

    def _parse_input(self, pair: tuple[Any, Any]) -> _ParsedInput:
        edges, annotations = pair
        with prefix_errors_with_path("the map"):
            edges = validate_edge_map(edges)
        items = annotations if isinstance(annotations, list | tuple) else [annotations]
        if not items:
            raise InputError("the map has no annotation")
        arrays = [np.array(to_array(item), ndmin=3) for item in items]
        for array in arrays:
            if array.shape[1:] != edges.shape:
                raise InputError(
                    f"the annotations have shape {array.shape}, but the map is {format_size(edges.shape)}"
                )
        layers = np.concatenate(arrays)
        are_exact = all(isinstance(item, ExactAnnotations) and item.dtype == bool for item in items)
        if are_exact and not self.annotation_kind:
            return _ParsedInput(edges, layers, [])
        with prefix_errors_with_path("the annotation"):
            images = [parse_annotation_image(layer, lossy=False) for layer in layers]
        if any(image.labels is None for image in images):
            raise InputError(
                "the annotations have graded values; pass one layer per annotator, or threshold them"
            )
        return _ParsedInput(edges, layers, images)

    def _score_image(self, item: _ParsedInput, kind: AnnotationKind | None) -> _ScoredImage:
        boundaries = item.annotations
        if item.annotation_images:
            layers = [extract_boundaries(image, kind or EXACT) for image in item.annotation_images]
            boundaries = prepare_annotations(np.stack(layers), kind == EXACT, self.protocol)

        statistics, invert = MapStatistics.from_values(item.edges), bool(self.invert)
        # The smallest candidate range reveals the polarity, independently of the other maps.
        stretched = normalise_edge_map(item.edges, statistics.candidate_max_values[0], invert)
        if self.invert is not False and is_inverted(stretched, boundaries):
            problem = "white on black: omit" if invert else "black on white: create the Scorer with"
            raise InputError(f"the map is {problem} {format_parameter('invert', True)}")

        counts = {}
        for max_value in statistics.candidate_max_values:
            edges = to_float(to_uint8(normalise_edge_map(item.edges, max_value, invert)))
            edges = apply_benchmark_nms(edges) if self.protocol.nms else edges
            counts[max_value] = compute_match_counts(edges, boundaries, self.protocol, use_cache=False)
        foreground_count = sum(int(np.count_nonzero(image.differences)) for image in item.annotation_images)
        was_thinned = foreground_count > int(boundaries.sum())
        return _ScoredImage(statistics, counts, kind if foreground_count else None, was_thinned)


def _is_single_map(edges: Any) -> bool:
    """Return whether `edges` is (H, W) or (H, W, channels), as opposed to a batch."""
    shape: tuple[int, ...] = getattr(edges, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4 < shape[1])


def _has_annotator_axis(annotations: Any) -> bool:
    return isinstance(annotations, list | tuple) or to_array(annotations).ndim >= 3


def _to_sequence(value: Any, parameter: str) -> Any:
    """Return a non-empty list, tuple or array of at least two dimensions."""
    sequence = value if isinstance(value, list | tuple | np.ndarray) else to_array(value)
    if getattr(sequence, "ndim", 2) < 2 or not len(sequence):
        raise UsageError(
            f"{parameter} must be a non-empty array or tensor of at least (H, W), or a list of these; "
            f"got a {type(value).__name__} of shape {np.shape(sequence)}"
        )
    return sequence
