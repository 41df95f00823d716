"""Corner recovery: restores the corners that blur, detectors and thinning round off.

1. `compute_turning_angles` and `suppress_non_maxima` select the candidate points.
2. A straight line is fitted to each side of a candidate, beyond a gap that covers the rounded points.
3. `intersect_lines` gives the apex at which the two sides meet.
4. The image confirms that the corner is sharp.
5. `splice_corners` replaces the points in the gap.

`recover_corners` runs these steps for step edges. Stroke centrelines and artwork boundaries use the same
functions with their own steps 2 and 4. Single points and directions are complex numbers, x + yi.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from edgehub._utils.jit import compiled, inlined
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.imaging.sampling import sample_profiles

MIN_TURNING_ANGLE = 0.45
"""The turning angle in radians above which a point is a corner candidate."""
MAX_UNCONFIRMED_APEX_DISTANCE = 1.6
"""The maximum distance in pixels from a candidate to its apex, if there is no image to confirm it."""


class SideFitParameters(NamedTuple):
    """Thresholds for fitting the sides. Lengths are in units of one point, or about the blur if larger."""

    unit_per_sigma: float = 1.1  # points per pixel of blur
    chord_length: int = 4  # units before and after a point, between which its turning angle is measured
    min_side_length: int = 4  # units
    max_side_length: int = 9  # units
    min_gap: int = 2  # units between the candidate and a side
    max_gap: int = 9  # units
    apex_margin: int = 4  # units; the apex is within the gap plus this margin of the candidate
    min_sine: float = 0.15  # the intersection of more nearly parallel sides is ill-conditioned
    max_turn_ratio: float = 2.2  # the sides' turning angle over the chords'; it is larger on an arc
    max_cost: float = 0.2  # units: the RMS residual of the worse side, plus the next two terms
    gap_cost: float = 0.004  # per unit of gap
    uncertainty_cost: float = 0.03  # per side, times one minus the confidence at its first point


class ConfirmationParameters(NamedTuple):
    """Thresholds for confirming a corner, by sampling the image along the bisector of its wedge.

    A step is the distance along the bisector over which the sides recede by one unit. Coverage is 0 for the
    colour outside the wedge and 1 for the colour inside.
    """

    probe_depth: float = 0.8  # steps from the apex
    inside_depth: float = 1.5  # steps beyond the probe
    outside_distance: float = 1.5  # units from the apex
    max_step: float = 2.5  # units; otherwise a narrow wedge would be sampled far from its apex
    min_coverage: float = 0.6  # at the probe, for a sharp corner in a sharp image
    side_coverage_ratio: float = 0.85  # under slight blur, of the product of the coverages under the sides
    min_blurred_unit: float = 2.0  # points; above this the apex itself is the probe
    apex_coverage_ratio: float = 0.8  # of the coverage that the wedge's angle predicts at the apex
    min_squared_contrast: float = 0.003  # summed over channels in [0, 1]
    min_unconfirmed_cosine: float = -0.65  # between the sides; a rasterised curve has kinks of 45 degrees


_FIT = SideFitParameters()
_CONFIRMATION = ConfirmationParameters()
_EPSILON = 1e-9


def to_complex(points: np.ndarray) -> np.ndarray:
    """Return the first two columns of an (N, 2+) float64 array as a new array of x + yi."""
    return points[:, :2].copy().view(complex).ravel()


def to_xy(points: np.ndarray) -> np.ndarray:
    """Return complex points as an (N, 2) array of x and y."""
    return np.column_stack([points.real, points.imag])


def shift_indices(paths: PolylineArray, indices: np.ndarray, steps: int | np.ndarray) -> np.ndarray:
    """Return the point indices `steps` further along their lines: wrapped if closed, clamped if open."""
    lines = np.searchsorted(paths.offsets, indices, "right") - 1
    starts = paths.offsets[lines]
    counts, positions = paths.offsets[lines + 1] - starts, indices - starts + steps
    return starts + np.where(paths.closed[lines], positions % counts, positions.clip(0, counts - 1))


def compute_turning_angles(paths: PolylineArray, chord_lengths: np.ndarray) -> np.ndarray:
    """Return the unsigned angle in radians between the chords before and after each point (k-curvature).

    `chord_lengths` has a number of points for each point.
    """
    points, counts = to_complex(paths.points), np.diff(paths.offsets)
    indices = np.arange(len(points))
    before, after = indices - chord_lengths, indices + chord_lengths
    for neighbours, is_outside in (
        (before, before < paths.offsets[:-1].repeat(counts)),
        (after, after >= paths.offsets[1:].repeat(counts)),
    ):
        outside = np.flatnonzero(is_outside)
        neighbours[outside] = shift_indices(paths, outside, neighbours[outside] - outside)
    return np.abs(np.angle((points[after] - points) * np.conj(points - points[before])))


def suppress_non_maxima(
    paths: PolylineArray, values: np.ndarray, candidates: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Return the `candidates` whose value is the maximum along their line, within their radius in points.

    `values` and `radii` have an entry for each point. The first of equal values is the maximum.
    """
    for distance in range(1, radii[candidates].max(initial=0) + 1):
        steps = np.minimum(distance, radii[candidates])
        before, after = values[shift_indices(paths, candidates, np.stack([-steps, steps]))]
        candidates = candidates[(before < values[candidates]) & (values[candidates] >= after)]
    return candidates


