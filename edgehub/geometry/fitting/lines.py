"""Line fitting: partitions each run into straight spans and the curved spans between them."""

from typing import Any, NamedTuple

import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.fitting.runs import Runs, compiled_helper, dot, is_near_segment, normalise_vector

# Any curve stays within the tolerance of its tangent for some length. Half that length further on, a circle
# deviates by 5 tolerances and an inflection by about 10. A run that deviates faster was really straight.
_MIN_ABRUPT_DEVIATION = 12.0
_MIN_STRAIGHT_EDGES = 4  # A shorter span cannot be distinguished from a curve.


class Spans(NamedTuple):
    """The S straight and curved spans of all runs, in order.

    Attributes:
        first: The index in `Runs.points` of each span's first point.
        last: The index of its last point.
        is_straight: Boolean, (S,).
        run_indices: The run that each span belongs to.
        endpoints: Complex, (S, 2): the fitted ends, within the tolerance of the first and last points.
        neighbours: (S, 2): the previous and the next span; -1 at a corner, or if `is_loop`.
        is_loop: Whether the span is an entire curved loop.
    """

    first: np.ndarray
    last: np.ndarray
    is_straight: np.ndarray
    run_indices: np.ndarray
    endpoints: np.ndarray
    neighbours: np.ndarray
    is_loop: np.ndarray


def find_spans(runs: Runs) -> Spans:
    """Partition each run into straight and curved spans."""
    records, endpoints = np.empty((len(runs.points), 4), np.int64), np.empty((len(runs.points), 2), complex)
    count = _partition_runs(runs.points, runs.offsets, runs.is_loop, records, endpoints)
    first, last, is_straight, run_indices = records[:count].T.copy()
    neighbours = np.arange(count)[:, None] + (-1, 1)
    first_spans = np.flatnonzero(np.diff(run_indices, prepend=-1))
    last_spans = np.append(first_spans[1:], count) - 1
    wraps = runs.is_loop & (first_spans < last_spans)
    neighbours[first_spans, 0] = np.where(wraps, last_spans, -1)
    neighbours[last_spans, 1] = np.where(wraps, first_spans, -1)
    is_loop = (runs.is_loop & ~wraps)[run_indices]
    return Spans(first, last, is_straight > 0, run_indices, endpoints[:count].copy(), neighbours, is_loop)


@compiled_helper
def _fits_segment(points: np.ndarray, first: int, last: int, start: complex, end: complex) -> bool:
    while first <= last and is_near_segment(points[first], start, end):
        first += 1
    return first > last


@compiled_helper
def _extend_along_axis(
    points: np.ndarray, index: int, limit: int, centre: complex, direction: complex, max_distance: float
) -> int:
    """Return the last index, from `index` towards `limit`, up to which the run stays near an axis."""
    step = 1 if limit > index else -1
    while index != limit:
        is_advancing = step * dot(points[index + step] - points[index], direction) > 0
        if not is_advancing or abs(dot(points[index + step] - centre, 1j * direction)) > max_distance:
            break
        index += step
    return index


@compiled_helper
def _locate_end(
    points: np.ndarray, index: int, middle: int, limit: int, centre: complex, direction: complex
) -> tuple[int, int]:
    """Return where the run leaves an axis that fits up to `index`, and the evidence that it was straight.

    The evidence is 1 if the run leaves abruptly, -1 if it leaves gradually, and 0 if it ends too soon.
    """
    probe, step = 2 * index - middle, 1 if index > middle else -1
    is_truncated = step * (probe - limit) > 0
    probe = limit if is_truncated else probe
    is_abrupt = _extend_along_axis(points, index, probe, centre, direction, _MIN_ABRUPT_DEVIATION) != probe
    # A curve deviates quadratically, so it reaches a quarter of the tolerance halfway from its start.
    inner = index
    while (
        4 * abs(index - inner) < abs(index - middle)
        and abs(dot(points[inner] - centre, 1j * direction)) > 0.25
    ):
        inner -= step
    return (index if index == limit else 2 * inner - index), (1 if is_abrupt else 0 if is_truncated else -1)


