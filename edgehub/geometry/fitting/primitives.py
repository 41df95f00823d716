"""Partitions a closed outline into the fewest straight lines and circular arcs, for measuring.

`fit_segments` reproduces an outline within its tolerance, with continuous tangents. Here each primitive is
instead a least-squares fit of its own, and a side remains one line despite noise or a slight bow.

1. Dynamic programming minimises the squared residuals plus a penalty for each primitive.
2. Adjacent primitives are merged while one primitive fits both.
3. A fillet becomes tangent to its two lines.
4. The ends move to where adjacent primitives intersect or are tangent.

Points are complex numbers, in pixels and about one pixel apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely

from edgehub.geometry.fitting.circles import fit_circles

_SIMPLIFICATION_TOLERANCE = 0.05  # pixels; only the simplified outline's vertices can be breakpoints
_MAX_BREAKPOINT_SPAN = 200  # bounds the search; a longer primitive results from merging
_LINE_PENALTY = 15  # squared tolerances
_ARC_PENALTY = 22
_MAX_RESIDUAL = 5  # tolerances, at any one point; the RMS residual is at most 1
_MAX_RELATIVE_RESIDUAL = 0.002  # of a primitive's length, which allows for lens distortion and perspective
_MAX_ROUNDNESS_ERROR = 0.035  # RMS, as a fraction of the radius: an ellipse with an aspect ratio of 1.1
_MIN_CIRCLE_FRACTION = 0.75  # of the outline; a sole arc of this length is a circle with a small defect
_MIN_LENGTH = 6.0  # pixels; a shorter primitive cannot be distinguished from a blurred corner
_END_MARGIN = 2  # points at each end that are excluded from a fit, because blur displaces them
_MAX_TANGENT_ANGLE = np.radians(15)  # Primitives that meet at a smaller angle have no stable intersection.
_MAX_FLAT_SWEEP = np.radians(30)  # A flatter arc becomes a line if that fits.
_MAX_FILLET_SWEEP = np.radians(150)  # Lines that are more nearly parallel do not locate an arc.
_ITERATIONS = 4


class Primitive(NamedTuple):
    """A line or a circle, and the part of the outline that it fits.

    Attributes:
        indices: The consecutive indices of its points in the outline.
        origin: A point on the line, or the circle's centre.
        direction: The line's unit vector. For a circle, 1 if the angle increases along it, and otherwise -1.
        radius: 0 for a line.
        start: The first end, on the line or the circle.
        end: The last end. It equals `start` for a full circle.
    """

    indices: np.ndarray
    origin: complex
    direction: complex
    radius: float = 0.0
    start: complex = 0j
    end: complex = 0j

    @property
    def inner_indices(self) -> np.ndarray:
        return _trim_ends(self.indices)

    def compute_residuals(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distances of `points`, positive in the direction of 1j times the tangent."""
        if self.radius:
            return self.direction.real * (self.radius - abs(points - self.origin))
        return ((points - self.origin) / self.direction).imag

    def compute_tangents(self, points: np.ndarray | complex) -> np.ndarray:
        """Return the unit tangent at the projection of each point."""
        if self.radius:
            return 1j * self.direction * np.sign(points - self.origin)
        return np.full(np.shape(points), self.direction)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        return points - 1j * self.compute_tangents(points) * self.compute_residuals(points)

    def compute_sweep(self) -> float:
        """Return an arc's unsigned angle in radians."""
        angle = self.direction.real * np.angle((self.end - self.origin) / (self.start - self.origin))
        return 2 * np.pi if self.start == self.end else float(angle % (2 * np.pi))


