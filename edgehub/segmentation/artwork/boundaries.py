"""Subpixel refinement of the boundaries between the flat colours of artwork.

`refine_boundaries` moves each point to the position that the anti-aliased pixels imply. The other functions
then recognise circles, recover corners, smooth the noise and subdivide curves. Single points and directions
are complex numbers, x + yi. A line's *noise* is the standard deviation of its points, in pixels.
"""

import math
from typing import NamedTuple

import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.contours import Boundaries
from edgehub.geometry.corners import cross, intersect_lines, to_complex, to_xy
from edgehub.geometry.fitting.circles import fit_circles
from edgehub.geometry.fitting.runs import EPSILON, compiled_helper, concatenate_ranges, dot, normalise_vector
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.smoothing import smooth_polylines
from edgehub.imaging.filters import compute_quantile


class CoverageParameters(NamedTuple):
    """Thresholds for locating boundaries. Coverage is the fraction of a pixel that has the other colour."""

    base_tolerance: float = 0.04  # coverage; smaller differences are insignificant
    tolerance_per_noise: float = 3
    max_plateau: float = 0.45  # coverage that remains away from the boundary, in a row that grazes a shape
    max_offset: float = 1.2  # pixels
    min_antialiased_fraction: float = 0.02  # of the points; with fewer mixed pixels the image is aliased
    staircase_noise: float = 0.2  # pixels RMS, of a boundary without anti-aliasing
    min_step_ratio: float = 0.45  # of a step's original length; the ends of a shorter one are merged


class CurveParameters(NamedTuple):
    """Thresholds for estimating noise, recognising circles and smoothing."""

    noise_chord_length: int = 4  # points
    max_noise_turn: float = 0.35  # radians between chords; sharper turns are shape, not noise
    max_circle_residual: float = 0.05  # pixels RMS, without noise
    circle_residual_per_noise: float = 1.4
    max_relative_residual: float = 0.05  # RMS, of the radius; a square has 0.1
    max_peak_residual: float = 3.2  # times the limit on the RMS residual
    min_smoothed_noise: float = 0.03  # pixels; cleaner lines are not smoothed
    sigma_per_noise: float = 16
    max_sigma: float = 3  # points
    displacement_per_noise: float = 2  # across the line; more would round off small features
    tolerance: float = 0.22  # pixels, without noise


class ArtworkCornerParameters(NamedTuple):
    """Thresholds for corner recovery. The gap is the number of points that a corner replaces."""

    min_candidate_tangent: float = 0.4  # the tangent of the turning angle between chords
    min_point_count: int = 8  # of a line that can have corners; a gap could consume a shorter one
    max_side_length: int = 141  # points
    max_side_residual: float = 0.07  # pixels from a straight side to its fitted line, without noise
    residual_per_noise: float = 2.5
    min_end_cosine: float = 0.85  # between a side and its last two steps; less means that it turns a corner
    min_sine: float = 0.15  # the intersection of more nearly parallel sides is ill-conditioned
    min_side_distance: float = 0.05  # pixels from the apex to a side's first point
    max_side_distance: float = 1.15  # pixels; the same, with no gap
    side_distance_per_gap: float = 0.8  # pixels per point
    min_turn: float = 0.4  # radians, between long sides
    short_side_turn: float = 1.1  # radians times pixels; a short side must turn by this over its length more
    curvature_weight: float = 0.6  # of the turn that the sides' own curvature explains, which is discounted
    max_gap_residual: float = 0.33  # pixels from a replaced point to the nearer side
    max_apex_distance: float = 1.4  # pixels from the apex to the measured boundary
    gap_cost: float = 0.04  # per point
    short_side_cost: float = 0.3  # per side, over its length in pixels plus one
    turn_reward: float = 0.5  # per radian


_COVERAGE = CoverageParameters()
_CURVE = CurveParameters()
_CORNER = ArtworkCornerParameters()

_SAMPLE_DEPTHS = np.arange(3)[:, None]  # the pixels that are read on each side of a boundary
_AVERAGING_BIAS = 1 / 16  # pixels squared; times the curvature, the inward bias of averaging over a pixel
_MAX_GAP = 10  # points
_SIDE_CACHE_SIZE = 16  # a power of two above _MAX_GAP


def _compute_steps(paths: PolylineArray) -> np.ndarray:
    points = to_complex(paths.points)
    return np.asarray(points[paths.get_successor_indices()] - points)


