"""Straight, arc and cubic Bézier segments, and conversions to the kinds that a file format supports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgehub.geometry.polylines import compute_offsets

Point = tuple[float, float]
STRAIGHT, ARC, CURVE = range(3)

_ERROR_SAMPLES = np.linspace(0, 1, 10)[1:-1]  # curve parameters at which a biarc's error is measured
_MAX_SUBDIVISIONS = 12  # No biarc fits a cusp, but by this depth the error is negligible.
_MIN_SAGITTA = 0.1  # tolerances; a flatter arc becomes straight, because machines reject huge radii


@dataclass(frozen=True)
class Straight:
    """A straight segment.

    Attributes:
        start: The first point, as x and y.
        end: The last point.
    """

    start: Point
    end: Point


@dataclass(frozen=True)
class Arc:
    """A circular arc.

    Attributes:
        start: The first point, as x and y.
        end: The last point.
        centre: The circle's centre.
        radius: The circle's radius, in the unit of the points.
        sweep: The angle in radians, positive from the x axis towards the y axis; ±2π for a full circle.
    """

    start: Point
    end: Point
    centre: Point
    radius: float
    sweep: float


@dataclass(frozen=True)
class Curve:
    """A cubic Bézier curve.

    Attributes:
        start: The first point, as x and y.
        end: The last point.
        controls: The two inner control points.
    """

    start: Point
    end: Point
    controls: tuple[Point, Point]


class SegmentArray(NamedTuple):
    """The N segments of L lines. Points are complex numbers, x + iy.

    Attributes:
        kinds: (N,): `STRAIGHT`, `ARC` or `CURVE`.
        points: (N, 4): the start, a curve's two inner control points, and the end.
        centres: (N,): an arc's centre.
        sweeps: (N,): an arc's signed angle in radians; otherwise 0.
        offsets: (L + 1,): the index of each line's first segment, followed by N.
        closed: Boolean, (L,).
    """

    kinds: np.ndarray
    points: np.ndarray
    centres: np.ndarray
    sweeps: np.ndarray
    offsets: np.ndarray
    closed: np.ndarray

    @classmethod
    def concatenate(cls, arrays: Sequence["SegmentArray"]) -> "SegmentArray":
        kinds, points, centres, sweeps, _, closed = map(np.concatenate, zip(*arrays, strict=True))
        counts = np.concatenate([np.diff(array.offsets) for array in arrays])
        return cls(kinds, points, centres, sweeps, compute_offsets(counts), closed)

    @property
    def radii(self) -> np.ndarray:
        return abs(self.points[:, 0] - self.centres)

    @property
    def is_circle(self) -> np.ndarray:
        return abs(self.sweeps) == math.tau

    def get_line_indices(self) -> np.ndarray:
        """Return the index of the line that each segment belongs to."""
        return np.repeat(np.arange(len(self.closed)), np.diff(self.offsets))

    def repeat_segments(self, counts: np.ndarray) -> tuple["SegmentArray", np.ndarray, np.ndarray]:
        """Return `counts` copies of each segment, and the fractions at which equal parts start and end."""
        offsets, sources = compute_offsets(counts), np.repeat(np.arange(len(counts)), counts)
        indices = np.arange(len(sources)) - offsets[sources]
        kinds, points, centres, sweeps = (column[sources] for column in self[:4])
        copies = SegmentArray(kinds, points, centres, sweeps, offsets[self.offsets], self.closed)
        return copies, indices / counts[sources], (indices + 1) / counts[sources]

    def to_list(self) -> list[Straight | Arc | Curve]:
        points = np.column_stack([self.points, self.centres])
        rows = np.stack([points.real, points.imag], 2).tolist()
        segments: list[Straight | Arc | Curve] = []
        for kind, row, radius, sweep in zip(
            self.kinds, rows, self.radii.tolist(), self.sweeps.tolist(), strict=True
        ):
            start, first_control, second_control, end, centre = map(tuple, row)
            if kind == STRAIGHT:
                segments.append(Straight(start, end))
            elif kind == ARC:
                segments.append(Arc(start, end, centre, radius, sweep))
            else:
                segments.append(Curve(start, end, (first_control, second_control)))
        return segments


EMPTY_SEGMENTS = SegmentArray(
    kinds=np.zeros(0, int),
    points=np.zeros((0, 4), complex),
    centres=np.zeros(0, complex),
    sweeps=np.zeros(0),
    offsets=np.zeros(1, int),
    closed=np.zeros(0, bool),
)


def split_arcs(segments: SegmentArray, max_sweep: float) -> SegmentArray:
    """Split each arc into equal arcs of at most `max_sweep` radians."""
    counts = np.ceil(abs(segments.sweeps) / max_sweep - 1e-9).astype(int).clip(1)
    split, starts, ends = segments.repeat_segments(counts)
    radials = split.points[:, 0] - split.centres
    for column, fractions, is_new in ((0, starts, starts > 0), (3, ends, ends < 1)):
        points = split.centres + radials * np.exp(1j * split.sweeps * fractions)
        split.points[is_new, column] = points[is_new]
    return split._replace(sweeps=split.sweeps / np.repeat(counts, counts))


def convert_arcs_to_curves(segments: SegmentArray) -> SegmentArray:
    """Replace each arc by one Bézier curve per 45 degrees, with an error of 4e-6 times the radius."""
    split = split_arcs(segments, np.pi / 4)
    is_arc = split.kinds == ARC
    endpoints = split.points[is_arc][:, [0, 3]]
    handle_factors = 4j / 3 * np.tan(split.sweeps[is_arc, None] / 4) * (1, -1)
    split.points[is_arc, 1:3] = endpoints + handle_factors * (endpoints - split.centres[is_arc, None])
    return split._replace(kinds=np.where(is_arc, CURVE, split.kinds), sweeps=np.zeros(len(is_arc)))


def convert_curves_to_arcs(segments: SegmentArray, tolerances: np.ndarray) -> SegmentArray:
    """Subdivide each curve until tangent-continuous biarcs match it within `tolerances`, one per line."""
    for depth in range(_MAX_SUBDIVISIONS + 1):
        is_curve = segments.kinds == CURVE
        curves, max_errors = segments.points[is_curve], tolerances[segments.get_line_indices()][is_curve]
        endpoints, sweeps = _fit_biarcs(curves)
        errors = _measure_biarc_errors(curves, endpoints, sweeps)
        is_accepted = (errors <= max_errors) | (depth == _MAX_SUBDIVISIONS)

        # Each curve becomes two segments: its halves, or the arcs of an accepted biarc.
        segments, _, _ = segments.repeat_segments(1 + is_curve)
        halves = np.flatnonzero(segments.kinds == CURVE).reshape(-1, 2)
        segments.points[halves] = _bisect_curves(curves)
        arcs, endpoints, sweeps = halves[is_accepted], endpoints[is_accepted], sweeps[is_accepted]
        chords = endpoints[..., 1] - endpoints[..., 0]
        is_flat = abs(chords * np.tan(sweeps / 4)) / 2 <= _MIN_SAGITTA * max_errors[is_accepted, None]
        segments.points[arcs] = endpoints[..., [0, 0, 1, 1]]
        segments.kinds[arcs] = np.where(is_flat, STRAIGHT, ARC)
        segments.sweeps[arcs] = np.where(is_flat, 0, sweeps)
        segments.centres[arcs] = endpoints.mean(2) + 0.5j * chords / np.tan(np.where(is_flat, 1, sweeps) / 2)
        if is_accepted.all():
            break
    return segments


def _bisect_curves(curves: np.ndarray) -> np.ndarray:
    """Split (N, 4) control points at t = 0.5 by de Casteljau's algorithm, into (N, 2, 4)."""
    first = (curves[:, :-1] + curves[:, 1:]) / 2
    second = (first[:, :-1] + first[:, 1:]) / 2
    midpoints = second.mean(1)
    left = curves[:, 0], first[:, 0], second[:, 0], midpoints
    right = midpoints, second[:, 1], first[:, 2], curves[:, 3]
    return np.stack([*left, *right], 1).reshape(-1, 2, 4)