def fit_primitives(
    points: np.ndarray,
    is_corner: np.ndarray,
    tolerance: float,
    estimate_offset: Callable[[Primitive], float] = lambda primitive: 0.0,
) -> list[Primitive]:
    """Return the lines and arcs of a closed outline in order, or one full circle.

    Args:
        points: Complex, (N,).
        is_corner: Boolean, (N,): the points at which the outline is known to turn sharply.
        tolerance: The RMS residual that noise can explain.
        estimate_offset: Returns the signed distance from a primitive to the true edge.
    """
    if len(points) < _MIN_LENGTH:
        return []
    primitives = [
        _shift_primitive(primitive, estimate_offset(primitive))
        for primitive in _select_primitives(points, is_corner, tolerance)
    ]
    if (
        len(primitives) == 1
        and primitives[0].radius
        and len(primitives[0].indices) > _MIN_CIRCLE_FRACTION * len(points)
    ):
        point = primitives[0].origin + primitives[0].radius
        return [primitives[0]._replace(start=point, end=point)]
    primitives = _connect_primitives(points, primitives)
    triples = zip(primitives[-1:] + primitives[:-1], primitives, primitives[1:] + primitives[:1], strict=True)
    return _connect_primitives(points, [_constrain_fillet(points, *triple, tolerance) for triple in triples])


