"""The results of a benchmark run, as plain data. `edgehub.benchmark.results_file` defines their JSON form."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from math import nan
from typing import Any

import numpy as np

from edgehub._utils.validation import validate_arguments
from edgehub.benchmark.degradations import Degradation
from edgehub.datasets.published import CRISP, STANDARD, PublishedResult
from edgehub.errors import InputError, make_unknown_name_error
from edgehub.io.outputs import compute_checksum
from edgehub.scoring import curves
from edgehub.scoring.curves import CurvePoint
from edgehub.scoring.protocol import Protocol
from edgehub.scoring.regions import ObjectScores, RegionScores

# The values of `Result.marks` and `Result.outdated`, which are stored in results files.
SUBSET = "subset"
TRAINED_ON_SPLIT = "trained on this split"
MULTISCALE = "multiscale"
BINARY = "binary"
UNTHINNED = "annotations not thinned"
_DERIVED_MARKS = {SUBSET, TRAINED_ON_SPLIT, BINARY}  # all other marks are settings that the user chose


@dataclass(frozen=True)
class DegradedScores:
    """A row's scores on degraded images.

    Attributes:
        kind: "noise", "blur" or "jpeg".
        strength: The noise's sigma in 8-bit levels, the blur's sigma in pixels, or the JPEG quality.
        ods: As for `Result`, with the best threshold for the degraded images.
        ois: As for `Result`.
        ap: As for `Result`.
        mean_object_f1: The mean of the per-image object F1, or NaN if the dataset has no objects.
    """

    kind: str
    strength: int
    ods: float
    ois: float
    ap: float
    mean_object_f1: float = nan


@dataclass
class Result:
    """The scores of one detector, one segmenter, or one set of saved maps. If it failed, they are NaN.

    Attributes:
        detector: The row name.
        ods: The F-measure at the optimal dataset scale: the best single threshold for all images.
        ois: The F-measure at the optimal image scale: the best threshold for each image.
        ap: The average precision.
        r50: The maximum recall at a precision of 0.5.
        ods_interval: The 95% confidence interval of `ods`, from bootstrap resamples of the images.
        threshold: The threshold at which `ods` is reached.
        latency_ms: The median time from an image array to its map. NaN for saved maps.
        metrics: The mean of each per-image metric, by name.
        trained_on: The training splits, such as "bsds500:train", or None if they are unknown.
        marks: The deviations from a standard run, such as "subset" or "multiscale".
        settings: The effective settings, such as `max_side` and `nms`.
        error: The error message, if the row failed.
        eval_bdry: The threshold, recall, precision and F at ODS; recall, precision and F at OIS; and AP.
        curve: One (threshold, recall, precision, F) point per threshold.
        images: Each image's best point, in the order of the report's `ids`.
        runs_on: The `runtime`, `precision` and `device` that the detector used. Empty for saved maps.
        outdated: What the release that wrote the results measured differently: a metric's name, or
            "annotations not thinned".
        regions: Covering, PRI and VOI, if they were requested.
        objects: Object F1 and the counting error, on a dataset of masks or label images.
        degraded: The scores at each strength of each requested degradation.
        is_segmenter: Whether the row is a segmenter, whose map is the boundaries of its objects.
    """

    detector: str
    ods: float = nan
    ois: float = nan
    ap: float = nan
    r50: float = nan
    ods_interval: tuple[float, float] = (nan, nan)
    threshold: float = nan
    latency_ms: float = nan
    metrics: dict[str, float] = field(default_factory=dict)
    trained_on: list[str] | None = None
    marks: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    eval_bdry: list[float] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list, repr=False)
    images: list[CurvePoint] = field(default_factory=list, repr=False)
    runs_on: dict[str, str] = field(default_factory=dict)
    outdated: list[str] = field(default_factory=list)
    regions: RegionScores | None = None
    objects: ObjectScores | None = None
    degraded: list[DegradedScores] = field(default_factory=list, repr=False)
    is_segmenter: bool = False


@dataclass
class Lead:
    """A paired bootstrap test of the best ODS against the second best."""

    best: str
    runner_up: str
    margin: float
    p_value: float


@dataclass
class RunRecord:
    """The data of one run. Its subclass `edgehub.Report` adds the methods that display and save it."""

    dataset: str
    split: str
    expected_image_count: int
    """The image count of the complete split."""
    protocol: Protocol
    environment: dict[str, Any]
    results: list[Result]
    lead: Lead | None = None
    caveat: str = ""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason why each unavailable detector was skipped, by name."""
    published: list[PublishedResult] = field(default_factory=list, repr=False)
    ids: list[str] = field(default_factory=list, repr=False)
    read_settings: list[str] = field(default_factory=list)
    """How the dataset's files were read, such as "annotations regions"."""
    cited_names: list[str] = field(default_factory=list)
    """The names of the published results that tables include."""
    images_checksum: str = ""
    """Distinguishes custom datasets that have the same name and ids."""
    degradations: list[Degradation] = field(default_factory=list, repr=False)
    """The degradations under which the detectors were scored again."""

    @validate_arguments
    def __getitem__(self, detector: str) -> Result:
        by_name = {result.detector: result for result in self.results}
        if detector not in by_name:
            raise make_unknown_name_error("result", detector, by_name)
        return by_name[detector]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    @property
    def scored_results(self) -> list[Result]:
        """The results of the rows that did not fail."""
        return [result for result in self.results if result.error is None]

    @property
    def has_segmenters(self) -> bool:
        return any(result.is_segmenter for result in self.results)

    @property
    def degradation_measure(self) -> str:
        """The measure that tables and plots show for degraded images."""
        return "mean object F1" if self.has_segmenters else "ODS"

    def get_degradation_scores(self, result: Result) -> dict[Degradation | None, float]:
        """Return a row's `degradation_measure` by degradation. The key None stands for the clean images."""
        clean_f1 = result.objects.mean_f1 if result.objects else nan
        scores: dict[Degradation | None, float] = {None: clean_f1 if self.has_segmenters else result.ods}
        for entry in result.degraded:
            score = entry.mean_object_f1 if self.has_segmenters else entry.ods
            scores[Degradation(entry.kind, entry.strength)] = score
        return scores

    @property
    def comparable_rows(self) -> list[PublishedResult]:
        """The published results whose protocol and tolerance match this run's, or are unknown."""
        protocol_name = STANDARD if self.protocol.thinning else CRISP
        return [
            row
            for row in self.published
            if row.protocol in (protocol_name, None) and row.max_dist in (self.protocol.max_dist, None)
        ]

    @property
    def cited_rows(self) -> list[PublishedResult]:
        return [row for row in self.comparable_rows if row.name in self.cited_names]

    @property
    def comparison_key(self) -> tuple:
        """The values that must be equal for the scores of two runs to be comparable."""
        return self.dataset, self.split, self.ids, self.protocol, self.read_settings

    def compute_provenance_key(self, marks_by_row: Mapping[str, Iterable[str]] | None = None) -> str:
        """Return the checksum by which the overwrite policy recognises the outputs of an equivalent run.

        Args:
            marks_by_row: The marks of each row, by name. By default, those of `results`.
        """
        if marks_by_row is None:
            marks_by_row = {result.detector: result.marks for result in self}
        rows = sorted((name, sorted(set(marks) - _DERIVED_MARKS)) for name, marks in marks_by_row.items())
        # This text is a stored format: if it changes, a rerun can no longer overwrite its earlier outputs.
        protocol = (
            f"Protocol(max_dist={self.protocol.max_dist!r}, thresholds={self.protocol.thresholds}, "
            f"nms={self.protocol.nms}, thinning={self.protocol.thinning})"
        )
        run = f"({self.dataset!r}, {self.split!r}, {self.ids!r}, {protocol}, {self.read_settings!r})"
        degradations = "".join(f", {degradation.label}" for degradation in self.degradations)
        return compute_checksum(f"({run}, {self.images_checksum!r}, {rows!r}{degradations})")

    def get_fields(self) -> dict[str, Any]:
        """Return the constructor arguments, without the attributes of subclasses."""
        return {entry.name: getattr(self, entry.name) for entry in fields(RunRecord)}


