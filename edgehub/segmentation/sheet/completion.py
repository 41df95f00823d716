"""Contour completion: interpolation of an outline across the gaps where no edge is visible.

The visible runs on both sides of a gap are extrapolated with constant curvature. They may be one curve, meet
in a corner or a fillet, or need a smooth transition. Faint evidence in the image decides among those, and
whether a short run is spurious. Points are complex, about a pixel apart; costs are in units of the evidence.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.ndimage import uniform_filter1d

from edgehub.geometry.corners import to_xy
from edgehub.geometry.fitting.circles import fit_circles

_MIN_RUN_LENGTH = 8  # points
_MAX_SKIPPED_RUNS, _MAX_SKIPPED_SCORE = 6, 80  # that one completion may replace
_MAX_DISPLACEMENT = 30  # pixels between a completion and the measured points
_SUPPORT_COUNTS = np.geomspace(8, 4000, 16).astype(int)  # of the points that an extrapolation is fitted to
_SUFFICIENT_SUPPORT = 40
_TRIMS = (0, 6, 16)  # points at the end of a run that may have left the true edge
_TRIM_DISCOUNT, _ARC_DISCOUNT = 0.7, 0.55  # of the support, for each trim and for a curvature
_MAX_RESIDUAL, _MAX_JOINT_RESIDUAL = 2.0, 3.0  # standard deviations, in the mean of 7 consecutive points
_FILLET_TANGENT_LENGTHS = (8, 12, 16, 22, 30)  # pixels
_CORNER_COST, _FILLET_COST, _TRANSITION_COST, _UNCHANGED_COST = 4, 6, 16, 10
_APEX_CREDIT = 5  # for the evidence that blur removes from a corner, over the sine of half its angle
_TRANSITION_COST_PER_POINT, _UNCHANGED_COST_PER_POINT = 0.24, 0.3
_DISPLACEMENT_COST = 0.05  # per square pixel between a completion and the measured points


class _Ray(NamedTuple):
    """A curve of constant curvature from `origin`, which extrapolates the points at the indices `support`."""

    origin: complex
    tangent: complex
    curvature: float
    support: np.ndarray

    def get_points(self, lengths: Any) -> Any:
        angles = self.curvature * lengths
        return self.origin + self.tangent * lengths * np.sinc(angles / (2 * np.pi)) * np.exp(0.5j * angles)

    def get_tangent(self, length: float) -> complex:
        return self.tangent * np.exp(1j * self.curvature * length)

    def sample_points(self, length: float, max_angle: float = np.inf) -> np.ndarray:
        """Return points one pixel apart, up to `length` or until the tangent has turned by `max_angle`."""
        return self.get_points(np.arange(0, min(length, max_angle / max(abs(self.curvature), 1e-9))))


class _Completion(NamedTuple):
    """A curve that replaces the points from `first` to `last`, and the score that it gains over them."""

    gain: float
    first: int
    last: int
    curve: np.ndarray


def complete_ring(
    points: np.ndarray,
    stds: np.ndarray,
    is_visible: np.ndarray,
    score_curve: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return a ring in which the gaps are interpolated.

    Args:
        points: The measured points.
        stds: The standard deviation of each point from the true outline, in pixels.
        is_visible: Whether each point lies on a visible edge.
        score_curve: Returns the evidence for each point of an open curve.
    """
    if is_visible.all() or not is_visible.any():
        return points
    shift = np.flatnonzero(is_visible & ~np.roll(is_visible, 1))[0]
    points, stds, is_visible = (np.roll(array, -shift) for array in (points, stds, is_visible))
    bounds = np.flatnonzero(np.diff(is_visible, prepend=False)).reshape(-1, 2)
    runs = [np.arange(start, stop) for start, stop in bounds if stop - start >= _MIN_RUN_LENGTH]
    if not runs:
        return points

    # The ring is unrolled. The longest run is always retained, so the path starts and ends with it.
    count, turn_count = len(points), 4
    visible = np.concatenate([run + count * turn for turn in range(turn_count) for run in runs])
    longest = int(np.argmax([len(run) for run in runs]))
    runs = [run + count * turn for turn in (1, 2) for run in runs][longest : longest + len(runs) + 1]
    scores = score_curve(points)
    scores = np.where(stds <= stds[is_visible].max(), scores, scores.clip(None, 0))  # fitted to noise
    totals = np.r_[0, np.cumsum(np.tile(scores, turn_count))]
    points, stds = np.tile(points, turn_count), np.tile(stds, turn_count)

    @cache
    def extrapolate_run(index: int, direction: int) -> _Ray | None:
        steps = (visible - index) * direction
        return _fit_longest_ray(points, stds, visible[(steps >= 0) & (steps < count)][::direction])

    def complete_gap(first: int, last: int) -> _Completion:
        cost = _UNCHANGED_COST + _UNCHANGED_COST_PER_POINT * (last - first)
        options = [_Completion(-cost, first, last, points[first : last + 1])]
        before, after = extrapolate_run(first, -1), extrapolate_run(last, 1)
        if before and after:
            first, last = before.support[0], after.support[0]
            for cost, curve in _propose_curves(points, stds, before, after):
                if len(curve) < 3:
                    continue
                distances = abs(points[first : last + 1 : 3, None] - curve[::2])
                if max(distances.min(0).max(), distances.min(1).max()) <= _MAX_DISPLACEMENT:
                    cost += _DISPLACEMENT_COST * 3 * distances.min(1).sum() + totals[last + 1] - totals[first]
                    options.append(_Completion(score_curve(curve).sum() - cost, first, last, curve))
        return max(options, key=lambda option: option.gain)

    solutions: list[list[_Completion]] = [[]]  # the best completions up to each run
    for stop in range(1, len(runs)):
        paths = [
            [*solutions[start], complete_gap(runs[start][-1], runs[stop][0])]
            for start in range(max(stop - 1 - _MAX_SKIPPED_RUNS, 0), stop)
            if sum(totals[run[-1]] - totals[run[0]] for run in runs[start + 1 : stop]) < _MAX_SKIPPED_SCORE
        ]
        solutions.append(max(paths, key=lambda path: sum(completion.gain for completion in path)))
    completions, sections = solutions[-1], []
    next_firsts = [*(completion.first for completion in completions[1:]), completions[0].first + count]
    for (_, _, last, curve), next_first in zip(completions, next_firsts, strict=True):
        overlap = max(last + 1 - next_first, 0)
        sections += [curve[: max(len(curve) - overlap, 1)], points[last + 1 : next_first]]
    return np.concatenate(sections)


