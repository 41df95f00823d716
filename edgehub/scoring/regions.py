"""Scores of segmentations, computed from contingency tables.

The region scores are those of the Berkeley benchmark (Arbeláez et al., 2011): segmentation covering, the
probabilistic Rand index (PRI) and the variation of information (VOI). The object scores are the F1 score of
objects matched by intersection over union (IoU), and the counting error.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

_MATCH_IOU_THRESHOLD = 0.5  # above this, no object can have two matches


class ContingencyTable(NamedTuple):
    """The nonzero cells of the contingency table of two label images, in coordinate format."""

    predicted: np.ndarray
    annotated: np.ndarray
    pixel_counts: np.ndarray

    @classmethod
    def from_labels(cls, predicted: np.ndarray, annotated: np.ndarray) -> Self:
        """Build the table of two equally shaped arrays of non-negative integer labels."""
        predicted, annotated = predicted.ravel(), annotated.ravel()
        # Run-length encoding first leaves far fewer entries to sort.
        is_run_start = (predicted[1:] != predicted[:-1]) | (annotated[1:] != annotated[:-1])
        starts = np.flatnonzero(np.r_[True, is_run_start])
        runs = cls(predicted[starts], annotated[starts], np.diff(starts, append=predicted.size))
        return runs.merge_cells(runs.predicted)

    def merge_cells(self, regions: np.ndarray) -> Self:
        """Sum the cells with equal `regions` and annotated label. Each keeps its first predicted label."""
        keys = regions.astype(np.int64) * (int(self.annotated.max()) + 1) + self.annotated
        order = keys.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        first_cells = order[starts]
        pixel_counts = np.add.reduceat(self.pixel_counts[order], starts)
        return type(self)(self.predicted[first_cells], self.annotated[first_cells], pixel_counts)


class RegionCounts(NamedTuple):
    """One image's region statistics. The arrays have one value per threshold."""

    covered_area: np.ndarray
    """The sum of each annotated region's area times its best IoU, over all annotators."""
    pri: np.ndarray
    voi: np.ndarray
    best_covered_area: float
    """`covered_area`, with each annotated region's best IoU taken over all thresholds."""
    total_area: int
    """The image area times the number of annotators."""


@dataclass(frozen=True)
class RegionScores:
    """Covering, PRI and VOI at the best threshold for the dataset (ODS) and for each image (OIS).

    VOI is in bits, and lower is better. `best_covering` matches each annotated region at any threshold. The
    `*_threshold` fields are the ODS thresholds.
    """

    covering_ods: float
    covering_ois: float
    best_covering: float
    pri_ods: float
    pri_ois: float
    voi_ods: float
    voi_ois: float
    covering_threshold: float
    pri_threshold: float
    voi_threshold: float

    @classmethod
    def from_counts(cls, counts: Sequence[RegionCounts], thresholds: np.ndarray) -> Self:
        """Aggregate the statistics of all images."""
        covered_areas, pri, voi, best_covered_areas, total_areas = map(np.array, zip(*counts, strict=True))
        covering = covered_areas / total_areas.mean()
        return cls(
            covering_ods=float(covering.mean(0).max()),
            covering_ois=float(covering.max(1).mean()),
            best_covering=float(best_covered_areas.sum() / total_areas.sum()),
            pri_ods=float(pri.mean(0).max()),
            pri_ois=float(pri.max(1).mean()),
            voi_ods=float(voi.mean(0).min()),
            voi_ois=float(voi.min(1).mean()),
            covering_threshold=float(thresholds[covering.mean(0).argmax()]),
            pri_threshold=float(thresholds[pri.mean(0).argmax()]),
            voi_threshold=float(thresholds[voi.mean(0).argmin()]),
        )