def _repeat_points(paths: PolylineArray, copies: np.ndarray) -> tuple[PolylineArray, np.ndarray]:
    """Return the lines with each point repeated `copies` times, and the index of each point's last copy."""
    offsets = compute_offsets(copies)
    repeated = PolylineArray(np.repeat(paths.points, copies, 0), offsets[paths.offsets], paths.closed)
    return repeated, offsets[1:] - 1


# Subpixel localisation


def refine_boundaries(
    boundaries: Boundaries,
    labels: np.ndarray,
    pixels: np.ndarray,
    colours: np.ndarray,
    linear_levels: np.ndarray,
    noise: float,
) -> tuple[PolylineArray, np.ndarray]:
    """Move each boundary point to its subpixel position by the partial area effect.

    Along a row or a column, the coverages of a colour sum to the length that it occupies.

    Args:
        boundaries: The boundaries of `labels`, with a point between each two unlike pixels.
        labels: (H, W) the palette index of each pixel.
        pixels: (H, W, C) uint8.
        colours: (N, C) the palette in linear light.
        linear_levels: The lookup table from the values of `pixels` to linear light.
        noise: The standard deviation of the pixel values.

    Returns:
        The refined lines, and the expected noise of each.
    """
    paths, (height, width) = boundaries.paths, labels.shape
    lines = paths.get_line_indices()
    movable = np.flatnonzero(~boundaries.on_image_border[lines] & (paths.get_column("junction") == 0))
    x, y = paths.points[movable, 0], paths.points[movable, 1]
    columns, rows = x.astype(np.int64), y.astype(np.int64)
    is_vertical, first_pixels = x != columns, rows * width + columns
    strides, room_before = np.where(is_vertical, 1, width), np.where(is_vertical, columns, rows)
    room_after = np.where(is_vertical, width - 2, height - 2) - room_before
    samples = np.stack(  # flat pixel indices: (side, depth, point)
        [
            first_pixels - np.minimum(_SAMPLE_DEPTHS, room_before) * strides,
            first_pixels + (1 + np.minimum(_SAMPLE_DEPTHS, room_after)) * strides,
        ]
    )
    sample_labels, channels = labels.ravel().take(samples), pixels.reshape(height * width, -1)

    def compute_coverage(
        indices: np.ndarray, base_labels: np.ndarray, other_labels: np.ndarray
    ) -> np.ndarray:
        """Project each pixel on the line from its base colour (0) to the other colour (1)."""
        projection, squared_distance = 0.0, 1e-6
        for channel, palette in zip(channels.T, colours.T.astype(np.float32), strict=True):
            base = palette.take(base_labels)
            difference = palette.take(other_labels) - base
            projection = projection + (linear_levels.take(channel[indices]) - base) * difference
            squared_distance = squared_distance + difference * difference
        return np.asarray(projection / squared_distance)

    left_labels, right_labels = boundaries.side_labels.T
    line_noise = noise / np.sqrt(((colours[left_labels] - colours[right_labels]) ** 2).mean(1)).clip(1)
    tolerance = _COVERAGE.base_tolerance + _COVERAGE.tolerance_per_noise * line_noise[lines[movable]]
    side_labels = sample_labels[:, :1]
    near, middle, far = compute_coverage(samples, side_labels, side_labels[::-1]).transpose(1, 0, 2)
    is_thin = sample_labels[:, 1] != sample_labels[:, 0]
    is_thick = ~is_thin & (sample_labels[:, 2] == sample_labels[:, 0])
    # A row that only grazes a shape, as at a corner, levels off before it reaches the pure colour.
    has_plateau = (
        is_thick & (np.minimum(abs(middle - far), abs(middle - near)) < tolerance) & (middle > tolerance)
    )
    plateau = np.where(has_plateau, middle.clip(0, _COVERAGE.max_plateau), 0)
    intrusion = np.where(is_thick, near + middle - 2 * plateau, near)

    # A region one pixel wide shares its deficit between its two boundaries: less of it falls on the side
    # where the region extends into the next pixel.
    side, thin = np.nonzero(is_thin)
    behind = compute_coverage(
        samples[side, 1, thin], sample_labels[side, 1, thin], sample_labels[side, 0, thin]
    )
    behind, ahead = behind.clip(0) + 0.01, near[1 - side, thin].clip(0) + 0.01
    intrusion[side, thin] *= behind / (ahead + behind)
    offsets = (intrusion[1] - intrusion[0]) / (1 - plateau.sum(0)).clip(0.5)

    displacements = np.zeros((len(lines), 2))
    displacements[movable, 1 - is_vertical] = offsets.clip(-_COVERAGE.max_offset, _COVERAGE.max_offset)
    _set_junction_displacements(boundaries, displacements)
    points = paths.points.copy()
    points[:, :2] += displacements

    mixed_count = np.count_nonzero(abs(near).max(0) > tolerance)
    is_aliased = mixed_count < _COVERAGE.min_antialiased_fraction * len(movable)
    staircase_noise = _COVERAGE.staircase_noise * has_staircase(paths) if is_aliased else 0
    line_noise = np.hypot(2 * line_noise, staircase_noise) * ~boundaries.on_image_border
    return _merge_close_points(paths, points), line_noise


