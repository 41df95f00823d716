"""Recovery of polygons from boundaries without anti-aliasing, as in 1-bit images.

Such a boundary is only known to half a pixel, which hides a small polygon's corners from any local test.
Each loop is therefore partitioned as a whole, by dynamic programming, into the fewest straight sides that
quantisation can explain. Points and directions are complex numbers, x + yi.
"""

from typing import NamedTuple

import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.corners import intersect_lines, to_complex, to_xy
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.segmentation.artwork.boundaries import has_staircase


class DigitalPolygonParameters(NamedTuple):
    """Thresholds of `snap_to_polygons`. Quantisation errors reach 0.5 pixels, with an RMS of 0.29."""

    min_point_count: int = 40  # of a loop; a smaller disc is often a digitised pentagon too
    min_ellipse_rms: float = 0.3  # pixels; a loop that fits an ellipse better is not a polygon
    max_bulge: float = 0.35  # of the curvature that a smooth curve through the vertices would have
    max_side_count: int = 16
    max_side_rms: float = 0.31  # pixels, in one side
    max_rms: float = 0.3  # pixels, in the whole loop
    max_side_width: float = 1.4  # pixels across the band that contains a side's points
    min_turn: float = 0.3  # radians at a vertex
    min_sagitta: float = 0.65  # pixels by which the arc through a side's ends would leave that side
    max_apex_distance: float = 1.0  # pixels from a vertex to the loop, times the sine of half its angle


_PARAMETERS = DigitalPolygonParameters()


def snap_to_polygons(paths: PolylineArray) -> tuple[PolylineArray, np.ndarray]:
    """Replace each staircase loop that is a digitised polygon by that polygon, with corners at its vertices.

    Returns the lines and a boolean mask of the polygons.
    """
    counts, points = np.diff(paths.offsets), to_complex(paths.points)
    is_on_grid = np.logical_and.reduceat((2 * paths.points[:, :2] % 1 == 0).all(1), paths.offsets[:-1])
    is_candidate = paths.closed & is_on_grid & (counts >= _PARAMETERS.min_point_count) & has_staircase(paths)
    is_polygon, rings = np.zeros(len(counts), bool), []
    for index in np.flatnonzero(is_candidate):
        vertices = _fit_polygon(points[paths.offsets[index] : paths.offsets[index + 1]])
        if vertices is not None:
            is_polygon[index] = True
            rings.append(_sample_polygon(vertices))
    if not rings:
        return paths, is_polygon
    order = np.arange(len(counts))
    order[is_polygon] = len(counts) + np.arange(len(rings))
    return PolylineArray.concatenate([paths, *rings]).select(order), is_polygon


