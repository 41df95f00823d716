"""Precision-recall curves and their summaries: ODS, OIS, AP, R50 and bootstrap statistics.

`counts` are the per-image results of `edgehub.scoring.boundary.count_matches`, (images, thresholds, 4), and
`totals` are their sum over the images, (thresholds, 4).
"""

from typing import NamedTuple

import numpy as np

_BOOTSTRAP_RESAMPLE_COUNT = 1000
# Linear interpolation steps between adjacent thresholds.
_ODS_INTERPOLATION_STEPS = 99
_BOOTSTRAP_INTERPOLATION_STEPS = 10


class CurvePoint(NamedTuple):
    """A point of a precision-recall curve, with its F-measure."""

    threshold: float
    recall: float
    precision: float
    f: float


def compute_recall_precision(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the recall and the precision of counts of shape (..., 4). Both are 0 without any pixels."""
    return counts[..., 0] / np.maximum(counts[..., 1], 1), counts[..., 2] / np.maximum(counts[..., 3], 1)


def compute_f_measure(recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return the harmonic mean of recall and precision."""
    return 2 * recall * precision / np.maximum(recall + precision, 1e-12)


def find_best_point(totals: np.ndarray, thresholds: np.ndarray) -> CurvePoint:
    """Return the point of maximum F-measure on the interpolated curve. For a dataset, this is the ODS."""
    thresholds, recall, precision = (
        _interpolate_last_axis(values, _ODS_INTERPOLATION_STEPS)
        for values in (thresholds, *compute_recall_precision(totals))
    )
    f_measure = compute_f_measure(recall, precision)
    best = f_measure.argmax()
    return CurvePoint(*(float(values[best]) for values in (thresholds, recall, precision, f_measure)))


def compute_ois(counts: np.ndarray) -> tuple[float, float, float]:
    """Return recall, precision and F-measure at the optimal image scale: each image's best threshold."""
    best_indices = compute_f_measure(*compute_recall_precision(counts)).argmax(1)
    recall, precision = compute_recall_precision(counts[np.arange(len(counts)), best_indices].sum(0))
    return float(recall), float(precision), float(compute_f_measure(recall, precision))


def compute_average_precision(totals: np.ndarray) -> float:
    """Return the area under the precision-recall curve, sampled at recall 0, 0.01, ..., 1."""
    recall, precision = compute_recall_precision(totals)
    recall, indices = np.unique(recall, return_index=True)
    if len(recall) < 2:
        return 0.0
    return float(np.interp(np.arange(101) / 100, recall, precision[indices], left=0, right=0).sum() / 100)


def compute_r50(totals: np.ndarray) -> float:
    """Return the maximum recall of the interpolated curve at a precision of at least 0.5."""
    recall, precision = compute_recall_precision(totals)
    is_precise = precision >= 0.5
    crossings = np.flatnonzero(is_precise[1:] != is_precise[:-1])
    fractions = (0.5 - precision[crossings]) / np.diff(precision)[crossings]
    crossing_recall = recall[crossings] + fractions * np.diff(recall)[crossings]
    return float(max([0, *recall[is_precise], *crossing_recall]))


def bootstrap_ods(counts: np.ndarray) -> np.ndarray:
    """Return the ODS of each bootstrap resample of the images.

    The resamples depend only on the image count, so those of two detectors are paired.
    """
    image_count = len(counts)
    rng = np.random.RandomState(0)  # NumPy freezes this generator's stream, so intervals are reproducible
    weights = rng.multinomial(image_count, np.full(image_count, 1 / image_count), _BOOTSTRAP_RESAMPLE_COUNT)
    totals = (weights @ counts.reshape(image_count, -1).astype(float)).reshape(len(weights), -1, 4)
    recall, precision = (
        _interpolate_last_axis(values, _BOOTSTRAP_INTERPOLATION_STEPS)
        for values in compute_recall_precision(totals)
    )
    return compute_f_measure(recall, precision).max(1)


def compute_paired_p_value(first_counts: np.ndarray, second_counts: np.ndarray) -> float:
    """Return the two-sided paired bootstrap p-value for equal ODS of two detectors on the same images."""
    differences = bootstrap_ods(first_counts) - bootstrap_ods(second_counts)
    tail_count = int(min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0)))
    # The bootstrap is overconfident on few images, so the sign test's smallest p-value is a lower bound.
    min_p_value = 0.5 ** (len(first_counts) - 1)
    return min(1.0, max(min_p_value, 2 * (tail_count + 1) / (_BOOTSTRAP_RESAMPLE_COUNT + 1)))


def _interpolate_last_axis(values: np.ndarray, step_count: int) -> np.ndarray:
    """Upsample the last axis linearly, with `step_count` steps between adjacent values."""
    upsampled = values[..., :-1, None] + np.diff(values)[..., None] * (np.arange(step_count) / step_count)
    return np.concatenate([upsampled.reshape(*values.shape[:-1], -1), values[..., -1:]], -1)