@register_jitable(_nrt=False)
def cross(a: Any, b: Any) -> Any:
    """Return the cross product of complex scalars or arrays. For unit vectors it is their angle's sine."""
    return a.real * b.imag - a.imag * b.real


@register_jitable(_nrt=False)
def intersect_lines(origin_a: Any, direction_a: Any, origin_b: Any, direction_b: Any) -> tuple[Any, Any]:
    """Return (s, t) such that `origin_a + s * direction_a == origin_b + t * direction_b`.

    The arguments are complex scalars or arrays, and the directions must not be parallel. Compiled code can
    call this function too.
    """
    offset, determinant = origin_b - origin_a, cross(direction_a, direction_b)
    return cross(offset, direction_b) / determinant, cross(offset, direction_a) / determinant


def splice_corners(
    paths: PolylineArray, corners: np.ndarray, gaps: np.ndarray, apexes: np.ndarray
) -> PolylineArray:
    """Move the points at `corners` to `apexes`, and straighten `gaps` points on each side of them.

    The number of points does not change. Where two gaps overlap, the later corner takes precedence.
    """
    points, counts = paths.points.copy(), 2 * gaps + 1
    owners = np.repeat(np.arange(len(corners)), counts)
    steps = np.arange(counts.sum()) - (compute_offsets(counts)[:-1] + gaps)[owners]
    centres, gaps, apex_rows = corners[owners], gaps[owners], to_xy(apexes)[owners]
    side_starts = points[shift_indices(paths, centres, np.sign(steps) * gaps), :2]
    fractions = (np.abs(steps) / gaps)[:, None]
    points[shift_indices(paths, centres, steps), :2] = apex_rows + fractions * (side_starts - apex_rows)
    return paths._replace(points=points)


def recover_corners(
    paths: PolylineArray,
    confidence: np.ndarray,
    image: np.ndarray | None,
    blur: float | np.ndarray = 0,
    gamma: float = 1.0,
) -> tuple[PolylineArray, np.ndarray]:
    """Restore the corners of lines that follow step edges.

    Args:
        paths: Lines with points about a pixel apart.
        confidence: For each point, the confidence in [0, 1] that it lies on the edge.
        image: The image in linear light, which distinguishes sharp corners from rounded ones. Without it,
            only corners whose apex is close to the line are restored.
        blur: The sigma of the image's blur in pixels, for all lines or for each line.
        gamma: The exponent with which `image` was linearised.

    Returns:
        The lines, with the same number of points, and a boolean mask of the points that are corners.
    """
    exact_units = np.maximum(_FIT.unit_per_sigma * blur, np.ones(len(paths.closed)))
    units = np.rint(exact_units).astype(np.int64)
    line_indices = paths.get_line_indices()
    chord_lengths = _FIT.chord_length * units[line_indices]
    angles = compute_turning_angles(paths, chord_lengths) * _can_fit_chords(
        paths, line_indices, chord_lengths
    )
    candidates = suppress_non_maxima(paths, angles, np.flatnonzero(angles > MIN_TURNING_ANGLE), chord_lengths)

    points, lines = np.ascontiguousarray(paths.points), line_indices[candidates]
    available = _count_available_points(paths, lines, candidates, _FIT.min_gap * units[lines])
    gaps, apexes = np.zeros(len(candidates), np.int64), np.zeros(len(candidates), complex)
    _fit_corners(points, paths.offsets, confidence, angles, candidates, lines, units, available, gaps, apexes)
    candidates, lines, gaps, apexes = (array[gaps > 0] for array in (candidates, lines, gaps, apexes))

    apex_rows = to_xy(apexes)
    before, after = points[shift_indices(paths, candidates, np.stack([-gaps, gaps])), :2]
    if image is None:
        distances = np.hypot(*(apex_rows - points[candidates, :2]).T)
        cosines = np.vecdot(_normalise_rows(before - apex_rows), _normalise_rows(after - apex_rows))
        is_sharp = distances < MAX_UNCONFIRMED_APEX_DISTANCE * units[lines]
        is_sharp &= cosines > _CONFIRMATION.min_unconfirmed_cosine
    else:
        is_sharp = _is_wedge_filled(image, apex_rows, before, after, exact_units[lines, None], gamma)

    is_corner = np.zeros(len(points), bool)
    is_corner[candidates[is_sharp]] = True
    return splice_corners(paths, candidates[is_sharp], gaps[is_sharp], apexes[is_sharp]), is_corner