def has_staircase(paths: PolylineArray) -> np.ndarray:
    """Return whether each line has two consecutive diagonal steps. Blocks, as in QR codes, have none."""
    steps = _compute_steps(paths)
    is_diagonal = steps.real * steps.imag != 0
    return np.logical_or.reduceat(
        is_diagonal & is_diagonal[paths.get_successor_indices()], paths.offsets[:-1]
    )


def _set_junction_displacements(boundaries: Boundaries, displacements: np.ndarray) -> None:
    """Move each junction along each axis by the mean of the adjacent points that move along that axis."""
    paths = boundaries.paths
    is_open = ~paths.closed & ~boundaries.on_image_border
    ends = np.column_stack([paths.offsets[:-1], paths.offsets[1:] - 1])[is_open]
    junctions = np.unique(boundaries.junctions[is_open].ravel(), return_inverse=True)[1]
    adjacent, directions = (
        displacements[np.add(ends, (1, -1)).ravel()],
        boundaries.directions[is_open].ravel(),
    )
    for axis in range(2):
        counts = np.bincount(junctions, directions % 2 != axis).clip(1)
        displacements[ends.ravel(), axis] = (np.bincount(junctions, adjacent[:, axis]) / counts)[junctions]


def _merge_close_points(original: PolylineArray, points: np.ndarray) -> PolylineArray:
    """Merge the two refined points where a row and a column cross the boundary at about one position."""
    old_steps, new_steps = _compute_steps(original), _compute_steps(original._replace(points=points))
    counts, successors = np.diff(original.offsets), original.get_successor_indices()
    is_short = (new_steps * old_steps.conj()).real < _COVERAGE.min_step_ratio * (
        old_steps * old_steps.conj()
    ).real
    is_short &= np.repeat(counts > 6, counts)  # a shorter line would collapse
    is_short[successors[is_short]] = False
    first = np.flatnonzero(is_short)
    second, is_junction = successors[first], original.get_column("junction") > 0
    is_interior = ~(is_junction[first] | is_junction[second])
    points[first[is_interior], :2] = (points[first[is_interior], :2] + points[second[is_interior], :2]) / 2
    is_retained = np.ones(len(points), bool)
    is_retained[np.where(is_junction[second], first, second)] = False
    offsets = compute_offsets(np.add.reduceat(is_retained, original.offsets[:-1]))
    return PolylineArray(points.compress(is_retained, 0), offsets, original.closed)


# Noise, circles and smoothing


def estimate_point_noise(paths: PolylineArray) -> float:
    """Estimate the noise of all lines from the fourth differences of their slanted, low-curvature runs."""
    points, span = to_complex(paths.points), _CURVE.noise_chord_length
    chords = points[span:] - points[:-span]
    turns = np.angle(chords[span:] * chords[:-span].conj())
    before, centre, after = turns[: -2 * span], turns[span:-span], turns[2 * span :]
    limit = _CURVE.max_noise_turn
    is_usable = (abs(before) < limit) & (abs(centre) < limit) & (abs(after) < limit) & (abs(centre) > 1e-4)
    if is_usable.sum() < 10 * span:
        return 0.0
    # Points are about 0.9 pixels apart. A fourth difference has 70 times their variance, and its median
    # magnitude is 0.67 standard deviations.
    return compute_quantile(abs(before - 2 * centre + after)[is_usable], 0.5) * 0.9 * span / (0.67 * 70**0.5)


