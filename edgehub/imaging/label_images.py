"""Recognition of label images and binary masks from their stored values."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub.imaging.filters import compute_local_range


@dataclass(frozen=True)
class LabelImageParameters:
    """Thresholds of `is_label_image`. A peak is a horizontal run that touches no equal pixel above it."""

    min_run_length: float = 2
    """Mean pixels in a run of one value. A noisy image has about 1."""
    max_peak_count: float = 8
    """Median for a value. A convex object has one peak, and an intensity recurs all over the image."""
    min_area_per_peak: float = 5
    """Median pixels for a value. The intermediate values of anti-aliasing have about 1."""
    max_class_count: int = 8
    """Values up to this may be classes, each of which has any number of objects."""
    min_density: float = 0.5
    """Fraction of the integers up to the maximum that occur, if the objects were numbered consecutively."""


@dataclass(frozen=True)
class PaperParameters:
    """Thresholds of `is_ink_on_paper`."""

    min_margin_count: int = 3
    """Sides of the image that no ink touches. A portrait's silhouette touches the fourth."""
    min_object_solidity: float = 0.9
    """A convex object's area over that of its convex hull."""
    min_crop_excess: float = 0.2
    """Fraction of ink in a tight crop, minus the fraction on its border."""
    max_stroke_coverage: float = 0.3
    """Fraction of the image that strokes cover."""
    min_stroke_elongation: float = 15
    """Length over width of the connected components of strokes."""


_LABEL_IMAGE_PARAMETERS = LabelImageParameters()
_PAPER_PARAMETERS = PaperParameters()


def is_binary(values: np.ndarray) -> bool:
    """Return whether (H, W) `values` contain 0, one positive value, and nothing else."""
    maximum = values.max()
    if not maximum > 0 or values.min() != 0:
        return False
    return np.count_nonzero(values) == np.count_nonzero(values == maximum)


def is_label_image(values: np.ndarray, parameters: LabelImageParameters = _LABEL_IMAGE_PARAMETERS) -> bool:
    """Return whether (H, W) stored `values` are identifiers of regions, rather than intensities."""
    sample = values[::8]
    if parameters.min_run_length * np.count_nonzero(sample[:, 1:] != sample[:, :-1]) > sample.size:
        return False
    if is_binary(values):  # the label image of a single object, as `outline` writes it
        return values.dtype.kind in "iu" and values.itemsize > 1 and bool(values.max() == 1)
    is_run_start = np.ones(values.shape, bool)
    is_run_start[:, 1:] = values[:, 1:] != values[:, :-1]
    run_starts = np.flatnonzero(is_run_start)
    run_values = values.ravel()[run_starts]
    distinct, run_indices = np.unique(run_values, return_inverse=True)
    if len(distinct) < 2 or distinct[0] < 0 or not np.isfinite(distinct).all() or (distinct % 1).any():
        return False

    equals_above = np.zeros(values.shape, bool)
    equals_above[1:] = values[1:] == values[:-1]
    equals_above[1:, 1:] |= values[1:, 1:] == values[:-1, :-1]
    equals_above[1:, :-1] |= values[1:, :-1] == values[:-1, 1:]
    is_peak = ~np.logical_or.reduceat(equals_above.ravel(), run_starts)
    run_lengths = np.diff(run_starts, append=values.size)
    peak_counts, areas = (np.bincount(run_indices, weights) for weights in (is_peak, run_lengths))
    if np.median(areas / peak_counts) < parameters.min_area_per_peak:
        return False
    if distinct[-1] > parameters.max_class_count and np.median(peak_counts) > parameters.max_peak_count:
        return False
    if len(distinct) > parameters.max_class_count and _is_gradient(values, len(distinct)):
        return False
    if len(distinct) >= parameters.min_density * distinct[-1]:
        return True

    # Sparse values could be grey artwork, but its background is not 0, or it has anti-aliased edges.
    is_thick = ~is_peak & (run_lengths > 1)
    has_zero_background = np.median(_get_border(values)) == 0 or (values.itemsize > 1 and distinct[0] == 0)
    return bool(has_zero_background and np.median(np.bincount(run_indices, is_thick)) > 1)


def _is_gradient(values: np.ndarray, value_count: int) -> bool:
    """Return whether most values adjoin only the next lower and the next higher one."""
    is_at_step = compute_local_range(values.astype(np.float32)) > 2
    return 2 * len(np.unique(values[is_at_step])) < value_count


def _get_border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def is_ink_on_paper(values: np.ndarray, parameters: PaperParameters = _PAPER_PARAMETERS) -> bool:
    """Return whether the zeros of a binary (H, W) image are ink, rather than the background of a mask.

    A mask's background reaches the image border about as often as it occurs elsewhere, at any coverage.
    Ink leaves a margin. Or else, unless it lies between convex objects, it only touches the border of a
    tight crop, or it consists of strokes.
    """
    if values.dtype.kind in "iu" and values.max() == 1:  # this would be black paper
        return False
    is_ink = np.ascontiguousarray(values == 0)
    margin_count = sum(not side.any() for side in (is_ink[0], is_ink[-1], is_ink[:, 0], is_ink[:, -1]))
    if margin_count >= parameters.min_margin_count:
        return True
    if _has_convex_objects(~is_ink, parameters):
        return False
    coverage = is_ink.mean()
    has_blank_corners = not is_ink[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    if has_blank_corners and coverage - _get_border(is_ink).mean() > parameters.min_crop_excess:
        return True
    if coverage > parameters.max_stroke_coverage:
        return False
    # A stroke's perimeter is twice its length, so the perimeter squared over 4 areas is its elongation.
    mask = is_ink.view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    perimeter = sum(cv2.arcLength(contour, True) for contour in contours)
    component_count = cv2.connectedComponents(mask)[0] - 1
    return bool(perimeter**2 / (4 * is_ink.sum() * component_count) > parameters.min_stroke_elongation)


def _has_convex_objects(mask: np.ndarray, parameters: PaperParameters) -> bool:
    """Return whether most of `mask` is in convex components, of which there are more than image corners."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    hull_areas = np.array([cv2.contourArea(cv2.convexHull(contour)) for contour in contours])
    is_convex = areas > parameters.min_object_solidity * hull_areas
    return bool(is_convex.sum() > 4 and np.median(areas[is_convex]) * is_convex.sum() > areas.sum() / 2)