def _fit_longest_ray(points: np.ndarray, stds: np.ndarray, indices: np.ndarray) -> _Ray | None:
    """Return the ray that the most points at the start of `indices`, which lead away from a gap, support."""
    best_ray, best_support = None, 0.0
    for trim_index, trim in enumerate(_TRIMS):
        is_within_run = trim + _MIN_RUN_LENGTH <= len(indices) and abs(indices[trim] - indices[0]) == trim
        if best_support > _SUFFICIENT_SUPPORT or not is_within_run:
            break
        for is_curved in (False, True):
            for count in np.unique(_SUPPORT_COUNTS[2 * is_curved :].clip(0, len(indices) - trim)):
                if not (
                    ray := _fit_ray(
                        points,
                        _MAX_RESIDUAL * stds[indices[trim:][:count]],
                        indices[trim:][:count],
                        is_curved,
                    )
                ):
                    break
                if (support := count * _ARC_DISCOUNT**is_curved * _TRIM_DISCOUNT**trim_index) > best_support:
                    best_ray, best_support = ray, support
    return best_ray


def _fit_ray(points: np.ndarray, tolerances: np.ndarray, support: np.ndarray, is_curved: bool) -> _Ray | None:
    """Fit the points at `support`, which lead away from a gap. Return None if they exceed `tolerances`."""
    samples = points[support]
    if is_curved:
        (centre,), (radius,) = fit_circles(samples, np.array([0, len(samples)]), 1e-9)
        residuals, normal = abs(samples - centre) - radius, np.sign(samples[0] - centre)
    else:
        weights = tolerances**-2.0
        centre, radius = weights @ samples / weights.sum(), np.inf
        normal = 1j * np.sqrt(np.sign(weights @ (samples - centre) ** 2))
        residuals = ((samples - centre) * np.conj(normal)).real
    if not abs(uniform_filter1d(residuals / tolerances, 7)).max() < 1:
        return None
    sign = -1 if (1j * normal * np.conj(samples[_MIN_RUN_LENGTH - 1] - samples[0])).real > 0 else 1
    return _Ray(samples[0] - residuals[0] * normal, sign * 1j * normal, sign / radius, support)


