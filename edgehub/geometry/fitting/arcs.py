"""Arc fitting: finds the curved spans that are circular, by constrained geometric least squares."""

from typing import NamedTuple

import numpy as np

from edgehub.geometry.fitting.circles import fit_circles
from edgehub.geometry.fitting.lines import Spans
from edgehub.geometry.fitting.runs import Runs, concatenate_ranges

_MIN_SAGITTA = 3  # tolerances; noise alone can give a straight side a sagitta of 2
_MAX_INITIAL_RESIDUAL = 8  # tolerances, from the algebraic circle
_ITERATIONS = 4
_REGULARISATION = 1e-7  # keeps the system solvable for a span with too few points
_NUMERICAL_TOLERANCE = 1e-4  # tolerances


class Arcs(NamedTuple):
    """A arcs that replace curved spans.

    Attributes:
        span_indices: The span that each arc replaces.
        centres: Complex, (A,).
        sweeps: Signed angles in radians.
        endpoints: Complex, (A, 2). Next to a straight span, this is the point of tangency, which may differ
            from the span's endpoint.
    """

    span_indices: np.ndarray
    centres: np.ndarray
    sweeps: np.ndarray
    endpoints: np.ndarray


def fit_arcs(runs: Runs, spans: Spans, tangents: np.ndarray) -> Arcs:
    """Return the arcs that fit entire curved spans.

    `tangents`, (S, 2), contains the required direction at each span's start and end, or 0 if it is free.
    """
    with np.errstate(all="ignore"):  # A span that is not circular may overflow, and is then rejected.
        indices, centres, radii, signs = _fit_initial_circles(runs.points, spans)
        is_circle = spans.is_loop[indices]
        inward = 1j * signs[:, None] * tangents[indices]
        centres, radii = _refine_circles(
            runs.points, spans, indices, centres, radii, tangents[indices], inward
        )

        span_endpoints = spans.endpoints[indices]
        outward = np.where(inward == 0, np.sign(span_endpoints - centres[:, None]), -inward)
        endpoints = centres[:, None] + radii[:, None] * outward
        # An endpoint may move only along an adjacent straight span.
        shifts = endpoints - span_endpoints
        endpoint_errors = np.where(inward == 0, abs(shifts), abs(_dot(shifts, inward))).max(1)
        sweeps = _compute_sweeps(runs.points, spans, indices, centres, endpoints)
        arcs = Arcs(indices, centres, sweeps, endpoints)
        angles = signs * sweeps
        is_curved = (radii * (1 - np.cos(angles / 2)) > _MIN_SAGITTA) | (inward != 0).all(1)
        is_valid = np.where(
            is_circle,
            np.isclose(angles, 2 * np.pi),
            (endpoint_errors < _NUMERICAL_TOLERANCE) & (angles < 2 * np.pi),
        )
        is_valid &= is_curved & (angles > 0) & (radii > 0)
        is_valid &= _is_within_tolerance(runs.points, spans, arcs, radii)
    arcs.sweeps[is_circle] = 2 * np.pi * signs[is_circle]
    return Arcs(*(column[is_valid] for column in arcs))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.real * b.real + a.imag * b.imag


def _fit_initial_circles(points: np.ndarray, spans: Spans) -> tuple[np.ndarray, ...]:
    """Return the index, centre, radius and turning sign of each curved span that is roughly circular."""
    indices = np.flatnonzero(~spans.is_straight)
    rows, arc_indices, starts = concatenate_ranges(
        spans.first[indices], (spans.last - spans.first + 1)[indices]
    )
    span_points = points[rows]
    centres, radii = fit_circles(span_points, np.append(starts, len(rows)))
    radials = span_points - centres[arc_indices]
    residuals = abs(np.sqrt(_dot(radials, radials)) - radii[arc_indices])
    is_near = np.maximum.reduceat(residuals, starts) < _MAX_INITIAL_RESIDUAL
    cross_products = (np.roll(radials, 1).conj() * radials).imag
    cross_products[starts] = 0
    signs = np.sign(np.add.reduceat(cross_products, starts))
    return indices[is_near], centres[is_near], radii[is_near], signs[is_near]


