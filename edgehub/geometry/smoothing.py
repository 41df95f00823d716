"""Resampling, Gaussian smoothing and normals of polylines, and smooth concentric fills of masks."""

from collections.abc import Iterable

import cv2
import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray, compute_offsets

_TRUNCATION = 2.5  # sigmas at which the Gaussian kernel ends
_TRUNCATED_VARIANCE = 0.92  # that kernel's variance, as a fraction of sigma²
_MIN_LOOP_SIGMAS = 14  # A loop's sigma is limited to its length divided by this, or the loop would shrink.
_EPSILON = 1e-9
_RING_SIGMA = 1.5  # pixels
_RING_TOLERANCE = 0.5  # pixels; rings are traced on the pixel grid, so they retain some aliasing


def resample_polylines(paths: PolylineArray, spacing: float = 1.0) -> PolylineArray:
    """Resample at equal arc lengths of about `spacing`. The result has x, y and strength columns."""
    # Repeat the first point of each closed line, and parameterise all lines by one cumulative arc length.
    rows = np.insert(
        np.arange(len(paths.points)), paths.offsets[1:][paths.closed], paths.offsets[:-1][paths.closed]
    )
    columns, offsets = (
        paths.points[:, :3].T.take(rows, 1),
        compute_offsets(np.diff(paths.offsets) + paths.closed),
    )
    edge_lengths = np.sqrt(np.diff(columns[0]) ** 2 + np.diff(columns[1]) ** 2)
    edge_lengths[offsets[1:-1] - 1] = 1  # Any positive gap separates consecutive lines.
    arc_lengths = np.concatenate([[0], np.cumsum(edge_lengths)])
    starts, ends = arc_lengths[offsets[:-1]], arc_lengths[offsets[1:] - 1]

    edge_counts = np.maximum(np.rint((ends - starts) / spacing).astype(np.int64), 1 + 2 * paths.closed)
    counts = edge_counts + ~paths.closed
    new_offsets = compute_offsets(counts)
    indices = np.arange(new_offsets[-1]) - np.repeat(new_offsets[:-1], counts)
    positions = np.repeat(starts, counts) + indices * np.repeat((ends - starts) / edge_counts, counts)
    points = np.column_stack([np.interp(positions, arc_lengths, column) for column in columns])
    return PolylineArray(points, new_offsets, paths.closed)


def smooth_point_values(values: np.ndarray, paths: PolylineArray, sigma: float) -> np.ndarray:
    """Filter `values`, (N, C), along each line with a Gaussian of `sigma` points."""
    is_fixed = np.zeros(len(values), bool)
    return _filter_along_lines(values, paths, _limit_sigmas(sigma, paths), is_fixed, symmetric=False)


def smooth_polylines(
    paths: PolylineArray, sigma: float | np.ndarray, corners: np.ndarray | None = None
) -> PolylineArray:
    """Apply Gaussian smoothing with twicing: adding the smoothed residual back keeps curves from shrinking.

    Args:
        paths: Lines with points about one pixel apart.
        sigma: The standard deviation in points, for all lines or for each.
        corners: A boolean mask of the points that stay fixed, as endpoints do.

    Returns:
        Lines with x, y and strength columns.
    """
    return _smooth_in_passes(paths, _limit_sigmas(sigma, paths), corners, 2)[0]


def smooth_with_curvature(
    paths: PolylineArray, sigma: np.ndarray, corners: np.ndarray
) -> tuple[PolylineArray, np.ndarray]:
    """Smooth like `smooth_polylines`, with a third pass, and estimate the curvature.

    Returns:
        The lines, and (N, 2) curvature vectors in 1/pixel that point away from the centre of curvature.
    """
    sigmas = _limit_sigmas(sigma, paths)
    smoothed, corrections = _smooth_in_passes(paths, sigmas, corners, 3)
    # A Gaussian moves a curve inward by half its variance times the curvature.
    spacings = smoothed.compute_lengths() / (np.diff(paths.offsets) - ~paths.closed)
    variances = np.maximum(_TRUNCATED_VARIANCE * (sigmas * spacings) ** 2, _EPSILON)
    return smoothed, corrections * np.repeat(2 / variances, np.diff(paths.offsets))[:, None]


def compute_normals(paths: PolylineArray) -> np.ndarray:
    """Return (N, 2) unit normals, from central differences that are smoothed with a sigma of one point."""
    rows, firsts, lasts = np.arange(len(paths.points)), paths.offsets[:-1], paths.offsets[1:] - 1
    predecessors, successors = rows - 1, rows + 1
    predecessors[firsts] = np.where(paths.closed, lasts, firsts)
    successors[lasts] = np.where(paths.closed, firsts, lasts)
    tangents = np.column_stack([column[successors] - column[predecessors] for column in paths.points.T[:2]])
    x, y = smooth_point_values(tangents, paths, 1.0).T
    lengths = np.sqrt(x * x + y * y) + _EPSILON
    return np.column_stack([-y / lengths, x / lengths])