def snap_to_circles(
    paths: PolylineArray, noise: np.ndarray, line_mask: np.ndarray
) -> tuple[PolylineArray, np.ndarray]:
    """Replace, in place, each selected loop that is a circle to within its noise by that circle.

    Returns the lines and a boolean mask of the circles.
    """
    starts, counts, lines = paths.offsets[:-1], np.diff(paths.offsets), paths.get_line_indices()
    points = to_complex(paths.points)
    centres, _ = fit_circles(points, paths.offsets, regularisation=1e-9)
    radial = points - centres[lines]
    distances = abs(radial)
    radii = paths.compute_means(distances)
    residuals = abs(distances - radii[lines])
    max_residuals = np.minimum(
        _CURVE.max_circle_residual + _CURVE.circle_residual_per_noise * noise,
        _CURVE.max_relative_residual * radii + 0.03,
    )
    # The eight points around a block of 2 x 2 pixels are concyclic too, but they lie on the half-pixel grid.
    is_off_grid = np.maximum.reduceat(abs(2 * points.real - (2 * points.real).round()), starts) > 0.02
    is_circle = (
        paths.closed
        & line_mask
        & (paths.compute_means(residuals**2) < max_residuals**2)
        & (np.maximum.reduceat(residuals, starts) < _CURVE.max_peak_residual * max_residuals)
        & (is_off_grid | (counts > 8))
    )

    indices = np.flatnonzero(is_circle[lines])
    owners = lines[indices]
    orientations = np.sign(paths.compute_means(cross(radial, radial[paths.get_successor_indices()])))
    rotations = np.exp(2j * np.pi * (indices - starts[owners]) * (orientations / counts)[owners])
    directions = np.sign(radial[starts])[owners] * rotations
    radii += _AVERAGING_BIAS / radii.clip(1)
    paths.points[indices, :2] = to_xy(centres[owners] + radii[owners] * directions)
    return paths, is_circle


def smooth_boundaries(paths: PolylineArray, noise: np.ndarray) -> PolylineArray:
    """Smooth each line between its corners in proportion to its noise, and set its tolerance, in place."""
    counts, is_noisy = np.diff(paths.offsets), noise > _CURVE.min_smoothed_noise
    if is_noisy.any():
        noisy, point_mask = paths.select(is_noisy), np.repeat(is_noisy, counts)
        sigmas = (_CURVE.sigma_per_noise * noise[is_noisy]).clip(0, _CURVE.max_sigma)
        smoothed = smooth_polylines(noisy, sigmas, noisy.get_column("corner") > 0)
        displacements = to_complex(smoothed.points) - to_complex(noisy.points)
        across = abs((displacements * np.sign(_compute_steps(smoothed)).conj()).imag)
        limits = _CURVE.displacement_per_noise * np.repeat(noise, counts)[point_mask]
        paths.points[point_mask, :2] += to_xy(displacements / np.maximum(across / limits, 1))
    paths.get_column("tolerance")[:] = np.repeat(_CURVE.tolerance + noise, counts)
    return paths


def subdivide_boundaries(paths: PolylineArray, line_mask: np.ndarray) -> PolylineArray:
    """Insert a point in each step of the selected lines, on the arc of its two ends' mean curvature."""
    points = to_complex(paths.points)
    successors = paths._replace(closed=np.ones_like(paths.closed)).get_successor_indices()
    predecessors = np.empty_like(successors)
    predecessors[successors] = np.arange(len(successors))
    steps = points[successors] - points
    turns = np.angle(steps * steps[predecessors].conj()) * (paths.get_column("corner") == 0)
    curvatures = 2 * turns / (abs(steps) + abs(steps[predecessors]) + 1e-9)
    curvatures = (curvatures + curvatures[successors]) / 2
    midpoints = points + steps * (0.5 - 0.5j * np.tan((curvatures * abs(steps) / 4).clip(-0.5, 0.5)))

    is_split = line_mask[paths.get_line_indices()]
    is_split[paths.offsets[1:][~paths.closed] - 1] = False
    subdivided, last_copies = _repeat_points(paths, 1 + is_split)
    inserted = last_copies[is_split]
    subdivided.points[inserted, :2] = to_xy(midpoints[is_split])
    subdivided.get_column("corner")[inserted] = subdivided.get_column("junction")[inserted] = 0
    return subdivided


# Corner recovery