def count_regions(
    basins: np.ndarray, basin_labels: Iterable[np.ndarray], segmentations: np.ndarray
) -> RegionCounts:
    """Compare each level of a region hierarchy with each annotator's segmentation.

    Args:
        basins: The finest regions, as non-negative labels, (H, W).
        basin_labels: For each threshold in ascending order, the region label of each basin. The levels must
            be nested: regions only merge.
        segmentations: Non-negative labels, (annotators, H, W).
    """
    annotator_count, pixel_count = len(segmentations), basins.size
    table = _concatenate_tables([ContingencyTable.from_labels(basins, labels) for labels in segmentations])
    annotated_areas = np.bincount(table.annotated, table.pixel_counts)
    annotated_pairs, annotated_entropy = annotated_areas @ annotated_areas, _sum_n_log_n(annotated_areas)
    rows, best_ious = [], np.zeros(len(annotated_areas))
    for labels in basin_labels:
        table = table.merge_cells(labels[table.predicted])
        regions, intersections = labels[table.predicted], table.pixel_counts.astype(float)
        areas = np.bincount(regions, intersections) / annotator_count

        unions = areas[regions] + annotated_areas[table.annotated] - intersections
        ious = np.zeros(len(annotated_areas))
        np.maximum.at(ious, table.annotated, intersections / unions)
        best_ious = np.maximum(best_ious, ious)

        # Ordered pixel pairs that share a region in exactly one of the two segmentations.
        discordant_pairs = (
            areas @ areas + (annotated_pairs - 2 * intersections @ intersections) / annotator_count
        )
        pri = 1 - discordant_pairs / max(1, pixel_count * (pixel_count - 1))
        annotator_terms = (annotated_entropy - 2 * _sum_n_log_n(intersections)) / annotator_count
        voi = (_sum_n_log_n(areas) + annotator_terms) / pixel_count
        rows.append((annotated_areas @ ious, pri, max(0.0, voi)))
    covered_area, pri, voi = np.array(rows).T
    best_covered_area = float(annotated_areas @ best_ious)
    return RegionCounts(covered_area, pri, voi, best_covered_area, annotator_count * pixel_count)


def _concatenate_tables(tables: Sequence[ContingencyTable]) -> ContingencyTable:
    """Concatenate the annotators' tables, and relabel their annotated regions to be disjoint."""
    relabelled, label_offset = [], 0
    for table in tables:
        labels, indices = np.unique(table.annotated, return_inverse=True)
        relabelled.append(table._replace(annotated=indices + label_offset))
        label_offset += len(labels)
    return ContingencyTable(*map(np.concatenate, zip(*relabelled, strict=True)))


def _sum_n_log_n(counts: np.ndarray) -> float:
    """Return the sum of n log2(n): the term of an entropy that does not cancel in the VOI."""
    return float(counts @ np.log2(np.maximum(counts, 1)))


class ObjectCounts(NamedTuple):
    """The numbers of matched, predicted and annotated objects, for one image and one annotator."""

    matched: int
    found: int
    labelled: int


@dataclass(frozen=True)
class ObjectScores:
    """Object detection scores, over all images and annotators.

    Attributes:
        f1: The F1 score of objects matched at an IoU above 0.5.
        count_error: The sum of each image's absolute counting error, as a fraction of `labelled`.
        matched: The number of matched pairs.
        found: The number of predicted objects.
        labelled: The number of annotated objects.
        image_f1: The F1 score of each image and annotator. It is 1 if both find no object.
    """

    f1: float
    count_error: float
    matched: int
    found: int
    labelled: int
    image_f1: tuple[float, ...] = field(default=(), repr=False)

    @property
    def mean_f1(self) -> float:
        """The mean of `image_f1`, which weights all images equally. NaN in results of edgehub 0.3."""
        return float(np.mean(self.image_f1)) if self.image_f1 else float("nan")

    @classmethod
    def from_counts(cls, counts: Iterable[ObjectCounts]) -> Self:
        """Aggregate the counts of all images."""
        table = np.array(list(counts))
        matched, predicted, annotated = table.sum(0).tolist()
        absolute_error = int(np.abs(table[:, 1] - table[:, 2]).sum())
        return cls(
            _compute_f1(matched, predicted, annotated),
            absolute_error / max(1, annotated),
            matched,
            predicted,
            annotated,
            tuple(_compute_f1(*row) for row in table.tolist()),
        )


def _compute_f1(matched: int, predicted: int, annotated: int) -> float:
    return 2 * matched / (predicted + annotated) if predicted + annotated else 1.0


def count_objects(predicted: np.ndarray, annotated: np.ndarray) -> ObjectCounts:
    """Match the objects of two (H, W) label images, in which 0 is the background."""
    table = ContingencyTable.from_labels(predicted, annotated)
    predicted_areas = np.bincount(table.predicted, table.pixel_counts)
    annotated_areas = np.bincount(table.annotated, table.pixel_counts)
    unions = predicted_areas[table.predicted] + annotated_areas[table.annotated] - table.pixel_counts
    is_foreground = (table.predicted > 0) & (table.annotated > 0)
    is_match = is_foreground & (table.pixel_counts > _MATCH_IOU_THRESHOLD * unions)
    return ObjectCounts(
        matched=int(np.count_nonzero(is_match)),
        found=int(np.count_nonzero(predicted_areas[1:])),
        labelled=int(np.count_nonzero(annotated_areas[1:])),
    )