def _fit_polygon(points: np.ndarray) -> np.ndarray | None:
    """Return the vertices of the polygon whose digitisation is the loop, or None if there is none."""
    centre = points.mean()
    points = np.roll(points - centre, -abs(points - centre).argmax())  # the furthest point is at a vertex
    if _compute_ellipse_residual(points) < _PARAMETERS.min_ellipse_rms:
        return None
    if not (breaks := _find_side_breaks(points)):
        return None
    # The loop was cut only near a vertex. A break between two fitted sides is a better start.
    points = np.roll(points, -breaks[len(breaks) // 2])
    if not (breaks := _find_side_breaks(points)):
        return None
    starts, counts = np.array(breaks[:-1]), np.diff(breaks)

    # Total least squares: the principal axis has half the argument of the sum of the squared deviations.
    centroids = np.add.reduceat(points, starts) / counts
    deviations = points - np.repeat(centroids, counts)
    directions = np.exp(0.5j * np.angle(np.add.reduceat(deviations**2, starts)))
    directions *= np.where((deviations[starts] * directions.conj()).real > 0, -1, 1)
    local = deviations * np.repeat(directions, counts).conj()  # along each side, and across it
    residuals = local.imag.copy()
    residuals[starts] = residuals[starts - 1] = 0  # an end may belong to the next side
    widths = np.maximum.reduceat(residuals, starts) - np.minimum.reduceat(residuals, starts)
    if widths.max() > _PARAMETERS.max_side_width or residuals.std() > _PARAMETERS.max_rms:
        return None
    previous = np.roll(directions, 1)
    signed_turns = np.angle(directions * previous.conj())
    turns = abs(signed_turns)
    if turns.min() < _PARAMETERS.min_turn or turns.max() > np.pi - _PARAMETERS.min_turn / 2:
        return None

    positions, _ = intersect_lines(centroids, directions, np.roll(centroids, 1), previous)
    vertices = centroids + positions * directions
    lengths = ((np.roll(vertices, -1) - vertices) * directions.conj()).real
    sagittas = lengths * (turns + np.roll(turns, -1)) / 16
    apex_distances = abs(vertices[:, None] - points).min(1) * np.cos(turns / 2)
    # A chord of a smooth curve bulges by its sagitta. Regress the residuals on those parabolas.
    curvatures = (signed_turns + np.roll(signed_turns, -1)) / (2 * lengths)
    bulges = np.repeat(curvatures / 2, counts) * local.real**2
    bulges -= np.repeat(np.add.reduceat(bulges, starts) / counts, counts)
    bulges *= np.repeat(sagittas < 2 * sagittas.min(), counts)  # long sides would outweigh rounded corners
    is_polygon = (
        sagittas.min() > _PARAMETERS.min_sagitta
        and bulges @ local.imag < _PARAMETERS.max_bulge * (bulges @ bulges)
        and apex_distances.max() < _PARAMETERS.max_apex_distance
    )
    return vertices + centre if is_polygon else None


def _find_side_breaks(points: np.ndarray) -> list[int]:
    """Return the first index of each side, then the number of points; or nothing if there are too many."""
    costs, predecessors = np.full(len(points) + 1, np.inf), np.zeros(len(points) + 1, np.int64)
    _partition_points(points, _PARAMETERS.max_side_rms**2, _PARAMETERS.max_side_count, costs, predecessors)
    if np.isinf(costs[-1]):
        return []
    breaks = [len(points)]
    while breaks[0]:
        breaks.insert(0, int(predecessors[breaks[0]]))
    return breaks


def _compute_ellipse_residual(points: np.ndarray) -> float:
    """Return the RMS Sampson distance of centred points from their least-squares conic."""
    x, y = points.real, points.imag
    design = np.column_stack([x * x, x * y, y * y, x, y])
    a, b, c, d, e = coefficients = np.linalg.lstsq(design, np.ones(len(x)))[0]
    squared_gradients = (2 * a * x + b * y + d) ** 2 + (b * x + 2 * c * y + e) ** 2
    return float(np.sqrt(((design @ coefficients - 1) ** 2).sum() / squared_gradients.sum()))


@compiled
def _partition_points(
    points: np.ndarray, max_variance: float, max_side_count: int, costs: np.ndarray, predecessors: np.ndarray
) -> None:
    """Fill the cost of partitioning each prefix of `points` into sides, and the start of its last side.

    A side costs 1, and the squared residuals, which total less than 1 at this scale, break ties.
    """
    costs[0] = 0
    for start in range(len(points)):
        if costs[start] >= max_side_count:
            continue
        total = square_total = 0j
        norm_total = 0.0
        for stop in range(start + 1, len(points) + 1):
            point, count = points[stop - 1] - points[start], stop - start
            total, square_total = total + point, square_total + point * point
            norm_total += point.real**2 + point.imag**2
            scatter = norm_total - (total.real**2 + total.imag**2) / count
            anisotropy = square_total - total * total * (1 / count)
            squared_residual = (scatter - (anisotropy.real**2 + anisotropy.imag**2) ** 0.5) / 2
            if squared_residual > 2 * max_variance * count:
                break
            cost = costs[start] + 1 + squared_residual / len(points)
            if count > 2 and squared_residual <= max_variance * count and cost < costs[stop]:
                costs[stop], predecessors[stop] = cost, start


def _sample_polygon(vertices: np.ndarray) -> PolylineArray:
    """Return a closed line with points about one pixel apart."""
    sides = np.roll(vertices, -1) - vertices
    counts = np.ceil(abs(sides)).astype(int)
    offsets = compute_offsets(counts)
    indices = np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)
    points = np.repeat(vertices, counts) + indices * np.repeat(sides / counts, counts)
    return PolylineArray(to_xy(points), offsets[[0, -1]], np.ones(1, bool)).with_columns(corner=indices == 0)