def move_towards(
    paths: PolylineArray, target: PolylineArray, max_distance: float | np.ndarray
) -> PolylineArray:
    """Move each point towards the corresponding point of `target`, by at most `max_distance` pixels."""
    displacements = target.points - paths.points
    excess = np.maximum(np.hypot(*displacements[:, :2].T) / max_distance, 1)
    return paths._replace(points=paths.points + displacements / excess[:, None])


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel outside a boolean `mask` or outside the image."""
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def trace_concentric_rings(distances: np.ndarray, levels: Iterable[float], width: float) -> PolylineArray:
    """Return the smoothed contours of a distance transform at `levels`, as closed lines of `width`."""
    rings = []
    for level in levels:
        contours, _ = cv2.findContours(
            (distances > level).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
        )
        rings += [contour for contour in contours if len(contour) > 2]
    if not rings:
        return EMPTY_POLYLINES
    points = np.pad(np.concatenate(rings)[:, 0].astype(float), ((0, 0), (0, 1)), constant_values=1)
    paths = PolylineArray(points, compute_offsets(np.array([*map(len, rings)])), np.ones(len(rings), bool))
    return smooth_polylines(paths, _RING_SIGMA).with_columns(width=width, tolerance=_RING_TOLERANCE)


def _smooth_in_passes(
    paths: PolylineArray, sigmas: np.ndarray, corners: np.ndarray | None, pass_count: int
) -> tuple[PolylineArray, np.ndarray]:
    """Add the smoothed residual in each pass. Return the lines, and what the passes after the first added."""
    is_fixed = np.zeros(len(paths.points), bool) if corners is None else corners
    points = np.column_stack([paths.points[:, 0], paths.points[:, 1]])
    first_pass = smoothed = _filter_along_lines(points, paths, sigmas, is_fixed, symmetric=True)
    for _ in range(pass_count - 1):
        smoothed = smoothed + _filter_along_lines(points - smoothed, paths, sigmas, is_fixed, symmetric=True)
    return paths._replace(points=np.column_stack([*smoothed.T, paths.points[:, 2]])), smoothed - first_pass


def _limit_sigmas(sigma: float | np.ndarray, paths: PolylineArray) -> np.ndarray:
    return np.minimum(sigma, np.where(paths.closed, np.diff(paths.offsets) / _MIN_LOOP_SIGMAS, np.inf))


def _filter_along_lines(
    values: np.ndarray, paths: PolylineArray, sigmas: np.ndarray, is_fixed: np.ndarray, symmetric: bool
) -> np.ndarray:
    """Apply a Gaussian filter whose window ends on both sides when either side reaches a fixed point.

    If `symmetric`, the same holds at an endpoint. Otherwise the endpoint's value is repeated.
    """
    result, weights = np.zeros(values.shape), np.empty(int(_TRUNCATION * sigmas.max(initial=0)) + 2)
    values = np.ascontiguousarray(values, float)  # Each other dtype or layout would be compiled separately.
    _convolve_gaussian(values, paths.offsets, paths.closed, sigmas, is_fixed, symmetric, weights, result)
    return result


@compiled
def _convolve_gaussian(
    values: np.ndarray,
    offsets: np.ndarray,
    closed: np.ndarray,
    sigmas: np.ndarray,
    is_fixed: np.ndarray,
    symmetric: bool,
    weights: np.ndarray,
    result: np.ndarray,
) -> None:
    for line in range(closed.size):
        first, count, is_closed = offsets[line], offsets[line + 1] - offsets[line], closed[line]
        radius = min(int(_TRUNCATION * sigmas[line] + 0.5), count)
        weights[0] = 0.5  # The centre is added once for each side.
        for k in range(1, radius + 1):
            weights[k] = np.exp(-0.5 * k * k / (sigmas[line] * sigmas[line]))
        for i in range(count):
            weight_sum, row = 0.0, np.uint64(first + i)  # An unsigned index skips numba's wraparound check.
            for k in range(radius + 1):
                before, after = i - k, i + k
                if before < 0 or after >= count:
                    if is_closed:
                        before, after = before + count * (before < 0), after - count * (after >= count)
                    elif symmetric:
                        break
                    else:
                        before, after = max(before, 0), min(after, count - 1)
                left, right, weight = np.uint64(first + before), np.uint64(first + after), weights[k]
                weight_sum += 2 * weight
                for column in range(values.shape[1]):
                    result[row, column] += weight * (values[left, column] + values[right, column])
                if is_fixed[left] or is_fixed[right]:
                    break
            normalisation = 1 / weight_sum
            for column in range(values.shape[1]):
                result[row, column] *= normalisation