def insert_corners(
    paths: PolylineArray, noise: np.ndarray, rounding: float, line_mask: np.ndarray
) -> PolylineArray:
    """Replace the points of each rounded corner by the intersection of its two straight sides.

    Unlike `edgehub.geometry.corners.recover_corners`, this accepts sides of only three points and gaps of
    none, as small text needs. It can, because the points are accurate to a few hundredths of a pixel.

    Args:
        paths: The refined boundaries.
        noise: The noise of each line.
        rounding: The distance in pixels by which blur may have cut a corner.
        line_mask: The lines to process.
    """
    counts, lines = np.diff(paths.offsets), paths.get_line_indices()
    # Each line is padded cyclically, so that no index has to wrap.
    paddings = np.minimum(counts // 3 + 1, _CORNER.max_side_length) + _MAX_GAP
    padded_positions, owners, padded_starts = concatenate_ranges(-paddings, counts + 2 * paddings)
    padded = to_complex(paths.points)[paths.offsets[owners] + padded_positions % counts[owners]]
    positions = np.arange(len(lines)) - paths.offsets[lines]
    padded_indices = positions + (padded_starts + paddings)[lines]

    is_turning = _is_turning(padded, 3, 6)[padded_indices - 3] | _is_turning(padded, 2, 3)[padded_indices - 2]
    candidates = np.flatnonzero(is_turning & (line_mask & (counts >= _CORNER.min_point_count))[lines])
    sizes, positions = counts[lines[candidates]], positions[candidates]
    available = np.where(paths.closed[lines[candidates]], sizes // 3 + 1, (positions, sizes - 2 - positions))
    fits, fitted_apexes = np.full((len(candidates), 2), -1.0), np.zeros(len(candidates), complex)
    side_cache = np.empty((_SIDE_CACHE_SIZE, 3), complex)
    _fit_corners(
        padded,
        padded_indices[candidates],
        available,
        noise[lines[candidates]],
        rounding,
        side_cache,
        fits,
        fitted_apexes,
    )

    gaps, costs, apexes = np.full(len(lines), -1), np.zeros(len(lines)), np.zeros(len(lines), complex)
    gaps[candidates], costs[candidates], apexes[candidates] = fits[:, 0], fits[:, 1], fitted_apexes
    has_corner, is_retained = _suppress_overlapping_corners(gaps, costs, paths.get_successor_indices())
    result, last_copies = _repeat_points(paths, is_retained.astype(np.int64) + has_corner)
    corners = last_copies[has_corner]
    result.points[corners, :2] = to_xy(apexes[has_corner])
    result.get_column("corner")[corners], result.get_column("junction")[corners] = 1, 0
    return result


def _is_turning(points: np.ndarray, chord_length: int, separation: int) -> np.ndarray:
    """Return whether the chord from each point differs in direction from the one `separation` later."""
    chords = points[chord_length:] - points[:-chord_length]
    rotations = chords[separation:] * chords[:-separation].conj()
    return np.asarray(abs(rotations.imag) > _CORNER.min_candidate_tangent * rotations.real)


def _suppress_overlapping_corners(
    gaps: np.ndarray, costs: np.ndarray, successors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the cheapest of the corners whose gaps overlap.

    Returns boolean masks of the points that a corner follows, and of the points that no corner replaces.
    """
    corners = covered = np.flatnonzero(gaps >= 0)
    is_suppressed, is_retained, coverings = np.zeros(len(gaps), bool), np.ones(len(gaps), bool), []
    for step in range(gaps.max()):
        is_longer = gaps[corners] > step
        corners, covered = corners[is_longer], successors[covered[is_longer]]
        coverings.append((corners, covered))
        is_conflict = (gaps[covered] >= 0) & ~is_suppressed[covered] & ~is_suppressed[corners]
        is_suppressed[np.where(costs[covered] < costs[corners], corners, covered)[is_conflict]] = True
    for corners, covered in coverings:
        is_retained[covered[~is_suppressed[corners]]] = False
    return (gaps >= 0) & ~is_suppressed, is_retained


@compiled_helper
def _fit_longest_side(
    points: np.ndarray, start: int, step: int, available: int, noise: float
) -> tuple[complex, complex, float, float]:
    """Fit a line to the longest straight run of points from `start`, in the direction `step`.

    Returns the projection of the first point on it, its unit direction, and the run's length and curvature.
    The length is 0 if no run is straight.
    """
    origin = direction = 0j
    length = curvature = 0.0
    count = 2  # steps
    while count <= available and count <= _CORNER.max_side_length:
        centroid = axis = 0j
        for k in range(count + 1):
            point = points[start + k * step]
            centroid, axis = centroid + point, axis + (2 * k - count) * point
        centroid, axis = centroid * (1 / (count + 1)), normalise_vector(axis)
        # Project the residuals on a zero-mean parabola, whose coefficient is sag / norm.
        sag, norm, is_straight = 0.0, 0.0, True
        for k in range(count + 1):
            residual = cross(axis, points[start + k * step] - centroid)
            parabola = k / count * (k / count - 1) + (count - 1) / (6 * count)
            is_straight &= abs(residual) <= _CORNER.max_side_residual + _CORNER.residual_per_noise * noise
            sag, norm = sag + residual * parabola, norm + parabola * parabola
        is_straight &= abs(sag) <= 6 * _CORNER.max_side_residual * norm + 2 * noise * norm**0.5
        end = points[start + count * step]
        end_direction = normalise_vector(end - points[start + (count - 2) * step])
        if not (is_straight & (dot(end_direction, axis) > _CORNER.min_end_cosine)):
            break
        origin, direction = centroid + axis * dot(points[start] - centroid, axis), axis
        length = dot(end - points[start], axis) + EPSILON
        curvature, count = 2 * sag / (norm * length * length), count * 3 // 2
    return origin, direction, length, curvature


@compiled_with(dot, intersect_lines)
def _fit_corners(
    points: np.ndarray,
    candidates: np.ndarray,
    available: np.ndarray,
    noises: np.ndarray,
    rounding: float,
    side_cache: np.ndarray,
    fits: np.ndarray,
    apexes: np.ndarray,
) -> None:
    """Find the cheapest corner that follows each candidate.

    `available` is (2, N): the steps that the sides before and after may use. A row of `fits` receives the
    gap and the cost, and stays -1 if there is no corner.
    """
    last_cached = 0
    max_apex_distance = _CORNER.max_apex_distance + 3 * rounding
    for i in range(len(candidates)):
        start, noise = candidates[i], noises[i]
        max_residual = _CORNER.max_gap_residual + rounding + noise
        # np.int64 keeps numba from compiling the helper once for each literal step.
        a, direction_a, length_a, curvature_a = _fit_longest_side(
            points, start, np.int64(-1), available[0, i], noise
        )
        for gap in range(4 + int(8 * rounding + 0.5)):
            stop = start + gap + 1
            if (length_a == 0) | (available[1, i] - gap < 2):
                break
            side = side_cache[stop & (_SIDE_CACHE_SIZE - 1)]
            if stop > last_cached:  # consecutive candidates share their second sides
                last_cached = stop
                side[0], side[1], length, curvature = _fit_longest_side(
                    points, stop, np.int64(1), available[1, i] - gap, noise
                )
                side[2] = complex(length, curvature)
            b, direction_b, length_b, curvature_b = side[0], side[1], side[2].real, side[2].imag
            sine = cross(direction_a, direction_b)
            if abs(sine) < _CORNER.min_sine:
                continue
            along_a, along_b = intersect_lines(a, direction_a, b, direction_b)
            distance_a, distance_b = -along_a, -along_b  # the sides point away from the apex
            max_distance = _CORNER.max_side_distance + _CORNER.side_distance_per_gap * gap + noise
            is_ahead = (distance_a > _CORNER.min_side_distance) & (distance_b > _CORNER.min_side_distance)
            if not (is_ahead & (distance_a < max_distance) & (distance_b < max_distance)):
                continue

            smooth_turn = curvature_a * (length_a + distance_a + distance_b)
            smooth_turn -= curvature_b * (length_b + distance_a + distance_b)
            smooth_turn *= _CORNER.curvature_weight * sine / abs(sine)
            turn = math.atan2(abs(sine), -dot(direction_a, direction_b)) - smooth_turn * (smooth_turn > 0)
            shorter = length_a if length_a < length_b else length_b
            is_sharp = turn > _CORNER.min_turn + (_CORNER.short_side_turn + 4 * noise) / (shorter + 0.5)
            apex = a + along_a * direction_a
            is_near = (distance_a < max_apex_distance) | (distance_b < max_apex_distance)
            for k in range(start + 1, stop):
                offset = points[k] - apex
                is_on_a = abs(cross(direction_a, offset)) < max_residual
                is_sharp &= is_on_a | (abs(cross(direction_b, offset)) < max_residual)
                is_near |= dot(offset, offset) < max_apex_distance * max_apex_distance
            cost = (
                _CORNER.gap_cost * gap
                + _CORNER.short_side_cost / (length_a + 1)
                + _CORNER.short_side_cost / (length_b + 1)
                - _CORNER.turn_reward * turn
            )
            if is_sharp & is_near & ((fits[i, 0] < 0) | (cost < fits[i, 1])):
                fits[i, 0], fits[i, 1], apexes[i] = gap, cost, apex