def _propose_curves(
    points: np.ndarray, stds: np.ndarray, before: _Ray, after: _Ray
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the prior cost and the points of curves from the origin of `before` to that of `after`."""
    gap_length = after.support[0] - before.support[0]
    max_length, support = 1.5 * gap_length + _MAX_DISPLACEMENT, np.r_[before.support, after.support]
    for is_curved in (False, True):
        if ray := _fit_ray(points, _MAX_JOINT_RESIDUAL * stds[support], support, is_curved):
            curve = ray.sample_points(max_length, 6)
            length = int(abs(curve - after.origin).argmin())
            is_aligned = (ray.get_tangent(length) * np.conj(after.tangent)).real < -0.9
            if is_aligned and abs(curve[length] - after.origin) < 2:
                yield 0, curve[: length + 1]
                return
    yield _TRANSITION_COST + _TRANSITION_COST_PER_POINT * gap_length, _join_rays(before, 0, after, 0)

    extensions = [ray.sample_points(max_length, 4) for ray in (before, after)]
    if min(map(len, extensions)) < 2:
        return
    lines = [shapely.LineString(to_xy(extension)) for extension in extensions]
    if not len(crossings := shapely.points(shapely.get_coordinates(lines[0] & lines[1]))):
        return
    first, second = min(zip(*(line.project(crossings) for line in lines), strict=True), key=sum)
    sine = abs(before.get_tangent(first) - after.get_tangent(second)) / 2
    sides = before.sample_points(first - 0.5), after.sample_points(second - 0.5)[::-1]
    yield _CORNER_COST - _APEX_CREDIT / max(sine, 0.25), np.r_[sides[0], before.get_points(first), sides[1]]
    for cut in _FILLET_TANGENT_LENGTHS:
        if cut <= min(first, second) + _MIN_RUN_LENGTH:
            yield _FILLET_COST, _join_rays(before, first - cut, after, second - cut)


def _join_rays(before: _Ray, before_length: float, after: _Ray, after_length: float) -> np.ndarray:
    """Follow two rays for these lengths, and join them by a cubic Bézier curve that approximates an arc."""
    start, end = before.get_points(before_length), after.get_points(after_length)
    start_tangent, end_tangent = before.get_tangent(before_length), after.get_tangent(after_length)
    handle = abs(end - start) / (3 * np.cos(np.angle(-end_tangent / start_tangent) / 4) ** 2)
    t = np.linspace(0, 1, int(abs(end - start) / 2 + 1.6 * handle) + 2)
    controls = (start, start + handle * start_tangent, end + handle * end_tangent, end)
    curve = np.column_stack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3]) @ controls
    # A negative length starts the curve within the run, whose points are retained instead.
    curve = curve[round(max(-before_length, 0)) : max(len(curve) - round(max(-after_length, 0)), 0)]
    return np.r_[
        before.sample_points(before_length - 0.5), curve, after.sample_points(after_length - 0.5)[::-1]
    ]