@compiled_helper
def _grow_span(points: np.ndarray, seed: int, low: int, high: int) -> tuple[int, int, complex, complex]:
    """Grow a straight span from `seed`. Return its first and last index, and its centre and direction."""
    first, last = seed, seed + 1
    while last < high:
        trial = last + 1 + (last - first) // 2
        trial = trial if trial < high else high
        if not _fits_segment(points, first, trial, points[first], points[trial]):
            break
        last = trial
    centre = direction = 0j
    for _ in range(3):  # Alternately fit an axis to the central two thirds, and extend the span along it.
        margin, middle = (last - first) // 6, (first + last) // 2
        centre = direction = 0j
        for i in range(first + margin, last - margin + 1):
            centre += points[i]
            direction += (2 * i - first - last) * points[i]
        centre, direction = centre * (1 / (last - first - 2 * margin + 1)), normalise_vector(direction)
        if last - first < _MIN_STRAIGHT_EDGES - 1:
            break
        first = _extend_along_axis(points, middle, low, centre, direction, 1.0)
        last = _extend_along_axis(points, middle, high, centre, direction, 1.0)
    return first, last, centre, direction


@compiled_helper
def _append_span(
    records: np.ndarray,
    endpoints: np.ndarray,
    count: int,
    record: tuple[int, ...],
    start: complex,
    end: complex,
) -> int:
    records[count, 0], records[count, 1], records[count, 2], records[count, 3] = record
    endpoints[count, 0], endpoints[count, 1] = start, end
    return count + 1


@compiled_with(dot)
def _partition_runs(
    points: np.ndarray, offsets: np.ndarray, is_loop: np.ndarray, records: np.ndarray, endpoints: np.ndarray
) -> int:
    """Fill `records` with (first, last, is_straight, run) and `endpoints`, and return the number of spans."""
    count: Any = np.int64(0)  # With a literal 0, numba would compile `_append_span` twice.
    for run in range(len(is_loop)):
        low, high = offsets[run], offsets[run + 1] - 1
        period = (high - low) // 2 if is_loop[run] else 0
        cursor = seed = low + period // 2
        stop = cursor + period if period else high
        cursor_point, stop_point, first_span = points[cursor], points[stop], count
        if not period and _fits_segment(points, low, high, cursor_point, stop_point):
            count = _append_span(records, endpoints, count, (low, high, 1, run), cursor_point, stop_point)
            continue
        while seed < stop:
            first, last, centre, direction = _grow_span(points, seed, low, high)
            seed = last if last > seed else seed + 1
            if last - first < _MIN_STRAIGHT_EDGES:
                continue
            middle = (first + last) // 2
            first, start_evidence = _locate_end(points, first, middle, low, centre, direction)
            last, end_evidence = _locate_end(points, last, middle, high, centre, direction)
            if count > first_span:  # Leave at least two edges for the curve between two straight spans.
                first = first if first > cursor + 1 else cursor + 2
                last = stop - 2 if period and last > stop - 2 else last
            if (
                start_evidence + end_evidence < 1
                or last - first < 2
                or (period and last - first > period - 2)
            ):
                continue
            start = (
                points[low] if first == low else centre + direction * dot(points[first] - centre, direction)
            )
            end = points[high] if last == high else centre + direction * dot(points[last] - centre, direction)
            if not _fits_segment(points, first, last, start, end):
                continue
            if period and count == first_span:  # A loop starts with its first straight span.
                shift = period if first > low + period else 0
                first, last, seed = first - shift, last - shift, seed - shift
                stop, stop_point = first + period, start
            elif first > cursor:
                count = _append_span(records, endpoints, count, (cursor, first, 0, run), cursor_point, start)
            count = _append_span(records, endpoints, count, (first, last, 1, run), start, end)
            cursor, cursor_point = last, end
        if cursor < stop:
            count = _append_span(records, endpoints, count, (cursor, stop, 0, run), cursor_point, stop_point)
    return count