def _fit_biarcs(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the endpoints and sweeps of the equal-chord biarc that has each curve's end tangents."""
    starts, ends = curves[:, 0], curves[:, 3]
    chords = ends - starts
    start_angles = np.angle((curves[:, 1] - starts) * chords.conj())
    end_angles = np.angle((ends - curves[:, 2]) * chords.conj())
    joint_angles = (start_angles - end_angles) / 4
    joints = starts + chords / 2 * (1 + 1j * np.tan(joint_angles))
    endpoints = np.stack([starts, joints, joints, ends], 1).reshape(-1, 2, 2)
    return endpoints, 2 * np.stack([joint_angles - start_angles, end_angles + joint_angles], 1)


def _measure_biarc_errors(curves: np.ndarray, endpoints: np.ndarray, sweeps: np.ndarray) -> np.ndarray:
    """Estimate each curve's distance from its biarc; infinity if it turns too far for the estimate."""
    t, s = _ERROR_SAMPLES, 1 - _ERROR_SAMPLES
    samples = (curves - curves[:, :1]) @ np.stack([s**3, 3 * s * s * t, 3 * s * t * t, t**3])
    chords = curves[:, 3:] - curves[:, :1]
    halves = ((samples * chords.conj()).real > abs(chords) ** 2 / 2).astype(int)
    arcs = np.arange(len(curves))[:, None], halves
    arc_chords = endpoints[..., 1] - endpoints[..., 0]
    # With the origin at its start and x along its tangent, a circle of curvature k is y = k (x² + y²) / 2.
    rotations = np.sign(arc_chords).conj() * np.exp(0.5j * sweeps)
    local = (samples - (endpoints[..., 0] - curves[:, :1])[arcs]) * rotations[arcs]
    curvatures = 2 * np.sin(sweeps / 2) / np.where(arc_chords == 0, 1, abs(arc_chords))
    errors = abs(local.imag - curvatures[arcs] * abs(local) ** 2 / 2).max(1, initial=0)
    is_reliable = (abs(sweeps) < np.pi / 2).all(1) & (abs(np.diff(curves)).sum(1) <= 2 * abs(chords[:, 0]))
    return np.where(is_reliable, errors, np.inf)
