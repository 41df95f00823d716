"""Splits lines at their corners into runs, which are fitted independently; and helpers for all stages."""

from typing import NamedTuple

import numpy as np
from numba import njit

from edgehub.geometry.polylines import PolylineArray, compute_offsets

compiled_helper = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""Compiles a function that only compiled code calls. Omitting the wrappers halves the compilation time."""

EPSILON = 1e-18
"""Keeps a division by a squared length of 0 finite."""

# A line with so few points and such long edges was constructed as a polygon, not traced.
_MAX_SPARSE_POINTS = 16
_MIN_SPARSE_EDGE_LENGTH = 25  # tolerances


class Runs(NamedTuple):
    """R parts of lines, each without interior corners.

    Attributes:
        points: Complex, in tolerances, relative to each run's first point. A loop is stored for two laps,
            starting half a lap early.
        offsets: (R + 1,): the index of each run's first point, followed by the number of points.
        is_loop: Whether the run is a closed line without corners.
        is_reversed: Whether the run is stored against the direction of its line.
        endpoints: Complex, (R, 2): the first and last points, in the line's coordinates.
        tolerances: Each run's tolerance, in the line's unit.
        line_indices: The line that each run belongs to.
    """

    points: np.ndarray
    offsets: np.ndarray
    is_loop: np.ndarray
    is_reversed: np.ndarray
    endpoints: np.ndarray
    tolerances: np.ndarray
    line_indices: np.ndarray


@compiled_helper
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@compiled_helper
def normalise_vector(vector: complex) -> complex:
    return vector * (1 / (dot(vector, vector) + EPSILON) ** 0.5)


@compiled_helper
def is_near_segment(point: complex, start: complex, end: complex) -> bool:
    """Return whether `point` is within the tolerance of the straight segment from `start` to `end`."""
    chord = end - start
    t = dot(point - start, chord) / (dot(chord, chord) + EPSILON)
    residual = point - (start if t < 0 else end if t > 1 else start + t * chord)
    return dot(residual, residual) <= 1


def concatenate_ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Concatenate `range(first, first + count)` for each pair of elements.

    Returns:
        The values, the index of each value's range, and the position at which each range starts.
    """
    offsets, range_indices = compute_offsets(counts), np.repeat(np.arange(len(counts)), counts)
    return np.arange(offsets[-1]) + (firsts - offsets[:-1])[range_indices], range_indices, offsets[:-1]


def split_into_runs(paths: PolylineArray) -> Runs:
    """Split lines at their marked corners and at polygon vertices."""
    tolerances = np.minimum.reduceat(paths.get_column("tolerance"), paths.offsets[:-1])
    points, is_corner, offsets = _remove_repeated_points(paths)
    counts = np.diff(offsets)
    point_lines = np.repeat(np.arange(len(counts)), counts)
    closed = paths.closed & (counts > 1)

    is_split = is_corner | _find_polygon_vertices(points, offsets, point_lines, tolerances)
    is_split[offsets[:-1][~closed]] = is_split[offsets[1:][~closed] - 1] = True
    is_loop = ~np.logical_or.reduceat(is_split, offsets[:-1])
    is_split[offsets[:-1][is_loop]] = True

    # A run goes from one split to the next. On a closed line, the last run wraps around to the first split.
    splits = np.flatnonzero(is_split)
    lines = point_lines[splits]
    is_last = np.append(lines[1:] != lines[:-1], True)
    stops = np.roll(splits, -1)
    stops[is_last] = splits[np.roll(is_last, 1)] + counts
    starts_run = ~is_last | (closed | (counts == 1))[lines]
    lines, edge_counts = lines[starts_run], (stops - splits)[starts_run]
    line_starts, line_counts, is_loop = offsets[lines], counts[lines], is_loop[lines]
    firsts = splits[starts_run] - line_starts - is_loop * (edge_counts // 2)
    edge_counts *= 1 + is_loop

    def get_points(index: np.ndarray | int) -> np.ndarray:
        return points[line_starts + (firsts + index) % line_counts]

    # Choose a canonical direction from the run's geometry, so that reversing a line does not change its fit.
    third = (edge_counts + 2) // 3
    forward_keys, backward_keys = (
        np.stack([abs(get_points(inner) - get_points(end)), *map(get_points, (end, inner, adjacent))])
        for end, adjacent, inner in ((0, 1, third), (edge_counts, edge_counts - 1, edge_counts - third))
    )
    first_difference = (forward_keys != backward_keys).argmax(0), np.arange(len(lines))
    is_reversed = (forward_keys[first_difference] > backward_keys[first_difference]) & ~is_loop
    endpoints = np.stack([get_points(edge_counts * is_reversed), get_points(edge_counts * ~is_reversed)], 1)

    indices, runs, _ = concatenate_ranges(
        np.where(is_reversed, -firsts - edge_counts, firsts), edge_counts + 1
    )
    run_points = points[
        line_starts[runs] + np.where(is_reversed[runs], -indices, indices) % line_counts[runs]
    ]
    run_points = (run_points - endpoints[runs, 0]) * (1 / tolerances[lines])[runs]
    run_offsets = compute_offsets(edge_counts + 1)
    return Runs(run_points, run_offsets, is_loop, is_reversed, endpoints, tolerances[lines], lines)


def _remove_repeated_points(paths: PolylineArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points that differ from their predecessors, their corner flags, and the new offsets."""
    points = paths.get_column("x") + 1j * paths.get_column("y")
    firsts, lasts = paths.offsets[:-1], paths.offsets[1:] - 1
    is_distinct = points != np.roll(points, 1)
    is_distinct[firsts] = True
    is_corner = np.logical_or.reduceat(paths.get_column("corner") != 0, np.flatnonzero(is_distinct))
    offsets = compute_offsets(np.add.reduceat(is_distinct, firsts))
    repeats_first = paths.closed & (points[firsts] == points[lasts]) & (np.diff(offsets) > 1)
    duplicates = offsets[1:][repeats_first] - 1
    is_corner[offsets[:-1][repeats_first]] |= is_corner[duplicates]
    return (
        np.delete(points[is_distinct], duplicates),
        np.delete(is_corner, duplicates),
        offsets - compute_offsets(repeats_first),
    )


def _find_polygon_vertices(
    points: np.ndarray, offsets: np.ndarray, line_indices: np.ndarray, tolerances: np.ndarray
) -> np.ndarray:
    """Return a boolean mask of the points that are polygon vertices, as opposed to samples of a curve.

    A point is a vertex if a smooth curve through it would deviate from the adjacent edges by more than the
    tolerance. On a sparse line, it is a vertex if omitting it would cause such a deviation.
    """
    incoming = points - np.roll(points, 1)
    incoming[offsets[:-1]] = points[offsets[:-1]] - points[offsets[1:] - 1]
    outgoing = np.roll(incoming, -1)
    outgoing[offsets[1:] - 1] = incoming[offsets[:-1]]
    lengths = np.maximum(abs(incoming), abs(outgoing)) / tolerances[line_indices]
    is_sparse = (np.diff(offsets) <= _MAX_SPARSE_POINTS)[line_indices] & (lengths > _MIN_SPARSE_EDGE_LENGTH)
    return lengths * abs(np.angle(outgoing * incoming.conj())) > np.where(is_sparse, 2, 8)