def _can_fit_chords(paths: PolylineArray, line_indices: np.ndarray, chord_lengths: np.ndarray) -> np.ndarray:
    """Return whether each point's line is four chords long, and has a chord on both sides of the point."""
    counts = np.diff(paths.offsets)[line_indices]
    positions = np.arange(len(line_indices)) - paths.offsets[line_indices]
    is_interior = (positions >= chord_lengths) & (positions + chord_lengths < counts)
    return (counts >= 4 * chord_lengths) & (paths.closed[line_indices] | is_interior)


def _count_available_points(
    paths: PolylineArray, lines: np.ndarray, candidates: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return (N, 2) counts of the points before and after each candidate that its sides may use.

    They extend to the end of an open line, or to within `margins` of the neighbouring candidate.
    """
    starts, counts = paths.offsets[lines], np.diff(paths.offsets)[lines]
    first, last = np.searchsorted(lines, lines), np.searchsorted(lines, lines, "right") - 1
    is_first, is_last = np.arange(len(candidates)) == first, np.arange(len(candidates)) == last
    previous = np.where(is_first, candidates[last] - counts, np.roll(candidates, 1))
    following = np.where(is_last, candidates[first] + counts, np.roll(candidates, -1))
    to_neighbours = np.column_stack([candidates - previous, following - candidates]) - margins[:, None]
    to_endpoints = np.column_stack([candidates - starts, starts + counts - 1 - candidates])
    faces_endpoint = np.column_stack([is_first, is_last]) & ~paths.closed[lines, None]
    return np.where(faces_endpoint, to_endpoints, to_neighbours)


@inlined
def _fit_side(
    points: np.ndarray, line_start: int, line_size: int, position: int, step: int, count: int
) -> tuple[complex, complex, float]:
    """Fit a line by total least squares to `count` points, `step` apart, from `position` on a polyline.

    Returns the centroid, the unit direction away from the first point, and the RMS residual.
    """
    x = y = xx = xy = yy = dx = dy = 0.0
    origin = line_start + position % line_size
    x0, y0 = points[origin, 0], points[origin, 1]
    for k in range(count):
        index = line_start + (position + k * step) % line_size
        dx, dy = points[index, 0] - x0, points[index, 1] - y0
        x, y, xx, xy, yy = x + dx, y + dy, xx + dx * dx, xy + dx * dy, yy + dy * dy
    weight = 1 / count
    x, y = x * weight, y * weight
    xx, xy, yy = xx * weight - x * x, xy * weight - x * y, yy * weight - y * y
    angle = 0.5 * np.arctan2(2 * xy, xx - yy)
    cosine, sine = np.cos(angle), np.sin(angle)
    sign = 1.0 if cosine * dx + sine * dy > 0 else -1.0
    residual = np.sqrt(abs(xx * sine * sine - 2 * xy * sine * cosine + yy * cosine * cosine))
    return complex(x0 + x, y0 + y), complex(sign * cosine, sign * sine), residual


@compiled
def _fit_corners(
    points: np.ndarray,
    offsets: np.ndarray,
    confidence: np.ndarray,
    angles: np.ndarray,
    candidates: np.ndarray,
    lines: np.ndarray,
    units: np.ndarray,
    available: np.ndarray,
    gaps: np.ndarray,
    apexes: np.ndarray,
) -> None:
    """Set `gaps` and `apexes` to the lowest-cost fit of each candidate. A gap stays 0 if none is valid."""
    for n in range(candidates.size):
        index, unit, start = candidates[n], units[lines[n]], offsets[lines[n]]
        size, position, best_cost = offsets[lines[n] + 1] - start, index - start, _FIT.max_cost
        for gap_units in range(_FIT.min_gap, _FIT.max_gap + 1):
            gap = gap_units * unit
            count_a = min(_FIT.max_side_length, (available[n, 0] - gap) // unit + 1)
            count_b = min(_FIT.max_side_length, (available[n, 1] - gap) // unit + 1)
            overlaps_neighbour = 2 * (gap - unit) > min(available[n, 0], available[n, 1])
            if min(count_a, count_b) < _FIT.min_side_length or overlaps_neighbour:
                break
            a, direction_a, residual_a = _fit_side(points, start, size, position - gap, -unit, count_a)
            b, direction_b, residual_b = _fit_side(points, start, size, position + gap, unit, count_b)
            sine = cross(direction_a, direction_b)
            cosine = direction_a.real * direction_b.real + direction_a.imag * direction_b.imag
            uncertainty = 2 - confidence[start + (position - gap) % size]
            uncertainty -= confidence[start + (position + gap) % size]
            cost = max(residual_a, residual_b) / unit + _FIT.gap_cost * gap_units
            cost += _FIT.uncertainty_cost * uncertainty
            is_arc = np.pi - np.arctan2(abs(sine), cosine) > _FIT.max_turn_ratio * angles[index]
            if (cost >= best_cost) | (abs(sine) <= _FIT.min_sine) | is_arc:
                continue
            along_a, along_b = intersect_lines(a, direction_a, b, direction_b)
            x, y = a.real + along_a * direction_a.real, a.imag + along_a * direction_a.imag
            is_near = np.hypot(x - points[index, 0], y - points[index, 1]) < gap + _FIT.apex_margin * unit
            is_beyond_sides = (2 * along_a < -count_a * unit) & (2 * along_b < -count_b * unit)
            if is_near & is_beyond_sides:
                best_cost, gaps[n], apexes[n] = cost, gap, complex(x, y)


def _is_wedge_filled(
    image: np.ndarray,
    apexes: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    units: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """Return whether the colour inside each wedge extends to its apex, as it does only at a sharp corner.

    `before` and `after` are the first points of the two sides. All points are rows of x and y.
    """
    direction_a, direction_b = _normalise_rows(before - apexes), _normalise_rows(after - apexes)
    bisectors = _normalise_rows(direction_a + direction_b)
    steps = 2 / np.maximum(np.hypot(*(direction_a - direction_b).T), _EPSILON)[:, None]

    def sample_colours(points: np.ndarray) -> np.ndarray:
        return sample_profiles(image, points, bisectors, 0)[:, 0]

    # The coverage at the apex of a blurred corner is its angle over a full turn. The pixels of a sharp
    # image are too coarse for that, so there the probe lies a little inside the wedge.
    is_blurred = units > _CONFIRMATION.min_blurred_unit
    probe_depths = _CONFIRMATION.probe_depth * steps
    inside_depths = probe_depths + _CONFIRMATION.inside_depth * steps.clip(0, _CONFIRMATION.max_step)
    probe, inside, outside = (
        sample_colours(apexes + depths * units * bisectors)
        for depths in (probe_depths * ~is_blurred, inside_depths, -_CONFIRMATION.outside_distance)
    )

    def compute_coverage(colours: np.ndarray) -> np.ndarray:
        return np.vecdot(colours - outside, inside - outside) / (((inside - outside) ** 2).sum(1) + _EPSILON)

    # The coverage at the probe's depth under each side measures how much that side's blur removes.
    side_threshold = _CONFIRMATION.side_coverage_ratio
    for side_start, direction in ((before, direction_a), (after, direction_b)):
        normals = _normalise_rows(bisectors - np.vecdot(bisectors, direction)[:, None] * direction)
        under_side = sample_colours(side_start + _CONFIRMATION.probe_depth * normals)
        side_threshold = side_threshold * compute_coverage(under_side)
    wedge_angles = np.arccos(np.vecdot(direction_a, direction_b).clip(-1, 1))
    apex_threshold = _CONFIRMATION.apex_coverage_ratio * wedge_angles / (2 * np.pi)
    sharp_threshold = np.clip(side_threshold, apex_threshold, _CONFIRMATION.min_coverage)
    is_filled = compute_coverage(probe) > np.where(is_blurred[:, 0], apex_threshold, sharp_threshold)
    squared_contrast = ((inside ** (1 / gamma) - outside ** (1 / gamma)) ** 2).sum(1)
    return is_filled & (squared_contrast > _CONFIRMATION.min_squared_contrast)


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.hypot(*vectors.T), _EPSILON)[:, None]