def summarise_counts(name: str, counts: np.ndarray, thresholds: np.ndarray) -> Result:
    """Compute the boundary scores of match counts of shape (images, thresholds, 4).

    Raises:
        InputError: If no pixel is annotated.
    """
    totals = counts.sum(0)
    if not totals[0, 1]:
        raise InputError("the annotations are all empty, so there is nothing to score against")
    ods_point = curves.find_best_point(totals, thresholds)
    ois_recall, ois_precision, ois = curves.compute_ois(counts)
    average_precision = curves.compute_average_precision(totals)
    recall, precision = curves.compute_recall_precision(totals)
    curve = np.column_stack([thresholds, recall, precision, curves.compute_f_measure(recall, precision)])
    ods_low, ods_high = np.percentile(curves.bootstrap_ods(counts), [2.5, 97.5])
    return Result(
        name,
        ods=ods_point.f,
        ois=ois,
        ap=average_precision,
        r50=curves.compute_r50(totals),
        ods_interval=(float(ods_low), float(ods_high)),
        threshold=ods_point.threshold,
        eval_bdry=[*ods_point, ois_recall, ois_precision, ois, average_precision],
        curve=_round_points(curve),
        images=_round_points(np.array([curves.find_best_point(image, thresholds) for image in counts])),
    )


def _round_points(rows: np.ndarray) -> list[CurvePoint]:
    return [CurvePoint(*row) for row in rows.round(6).tolist()]
