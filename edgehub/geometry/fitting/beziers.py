"""Curve fitting: covers each curved span greedily with tangent-continuous cubic Bézier curves.

A handle is the vector from an endpoint to its adjacent control point. A knot is where two curves meet.
"""

import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.fitting.lines import Spans
from edgehub.geometry.fitting.runs import (
    EPSILON,
    Runs,
    compiled_helper,
    dot,
    is_near_segment,
    normalise_vector,
)

_MAX_ITERATIONS = 6
_DAMPING = 2e-5  # per point; one handle can grow as the other shortens, with little change of shape
_MAX_EXCESS_RESIDUAL = 4.0  # tolerances after two iterations; a worse fit is abandoned
_MIN_HANDLE_RATIO = 0.04  # of the curve's length; a shorter handle causes a kink
_MAX_HANDLE_RATIO = 0.8  # A longer handle causes a loop.
_MAX_KNOT_SHIFT = 0.5  # tolerances by which smoothing may move a knot
_INITIAL_EDGE_COUNT = 24


def fit_beziers(
    runs: Runs, spans: Spans, span_indices: np.ndarray, tangents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the spans `span_indices`. Return the (N, 4) control points of the curves, and each curve's span."""
    edge_lengths = abs(np.diff(runs.points, prepend=0))
    capacity = (spans.last - spans.first)[span_indices].sum()
    curves, curve_spans = np.empty((capacity, 4), complex), np.empty(capacity, np.int64)
    scratch = np.empty(len(edge_lengths)), np.empty((4, 5)), np.empty(5)
    columns = spans.first, spans.last, spans.endpoints, spans.is_loop, tangents
    count = _fit_splines(runs.points, edge_lengths, span_indices, *columns, scratch, curves, curve_spans)
    return curves[:count], curve_spans[:count]


@compiled_helper
def _clip(value: float, low: float, high: float) -> float:
    return high if value > high else value if value > low else low


@compiled_helper
def _combine_vectors(u: complex, a: float, v: complex, b: float, w: complex, c: float) -> complex:
    """Return a u + b v + c w, without the complex multiplications that numba would generate."""
    return complex(a * u.real + b * v.real + c * w.real, a * u.imag + b * v.imag + c * w.imag)


@compiled_helper
def _evaluate_curve(
    start: complex, start_handle: complex, end_handle: complex, end: complex, t: float
) -> tuple[complex, complex]:
    """Return the position and the derivative at the parameter `t`."""
    s, chord = 1 - t, end - start
    offset = _combine_vectors(
        start_handle, 3 * t * s * s, end_handle, 3 * t * t * s, chord, t * t * (3 - 2 * t)
    )
    derivative = _combine_vectors(
        start_handle, 3 * s * (s - 2 * t), end_handle, 3 * t * (2 * s - t), chord, 6 * s * t
    )
    return start + offset, derivative


@compiled_helper
def _estimate_knot(points: np.ndarray, index: int, radius: int) -> tuple[complex, complex]:
    """Return the position and unit tangent at `index`, by a quadratic Savitzky-Golay filter of `radius`."""
    shift = tangent = 0j
    weight_sum = 0.0
    for k in range(-radius, radius + 1):
        weight, offset = 3 * radius * (radius + 1) - 1 - 5 * k * k, points[index + k] - points[index]
        shift, tangent, weight_sum = shift + weight * offset, tangent + k * offset, weight_sum + weight
    distance = _clip(dot(shift, shift) ** 0.5 / weight_sum, 0.0, _MAX_KNOT_SHIFT)
    return points[index] + distance * normalise_vector(shift), normalise_vector(tangent)


@compiled_helper
def _solve_equations(equations: np.ndarray) -> None:
    """Apply Gauss-Jordan elimination to a 4x5 augmented matrix, leaving the solution in its last column."""
    for i in range(4):
        inverse_pivot = 1 / equations[i, i]
        for j in range(i, 5):
            equations[i, j] *= inverse_pivot
        for row in range(4):
            factor = equations[row, i] * (row != i)
            for j in range(i, 5):
                equations[row, j] -= factor * equations[i, j]


@compiled_helper
def _is_within_tolerance(
    points: np.ndarray,
    parameters: np.ndarray,
    first: int,
    last: int,
    start: complex,
    start_handle: complex,
    end_handle: complex,
    end: complex,
) -> bool:
    """Return whether the curve is near each point, and near each edge at two samples between points."""
    for i in range(first, last):
        for third in range(3):
            t = parameters[i] + third / 3 * (parameters[i + 1] - parameters[i])
            position, _ = _evaluate_curve(start, start_handle, end_handle, end, t)
            if not is_near_segment(position, points[i], points[i + (third > 0)]):
                return False
    return True


@compiled_helper
def _fit_curve(
    points: np.ndarray,
    edge_lengths: np.ndarray,
    first: int,
    last: int,
    start: complex,
    start_tangent: complex,
    end: complex,
    end_tangent: complex,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[bool, complex, complex]:
    """Return whether one curve fits the points from `first` to `last`, and its two handles.

    Gauss-Newton minimises the distances along the curve's normals, starting from a chord-length
    parameterisation. A tangent of 0 is unconstrained.
    """
    parameters, equations, row = scratch
    parameters[first] = length = 0.0
    for i in range(first + 1, last + 1):
        parameters[i] = length = length + edge_lengths[i]
    for i in range(first + 1, last + 1):
        parameters[i] /= length
    inset = 1 + (last - first) // 6
    u = normalise_vector(points[first + inset] - start) if start_tangent == 0 else start_tangent
    v = normalise_vector(points[last - inset] - end) if end_tangent == 0 else -end_tangent
    start_handle, end_handle = u * (length / 3), v * (length / 3)
    for iteration in range(_MAX_ITERATIONS):
        u, v, max_residual = normalise_vector(start_handle), normalise_vector(end_handle), 0.0
        # The unknowns are each handle's update along itself and, if its direction is free, across itself.
        u_normal, v_normal = 1j * u * (start_tangent == 0), 1j * v * (end_tangent == 0)
        for j in range(4):
            for k in range(5):
                equations[j, k] = _DAMPING * (last - first) * (j == k)
        for i in range(first + 1, last):
            position, derivative = _evaluate_curve(start, start_handle, end_handle, end, parameters[i])
            step = dot(points[i] - position, derivative) / (dot(derivative, derivative) + EPSILON)
            parameters[i] = t = _clip(parameters[i] + step, 0.0, 1.0)
            position, derivative = _evaluate_curve(start, start_handle, end_handle, end, t)
            normal = normalise_vector(complex(-derivative.imag, derivative.real))
            start_weight, end_weight = 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t)
            row[0], row[1] = start_weight * dot(u, normal), start_weight * dot(u_normal, normal)
            row[2], row[3] = end_weight * dot(v, normal), end_weight * dot(v_normal, normal)
            row[4] = residual = dot(points[i] - position, normal)
            max_residual = abs(residual) if abs(residual) > max_residual else max_residual
            for j in range(4):
                for k in range(5):
                    equations[j, k] += row[j] * row[k]
        if (
            iteration
            and max_residual <= 1
            and _is_within_tolerance(points, parameters, first, last, start, start_handle, end_handle, end)
        ):
            return True, start_handle, end_handle
        if iteration > 1 and max_residual > 1 + _MAX_EXCESS_RESIDUAL / (iteration - 1) ** 2:
            break
        _solve_equations(equations)
        low, high = _MIN_HANDLE_RATIO * length, _MAX_HANDLE_RATIO * length
        start_handle = (
            u * _clip(dot(start_handle, u) + equations[0, 4], low, high) + u_normal * equations[1, 4]
        )
        end_handle = v * _clip(dot(end_handle, v) + equations[2, 4], low, high) + v_normal * equations[3, 4]
    # A single edge must always fit. Handles this short keep the curve near its chord in any direction.
    short = _clip(length / 3, 0.0, 1 - _MAX_KNOT_SHIFT)
    return last == first + 1, normalise_vector(start_handle) * short, normalise_vector(end_handle) * short


@compiled_with(dot)
def _fit_splines(
    points: np.ndarray,
    edge_lengths: np.ndarray,
    span_indices: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    endpoints: np.ndarray,
    is_loop: np.ndarray,
    tangents: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    curves: np.ndarray,
    curve_spans: np.ndarray,
) -> int:
    """Fill `curves` and `curve_spans`, and return the number of curves."""
    count = 0
    for index in range(len(span_indices)):
        span = span_indices[index]
        first, last, edge_count = firsts[span], lasts[span], _INITIAL_EDGE_COUNT
        start, start_tangent, final_tangent = endpoints[span, 0], tangents[span, 0], tangents[span, 1]
        while first < last:
            # Find the longest curve that fits by exponential search, followed by bisection.
            starts_loop = is_loop[span] and first == firsts[span]
            accepted, rejected, next_tangent = first, last + 1 - starts_loop, 0j
            trial = first + edge_count if first + 2 * edge_count < last else rejected - 1
            while trial > accepted:
                end, end_tangent = endpoints[span, 1], final_tangent
                if trial < last:
                    radius = 1 + (trial - first) // 10
                    radius = radius if radius < last - trial else last - trial
                    end, end_tangent = _estimate_knot(points, trial, radius)
                fits, start_handle, end_handle = _fit_curve(
                    points, edge_lengths, first, trial, start, start_tangent, end, end_tangent, scratch
                )
                if fits:
                    accepted, next_tangent = trial, end_tangent
                    curves[count, 0], curves[count, 1] = start, start + start_handle
                    curves[count, 2], curves[count, 3] = end + end_handle, end
                else:
                    rejected = trial
                if rejected > last:
                    trial = 2 * accepted - first if 2 * accepted - first < last else last
                elif 12 * (rejected - accepted) > accepted - first:
                    trial = (accepted + rejected) // 2
                else:
                    trial = accepted
            if starts_loop:  # A loop must end with the tangent that it starts with.
                final_tangent = normalise_vector(curves[count, 1] - start)
            first, edge_count = accepted, accepted - first + 2
            start, start_tangent = curves[count, 3], next_tangent
            curve_spans[count] = span
            count += 1
    return count