def _select_primitives(points: np.ndarray, is_corner: np.ndarray, tolerance: float) -> list[Primitive]:
    """Return the outline's circle if it is round, and otherwise its partition, without ends."""
    circle = _fit_primitive(points, np.arange(len(points)), is_arc=True)
    is_smooth = is_corner.sum() < 3
    if is_smooth and _compute_relative_error(circle, points, tolerance) <= 1:
        return [circle]
    primitives = _partition_outline(points, is_corner, tolerance, int(is_corner.argmax()))
    if not is_corner.any():  # The first breakpoint was arbitrary, and may have divided a short primitive.
        longest = max((primitive.indices for primitive in primitives), key=len)
        primitives = _partition_outline(points, is_corner, tolerance, longest[len(longest) // 2])
    primitives = _merge_primitives(points, primitives, tolerance)
    # A circle that is out of round divides into several arcs, unlike a polygon or a circle with a flat.
    arc_counts = [len(primitive.indices) for primitive in primitives if primitive.radius]
    is_round = circle.compute_residuals(points).std() < _MAX_ROUNDNESS_ERROR * circle.radius
    if is_smooth and is_round and len(arc_counts) > 1 and 2 * sum(arc_counts) > len(points):
        return [circle]
    return [
        primitive
        for primitive in _refine_breakpoints(points, primitives)
        if abs(np.diff(points[primitive.indices])).sum() >= _MIN_LENGTH
    ]


def _trim_ends(indices: np.ndarray) -> np.ndarray:
    margin = min(_END_MARGIN, len(indices) // 6)
    return indices[margin : len(indices) - margin]


def _fit_primitive(points: np.ndarray, indices: np.ndarray, is_arc: bool) -> Primitive:
    """Minimise the squared orthogonal distances. Collinear points give a line even if `is_arc`."""
    samples = points[_trim_ends(indices)]
    if is_arc and len(samples) > 3:
        (centre,), (radius,) = fit_circles(samples, np.array([0, len(samples)]), regularisation=1e-12)
        for _ in range(_ITERATIONS):  # Gauss-Newton removes the algebraic fit's bias on short arcs.
            normals = np.sign(samples - centre)
            jacobian = np.column_stack([normals.real, normals.imag, np.ones(len(samples))])
            x, y, radius_step = np.linalg.lstsq(jacobian, abs(samples - centre) - radius)[0]
            centre, radius = centre + complex(x, y), radius + radius_step
        radials = samples - centre
        if radius > 0 and (sign := np.sign((radials[1:] * radials[:-1].conj()).imag.sum())):
            return Primitive(indices, centre, complex(sign), radius)
    centroid = samples.mean()
    direction = np.exp(0.5j * np.angle(((samples - centroid) ** 2).sum()))
    is_reversed = ((samples[-1] - samples[0]) / direction).real < 0
    return Primitive(indices, centroid, -direction if is_reversed else direction)


def _shift_primitive(primitive: Primitive, offset: float) -> Primitive:
    if primitive.radius:
        return primitive._replace(radius=primitive.radius - primitive.direction.real * offset)
    return primitive._replace(origin=primitive.origin + 1j * primitive.direction * offset)


def _compute_relative_error(primitive: Primitive, points: np.ndarray, tolerance: float) -> float:
    """Return the larger of the RMS and the peak residual, each as a fraction of its limit."""
    residuals = primitive.compute_residuals(points[primitive.inner_indices])
    max_bow = _MAX_RELATIVE_RESIDUAL * len(primitive.indices)
    rms_error = np.sqrt(np.mean(residuals**2)) / max(tolerance, max_bow / 2)
    return float(max(rms_error, abs(residuals).max() / max(_MAX_RESIDUAL * tolerance, max_bow)))


def _partition_outline(
    points: np.ndarray, is_corner: np.ndarray, tolerance: float, first: int
) -> list[Primitive]:
    """Return the partition of minimum cost that starts at the index `first`."""
    indices = (first + np.arange(len(points) + 1)) % len(points)
    path = points[indices]
    # The z coordinate carries each point's position through the simplification.
    line = shapely.linestrings(path.real[:-1], path.imag[:-1], np.arange(len(points)))
    simplified = shapely.simplify(line, _SIMPLIFICATION_TOLERANCE, preserve_topology=False)
    vertices = shapely.get_coordinates(simplified, include_z=True)[:, 2].astype(int)
    breakpoints = np.unique([*vertices, *np.flatnonzero(is_corner[indices]), len(points)])

    penalties = np.array([[_LINE_PENALTY], [_ARC_PENALTY]]) * tolerance**2
    costs, choices = np.zeros(len(breakpoints)), [(0, 0)]
    for last in range(1, len(breakpoints)):
        firsts = np.arange(max(last - _MAX_BREAKPOINT_SPAN, 0), last)
        backward = path[breakpoints[firsts[0]] : breakpoints[last] + 1][::-1]
        errors = _compute_prefix_errors(backward - backward[0], breakpoints[last] - breakpoints[firsts] + 1)
        totals = costs[firsts] + errors + penalties
        kind, best = np.unravel_index(totals.argmin(), totals.shape)
        costs[last] = totals[kind, best]
        choices.append((int(firsts[best]), int(kind)))

    primitives, last = [], len(breakpoints) - 1
    while last:
        first, is_arc = choices[last]
        span = indices[breakpoints[first] : breakpoints[last] + 1]
        primitives.append(_fit_simplest_primitive(points, span, bool(is_arc), tolerance))
        last = first
    return primitives[::-1]


def _compute_prefix_errors(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return (2, C): the summed squared residuals of a line and a circle over the first `counts` points."""
    norms = points.real**2 + points.imag**2
    mean, square, norm, cubic, quartic = (
        np.cumsum(term)[counts - 1] / counts for term in (points, points**2, norms, norms * points, norms**2)
    )
    trace, anisotropy = norm - abs(mean) ** 2, square - mean**2
    # Kåsa's fit is a linear regression of the squared norm on the point.
    covariance = cubic - norm * mean
    centre = (trace * covariance - anisotropy * covariance.conj()) / (trace**2 - abs(anisotropy) ** 2 + 1e-9)
    algebraic_error = quartic - norm**2 - 2 * (centre * covariance.conj()).real
    squared_radius = trace + abs(centre - mean) ** 2
    errors = [(trace - abs(anisotropy)) / 2, algebraic_error / (4 * squared_radius + 1e-9)]
    return counts * np.maximum(errors, 0)


def _fit_simplest_primitive(
    points: np.ndarray, indices: np.ndarray, may_be_arc: bool, tolerance: float
) -> Primitive:
    line = _fit_primitive(points, indices, is_arc=False)
    if not may_be_arc:
        return line
    arc = _fit_primitive(points, indices, is_arc=True)
    is_flat = len(indices) < _MAX_FLAT_SWEEP * arc.radius
    return line if is_flat and _compute_relative_error(line, points, tolerance) <= 1 else arc


def _merge_primitives(points: np.ndarray, primitives: list[Primitive], tolerance: float) -> list[Primitive]:
    """Repeatedly replace the adjacent pair that one primitive fits best. Two lines never become an arc."""

    def fit_pair(index: int) -> tuple[float, Primitive]:
        pair = primitives[index - 1], primitives[index]
        longer = max(pair, key=lambda primitive: len(primitive.indices))
        indices = np.append(pair[0].indices, pair[1].indices[1:])
        union = _fit_simplest_primitive(points, indices, bool(longer.radius), tolerance)
        return _compute_relative_error(union, points, tolerance), union

    candidates = [fit_pair(index) for index in range(len(primitives))]
    while len(primitives) > 1:
        index = min(range(len(candidates)), key=lambda index: candidates[index][0])
        if candidates[index][0] > 1:
            break
        primitives[index - 1] = candidates[index][1]
        del primitives[index], candidates[index]
        for neighbour in (index - 1) % len(primitives), index % len(primitives):
            candidates[neighbour] = fit_pair(neighbour)
    return primitives


def _refine_breakpoints(points: np.ndarray, primitives: list[Primitive]) -> list[Primitive]:
    """Alternately assign the points near each breakpoint to the nearer primitive, and refit both."""
    for index in list(range(len(primitives))) * 2 if len(primitives) > 1 else ():
        before, after = primitives[index - 1], primitives[index]
        indices = np.append(before.indices, after.indices[1:])
        gains = np.cumsum(
            before.compute_residuals(points[indices]) ** 2 - after.compute_residuals(points[indices]) ** 2
        )
        low, high = len(before.indices) // 2, len(indices) - len(after.indices) // 2
        split = low + int(gains[low:high].argmin())
        primitives[index - 1] = _fit_primitive(points, indices[: split + 1], bool(before.radius))
        primitives[index] = _fit_primitive(points, indices[split:], bool(after.radius))
    return primitives


def _constrain_fillet(
    points: np.ndarray, before: Primitive, arc: Primitive, after: Primitive, tolerance: float
) -> Primitive:
    """If `arc` is a fillet between two lines, make it tangent to both, which determines its radius better."""
    if before.radius or after.radius or not arc.radius:
        return arc
    sweep = np.angle(after.direction / before.direction) * arc.direction.real
    if not _MAX_FLAT_SWEEP < sweep < _MAX_FILLET_SWEEP:
        return arc
    vertex = _find_joint(before, after, np.asarray(arc.start))
    bisector = np.sign(after.direction - before.direction) / np.cos(sweep / 2)
    samples, radius = arc.project_points(points[arc.inner_indices]), arc.radius
    for _ in range(_ITERATIONS):  # Gauss-Newton, with the centre at vertex + radius * bisector
        radials = samples - vertex - radius * bisector
        slopes = 1 + (np.sign(radials).conj() * bisector).real
        radius += slopes @ (abs(radials) - radius) / (slopes @ slopes)
    fillet = arc._replace(origin=complex(vertex + radius * bisector), radius=float(radius))
    return fillet if radius > 0 and _compute_relative_error(fillet, points, tolerance) <= 1 else arc


def _connect_primitives(points: np.ndarray, primitives: list[Primitive]) -> list[Primitive]:
    """Set each primitive's ends: at the joint with its neighbour, or else at its outermost points."""
    for index, after in enumerate(primitives):
        before = primitives[index - 1]
        end, start = points[before.indices[-1]], points[after.indices[0]]
        if len(primitives) > 1 and abs(end - start) < 2 * _MIN_LENGTH:
            joint = _find_joint(before, after, (end + start) / 2)
            max_shift = min(len(before.indices), len(after.indices)) / 3 + abs(end - start)
            if abs(joint - (end + start) / 2) < max_shift:
                end = start = joint
        primitives[index - 1] = before._replace(end=complex(before.project_points(end)))
        primitives[index] = primitives[index]._replace(start=complex(after.project_points(start)))
    return primitives


def _find_joint(before: Primitive, after: Primitive, point: np.ndarray) -> np.ndarray:
    """Return the intersection near `point`, by Newton's method, or the point where a line touches an arc."""
    for _ in range(_ITERATIONS):
        first, second = before.compute_tangents(point), after.compute_tangents(point)
        sine = (second / first).imag
        if abs(sine) < np.sin(_MAX_TANGENT_ANGLE) and before.radius + after.radius:
            line, arc = sorted((before, after), key=lambda primitive: primitive.radius)
            return point if line.radius else line.project_points(np.asarray(arc.origin))
        if not sine:
            break
        point = (
            point + (after.compute_residuals(point) * first - before.compute_residuals(point) * second) / sine
        )
    return point