def _refine_circles(
    points: np.ndarray,
    spans: Spans,
    indices: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    tangents: np.ndarray,
    inward: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the geometric distances by Gauss-Newton, and return the centres and radii.

    At each end, the circle is constrained to be tangent to a straight span, or to pass through a corner.
    """
    is_circle = spans.is_loop[indices]
    counts = (spans.last - spans.first + 1)[indices] - is_circle
    rows, arc_indices, starts = concatenate_ranges(spans.first[indices], counts)
    span_points, endpoints = points[rows], spans.endpoints[indices]
    t = (rows - spans.first[indices][arc_indices]) / counts[arc_indices]
    end_tangents = np.where(
        t < 1 / 3, tangents[arc_indices, 0], np.where(t > 2 / 3, -tangents[arc_indices, 1], 0)
    )
    # The unknowns are the updates of x, y and the radius, and a Lagrange multiplier for each end.
    matrix, rhs = np.zeros((len(indices), 5, 5)), np.zeros((len(indices), 5))
    for _ in range(_ITERATIONS):
        to_centre = centres[arc_indices] - span_points
        distances = np.sqrt(_dot(to_centre, to_centre))
        # A point beyond the point of tangency belongs to the straight span, so it is excluded.
        on_arc = _dot(to_centre, end_tangents) <= 0
        jacobian = (on_arc * to_centre.real / distances, on_arc * to_centre.imag / distances, -1.0 * on_arc)
        for i, column in enumerate(jacobian):
            rhs[:, i] = np.add.reduceat(column * (radii[arc_indices] - distances), starts) / counts
            for j in range(i + 1):
                matrix[:, i, j] = matrix[:, j, i] = np.add.reduceat(column * jacobian[j], starts) / counts
        normals = np.where(inward == 0, np.sign(centres[:, None] - endpoints), inward)
        constraints = np.stack([normals.real, normals.imag, -np.ones(normals.shape)], 2)
        constraints *= ~is_circle[:, None, None]
        matrix[:, 3:, :3], matrix[:, :3, 3:] = constraints, constraints.mT
        rhs[:, 3:] = radii[:, None] - _dot(centres[:, None] - endpoints, normals)
        updates = np.linalg.solve(matrix + _REGULARISATION * np.diag([1, 1, 1, -1, -1]), rhs[..., None])[
            ..., 0
        ]
        centres, radii = centres + updates[:, 0] + 1j * updates[:, 1], radii + updates[:, 2]
    return centres, radii


def _compute_sweeps(
    points: np.ndarray, spans: Spans, indices: np.ndarray, centres: np.ndarray, endpoints: np.ndarray
) -> np.ndarray:
    """Return the signed angle around each centre, from one endpoint through the points to the other."""
    counts = (spans.last - spans.first + 2)[indices]
    rows, arc_indices, starts = concatenate_ranges(spans.first[indices] - 1, counts)
    current, following = points[rows], points[(rows + 1) % len(points)]
    current[starts], following[starts + counts - 1] = endpoints.T
    angles = np.angle((following - centres[arc_indices]) * (current - centres[arc_indices]).conj())
    return np.add.reduceat(angles, starts)


def _is_within_tolerance(points: np.ndarray, spans: Spans, arcs: Arcs, radii: np.ndarray) -> np.ndarray:
    """Return whether each arc, with the nearer half of each adjacent straight span, fits its points."""
    neighbours = spans.neighbours[arcs.span_indices]
    has_neighbour = neighbours >= 0
    edge_counts = (spans.last - spans.first)[neighbours] * has_neighbour
    midpoints = np.where(has_neighbour, spans.endpoints[neighbours].mean(2), arcs.endpoints)
    passes_midpoint = _dot(arcs.endpoints - midpoints, spans.endpoints[arcs.span_indices] - midpoints) <= 0
    is_valid = ~(passes_midpoint & has_neighbour).any(1)

    # Test the span's points and edge midpoints, and the points of straight spans that the arc now covers.
    rows, arc_indices, _ = concatenate_ranges(
        spans.first[arcs.span_indices], (spans.last - spans.first)[arcs.span_indices]
    )
    sample_sets = [(points[rows], arc_indices), ((points[rows] + points[rows + 1]) / 2, arc_indices)]
    neighbour_firsts = spans.last[neighbours[:, 0]] - edge_counts[:, 0], spans.first[neighbours[:, 1]]
    for side, firsts in enumerate(neighbour_firsts):
        rows, arc_indices, _ = concatenate_ranges(firsts, edge_counts[:, side] + has_neighbour[:, side])
        ends = arcs.endpoints[arc_indices, side]
        is_covered = _dot(points[rows] - ends, ends - midpoints[arc_indices, side]) > 0
        sample_sets.append((points[rows[is_covered]], arc_indices[is_covered]))

    bisectors = (arcs.endpoints[:, 0] - arcs.centres) * np.exp(0.5j * arcs.sweeps)
    min_projections = radii * np.cos(arcs.sweeps / 2) - _NUMERICAL_TOLERANCE
    for samples, arc_indices in sample_sets:
        radials = samples - arcs.centres[arc_indices]
        distances = np.sqrt(_dot(radials, radials))
        in_sector = _dot(radials, bisectors[arc_indices]) >= distances * min_projections[arc_indices]
        is_far = ~(in_sector & (abs(distances - radii[arc_indices]) <= 1))
        # A sample that is far from the arc must be near one of the straight halves.
        far_samples, far_arcs = samples[is_far, None], arc_indices[is_far]
        starts, chords = arcs.endpoints[far_arcs], (midpoints - arcs.endpoints)[far_arcs]
        t = np.nan_to_num(_dot(far_samples - starts, chords) / _dot(chords, chords)).clip(0, 1)
        is_valid[far_arcs[~(abs(far_samples - starts - t * chords) <= 1).any(1)]] = False
    return is_valid
