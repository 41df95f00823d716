"""Junction reconstruction for stroke centrelines.

Thinning distorts strokes where they meet. Each branch is therefore trimmed back to an undistorted point, and
the junction is redrawn from the tangents there: as a smooth continuation, a sharp corner or a T.

Points and directions are complex numbers, x + yi. The ends of a branch have the indices `2 * branch` and
`2 * branch + 1`.
"""

import math
from cmath import phase
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from edgehub.geometry.corners import cross, intersect_lines, to_complex
from edgehub.geometry.polylines import PolylineArray

MIN_PEN_WIDTH_RATIO = 1.7
"""The ratio of two stroke widths above which they come from different pens."""


class TrimParameters(NamedTuple):
    """Thresholds for trimming branches and estimating their tangents."""

    reference_width: float = 4.0  # pixels; for wider strokes, lengths in pixels scale with the width
    endpoint_trim: float = 0.8  # stroke widths
    junction_trim: float = 0.65  # of the widest stroke at the junction
    junction_margin: float = 1.2  # pixels, added to junction_trim
    max_endpoint_fraction: float = 0.2  # of the branch's length
    max_junction_fraction: float = 0.36  # of the branch's length
    max_width_ratio: float = 1.2  # of the branch's width; where it is wider, it overlaps another stroke
    chord_length: int = 6  # points that define the tangent
    min_turn: float = 0.12  # radians between the halves of a chord; less is noise
    max_turn: float = 1.0  # radians; more is a corner


class JunctionParameters(NamedTuple):
    """Thresholds for pairing the branch ends at a junction."""

    max_smooth_turn: float = 1.3  # radians that a stroke can turn inside a junction without a corner
    max_fork_angle: float = 1.25  # radians; strokes at a smaller angle overlap before their centrelines meet
    min_fork_angle: float = 0.26  # radians (15 degrees); bounds the length of that overlap
    min_sine: float = 0.1  # the intersection of more nearly parallel tangents is ill-conditioned
    turn_cost: float = 0.3  # per radian; a nearby corner resembles curvature, so straight is preferred
    overlap_margin: float = 1.2  # the length of a false branch over the predicted overlap
    min_overlap_width: float = 1.05  # pen widths; two overlapping strokes are at least this wide
    max_crossbar_length: float = 0.7  # stroke widths; a longer link from a straight stroke is real
    max_ends: int = 8  # in one junction; more is a mesh, whose strokes cannot be inferred


_TRIM = TrimParameters()
_JUNCTION = JunctionParameters()

_WIDTH_SAMPLES = np.arange(0, 14, 2)  # points beyond the trimmed end


@dataclass(slots=True, eq=False)
class BranchEnd:
    """One end of a trimmed branch.

    Attributes:
        node: The label of the junction or endpoint at which the branch ends.
        node_point: The position of that node.
        length: The length of the untrimmed branch, in points.
        width: The stroke width near this end, in pixels.
        trim: The number of points that are removed.
        point: The last point that remains.
        tangent: The unit vector at `point`, towards the node.
        curvature: The signed curvature before `point`, in radians per pixel.
        extension: The points that replace those removed.
        partner: The end in which the stroke continues.
        is_removed: Whether the branch is an artefact of thinning.
        ends_in_corner: Whether the last point of `extension` is a corner.
    """

    node: int
    node_point: complex
    length: int
    width: float
    trim: int
    point: complex
    tangent: complex
    curvature: float
    extension: list[complex] = field(default_factory=list)
    partner: "BranchEnd | None" = None
    is_removed: bool = False
    ends_in_corner: bool = False


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return complex vectors scaled to unit length. Zero vectors stay zero."""
    return vectors / np.maximum(np.abs(vectors), 1e-9)


def compute_length_scales(widths: np.ndarray) -> np.ndarray:
    """Return the factor, at least 1, by which lengths in pixels grow for strokes of these widths."""
    return np.maximum(widths / _TRIM.reference_width, 1)


def interpolate_segment(start: complex, end: complex) -> list[complex]:
    """Return points about a pixel apart, excluding `start` and including `end`."""
    count = max(round(abs(end - start)), 1)
    return [start + (end - start) * k / count for k in range(1, count + 1)]


def trim_branches(
    branches: PolylineArray, nodes: np.ndarray, point_widths: np.ndarray, branch_widths: np.ndarray
) -> list[BranchEnd]:
    """Return both ends of each branch, trimmed to where thinning has not distorted it.

    Args:
        branches: Open lines with points a pixel apart.
        nodes: The node label of each end.
        point_widths: The stroke width at each point, or NaN.
        branch_widths: The typical stroke width of each branch.
    """
    points, widths = to_complex(branches.points), branch_widths.repeat(2)
    lengths = np.diff(branches.offsets).repeat(2) - 1
    node_indices = np.column_stack([branches.offsets[:-1], branches.offsets[1:] - 1]).ravel()
    inward, degrees = np.resize([1, -1], len(nodes)), np.bincount(nodes)[nodes]
    scales, max_node_widths = compute_length_scales(widths), np.zeros(len(nodes))
    np.maximum.at(max_node_widths, nodes, widths)

    junction_trims = _TRIM.junction_trim * max_node_widths[nodes] + _TRIM.junction_margin * scales
    trims = np.select([degrees == 1, degrees == 2], [_TRIM.endpoint_trim * widths, 1], junction_trims)
    trims = trims.astype(int)
    trim_limits = np.where(degrees == 1, _TRIM.max_endpoint_fraction, _TRIM.max_junction_fraction) * lengths
    max_trims = np.minimum(trims + widths * (degrees != 2), trim_limits).astype(int)
    trims = np.minimum(trims, max_trims)
    while True:  # trim further while the stroke overlaps another, or its width is unknown
        is_clear = point_widths[node_indices + inward * trims] < _TRIM.max_width_ratio * widths + 0.3
        needs_trim = (trims < max_trims) & ~is_clear
        if not needs_trim.any():
            break
        trims += needs_trim

    # The width varies along a branch, so each end takes a low quantile of the widths near it.
    sample_steps = np.outer(scales, _WIDTH_SAMPLES).astype(int)
    sample_positions = np.minimum(trims[:, None] + sample_steps, lengths[:, None])
    samples = point_widths[node_indices[:, None] + inward[:, None] * sample_positions]
    local_widths = np.sort(samples)[:, len(_WIDTH_SAMPLES) // 3]
    widths = np.where((local_widths > 0) & (lengths > 3 * trims + sample_steps[:, -1]), local_widths, widths)

    def measure_chords(end_trims: np.ndarray, chord_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the direction of the chord before each trimmed end, and the angle between its halves."""
        opposite_trims = end_trims.reshape(-1, 2)[:, ::-1].ravel()
        halves = np.minimum(chord_lengths, lengths - end_trims - opposite_trims) / 2
        near, middle, far = (
            points[node_indices + inward * (end_trims + np.ceil(k * halves).astype(int))] for k in range(3)
        )
        turns = np.angle((near - middle) * np.conj(middle - far))
        return normalise_vectors(near - far), np.where(
            halves >= _TRIM.chord_length / 2 * scales, turns, np.pi
        )

    # On a curve, a chord lags behind the tangent at its end by the angle between its halves.
    chord_lengths = _TRIM.chord_length * scales
    tangents, turns = measure_chords(trims, chord_lengths)
    tangents *= np.exp(1j * turns * ((np.abs(turns) > _TRIM.min_turn) & (np.abs(turns) < _TRIM.max_turn)))

    # A nearly straight branch loses nothing by a deeper trim, and a longer chord is less noisy.
    deep_trims = np.minimum(trims + (widths + 1) * (degrees > 2), trim_limits).astype(int)
    short_directions, short_turns = measure_chords(deep_trims, 1.5 * chord_lengths)
    long_directions, turns = measure_chords(deep_trims, 3 * chord_lengths)
    uses_long = (np.abs(turns) < 2 * _TRIM.min_turn) & (lengths - 2 * deep_trims >= 3 * chord_lengths)
    # Where the long chord does not fit, or spans a corner, the short one can still show a straight branch.
    uses_short = ~uses_long & (np.abs(short_turns) < _TRIM.min_turn)
    turns = np.where(uses_short | (np.abs(turns) >= _TRIM.max_turn), 0, turns)
    turns *= np.minimum(np.abs(turns) / _TRIM.min_turn, 1) ** 2  # small turns are mostly noise
    tangents = np.select(
        [uses_long, uses_short], [long_directions * np.exp(1j * turns), short_directions], tangents
    )
    tangents[tangents == 0] = 1
    trims = np.where(uses_long | uses_short, deep_trims, trims)

    end_points, curvatures = points[node_indices + inward * trims], turns / (1.5 * chord_lengths)
    columns = nodes, points[node_indices], lengths, widths, trims, end_points, tangents, curvatures
    return [BranchEnd(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def join_branch_ends(ends: list[BranchEnd]) -> list[complex]:
    """Set the partner and extension of the ends at junctions, and return the points where strokes meet."""
    ends_by_node = defaultdict(list)
    for end in ends:
        ends_by_node[end.node].append(end)
    branches = sorted(zip(ends[::2], ends[1::2], strict=True), key=lambda branch: branch[0].length)
    for branch in branches:
        for inner, outer in (branch, branch[::-1]):
            node = ends_by_node[inner.node]
            if len(ends_by_node[outer.node]) > 1 or len(node) < 2:
                continue
            if _is_corner_stem(inner, node):
                _replace_stem_with_corner(inner, outer, node)
                node.clear()
            elif inner.length < min(end.width for end in node) / 2 + 1:  # a spur within another stroke
                inner.is_removed = outer.is_removed = True
                node.remove(inner)
    return [
        point for junction in _merge_nodes(branches, ends_by_node) for point in _redraw_junction(junction)
    ]


def _compute_angle(a: complex, b: complex) -> float:
    return abs(phase(a * b.conjugate()))


def _compute_turn(a: BranchEnd, b: BranchEnd) -> float:
    """Return the total angle through which the pen turns on its way from `a` to `b`."""
    chord = b.point - a.point
    return _compute_angle(a.tangent, chord) + _compute_angle(chord, -b.tangent)


def _compute_extrapolation_error(a: BranchEnd, b: BranchEnd) -> float:
    """Return the angles by which the ends miss each other if they keep their curvature.

    It distinguishes curves that touch from curves that cross.
    """
    chord = b.point - a.point
    return sum(
        abs(phase(direction * end.tangent.conjugate()) - 0.5 * end.curvature * abs(chord))
        for end, direction in ((a, chord), (b, -chord))
    )


def _is_same_pen(a: BranchEnd, b: BranchEnd) -> bool:
    return max(a.width, b.width) < MIN_PEN_WIDTH_RATIO * min(a.width, b.width) + 0.5


def _find_apex(a: BranchEnd, b: BranchEnd) -> complex | None:
    """Return the intersection of the two tangents, if it lies ahead of both ends."""
    if abs(cross(a.tangent, b.tangent)) < _JUNCTION.min_sine:
        return None
    along_a, along_b = intersect_lines(a.point, a.tangent, b.point, b.tangent)
    return a.point + along_a * a.tangent if min(along_a, along_b) >= 0 else None


def _predict_overlap(stem: BranchEnd, node: list[BranchEnd]) -> float:
    """Return the length over which the node's other two strokes overlap along `stem`; 0 if it is no fork."""
    if len(node) != 3 or stem.is_removed:
        return 0
    a, b = (end for end in node if end is not stem)
    angle, misalignment = (
        _compute_angle(a.tangent, b.tangent),
        _compute_angle(a.tangent + b.tangent, -stem.tangent),
    )
    if angle > _JUNCTION.max_fork_angle or misalignment > _JUNCTION.max_fork_angle / 2:
        return 0
    return (a.width + b.width) / 4 / math.sin(max(angle, _JUNCTION.min_fork_angle) / 2)


def _is_t_junction(stem: BranchEnd, node: list[BranchEnd]) -> bool:
    """Return whether the node's other two ends form one straight stroke."""
    a, b, *others = (end for end in node if end is not stem)
    return not others and _compute_turn(a, b) < _JUNCTION.max_smooth_turn / 2


def _is_corner_stem(stem: BranchEnd, node: list[BranchEnd]) -> bool:
    """Return whether a terminal branch is the stem of the Y into which thinning turns an acute corner."""
    overlap = _predict_overlap(stem, node)
    if not overlap:
        return False
    a, b = (end for end in node if end is not stem)
    pen_width = max(a.width, b.width)
    if stem.length > _JUNCTION.overlap_margin * overlap + pen_width + 1 or not _is_same_pen(a, b):
        return False
    # A long stem of one pen's width is a stroke in its own right, as in the letter k.
    return not (stem.length > 2 * stem.width + 2 and stem.width < _JUNCTION.min_overlap_width * pen_width)


def _replace_stem_with_corner(inner: BranchEnd, outer: BranchEnd, node: list[BranchEnd]) -> None:
    a, b = (end for end in node if end is not inner)
    apex = _find_apex(a, b)
    if apex is None or abs(apex - outer.node_point) >= a.width / 2 + 1.5:
        apex = outer.node_point
    _join_with_corner(a, b, apex)
    inner.is_removed = outer.is_removed = True


def _merge_nodes(
    branches: list[tuple[BranchEnd, BranchEnd]], ends_by_node: dict[int, list[BranchEnd]]
) -> list[list[BranchEnd]]:
    """Return the ends of each junction, after contracting the links into which thinning splits a crossing."""
    junctions = {node: ends for node, ends in ends_by_node.items() if len(ends) > 1}
    for a, b in branches:
        node_a, node_b = ends_by_node[a.node], ends_by_node[b.node]
        if min(len(node_a), len(node_b)) < 3:
            continue
        width = sorted(end.width for end in node_a + node_b)[3]  # about the median
        overlaps = _predict_overlap(a, node_a), _predict_overlap(b, node_b)
        if _is_t_junction(a, node_a) or _is_t_junction(b, node_b):
            max_length = _JUNCTION.max_crossbar_length * width
        elif all(overlaps):
            max_length = _JUNCTION.overlap_margin * sum(overlaps) + width
        else:
            max_length = 0.5 * sum(overlaps) + _JUNCTION.overlap_margin * width + 1
        junction_a, junction_b = junctions[a.node], junctions[b.node]
        merged = junction_a if junction_a is junction_b else junction_a + junction_b
        remaining_count = sum(not end.is_removed for end in merged) - 2
        if a.length <= max_length and 0 < remaining_count <= _JUNCTION.max_ends:
            a.is_removed = b.is_removed = True
            junctions.update((end.node, merged) for end in merged)
    distinct = {id(ends): ends for ends in junctions.values()}.values()
    return [remaining for ends in distinct if (remaining := [end for end in ends if not end.is_removed])]


def _redraw_junction(junction: list[BranchEnd]) -> list[complex]:
    """Pair the ends greedily, extend unpaired ones onto those strokes, and return where strokes meet."""

    def compute_cost(pair: tuple[BranchEnd, BranchEnd]) -> tuple[bool, float]:
        error = _compute_extrapolation_error(*pair) + _JUNCTION.turn_cost * _compute_turn(*pair)
        return not _is_same_pen(*pair), error

    centre = sum(end.node_point for end in junction) / len(junction)
    strokes: list[list[complex]] = []
    for a, b in sorted(combinations(junction, 2), key=compute_cost):
        if a.partner or b.partner:
            continue
        is_sharp = _compute_turn(a, b) > _JUNCTION.max_smooth_turn
        if is_sharp and len(junction) > 2 and not _is_same_pen(a, b):
            continue
        apex = _find_apex(a, b) if is_sharp else None
        if apex is not None and abs(apex - centre) < a.width + 1:  # the apex lies in the junction's ink
            _join_with_corner(a, b, apex)
        else:
            _join_with_curve(a, b)
        strokes.append([a.point, *a.extension, *b.extension[-2::-1], b.point])

    meeting_points = []
    for end in junction:
        if not end.partner:
            meeting_points.append(_project_onto_strokes(end, strokes, centre))
            end.extension = interpolate_segment(end.point, meeting_points[-1])
    return meeting_points + [_find_meeting_point(*pair) for pair in combinations(strokes, 2)]


def _join_with_corner(a: BranchEnd, b: BranchEnd, apex: complex) -> None:
    for end, partner in ((a, b), (b, a)):
        end.partner, end.extension, end.ends_in_corner = partner, interpolate_segment(end.point, apex), True


def _join_with_curve(a: BranchEnd, b: BranchEnd) -> None:
    """Extend each end by half of the cubic Hermite curve between them."""
    span = abs(b.point - a.point)
    count = max(round(span / 2), 1)
    parameters = [k / count / 2 for k in range(1, count + 1)]
    for end, partner in ((a, b), (b, a)):
        end.partner = partner
        end.extension = [
            end.point
            + (partner.point - end.point) * t * t * (3 - 2 * t)
            + span * t * (1 - t) * (end.tangent * (1 - t) + partner.tangent * t)
            for t in parameters
        ]


def _intersect_ray(origin: complex, step: complex, stroke: list[complex], max_steps: float) -> complex | None:
    """Return a point where `stroke` crosses the ray from `origin`, within `max_steps` times `step`."""
    for start, stop in pairwise(stroke):
        if cross(step, stop - start):
            along_ray, along_segment = intersect_lines(origin, step, start, stop - start)
            if 0 <= along_ray <= max_steps and 0 <= along_segment <= 1:
                return origin + along_ray * step
    return None


def _find_meeting_point(first: list[complex], second: list[complex]) -> complex:
    """Return where two strokes cross, or else the point of `first` nearest to the middle of `second`."""
    for start, stop in pairwise(first):
        if (point := _intersect_ray(start, stop - start, second, 1)) is not None:
            return point
    return min(first, key=lambda point: abs(point - second[len(second) // 2]))


def _project_onto_strokes(end: BranchEnd, strokes: list[list[complex]], centre: complex) -> complex:
    """Return where the end's tangent meets a stroke, or else the point nearest to it and to `centre`."""
    for stroke in strokes:
        if (point := _intersect_ray(end.point, end.tangent, stroke, math.inf)) is not None:
            return point
    candidates = [point for stroke in strokes for point in stroke] or [centre]
    return min(
        candidates, key=lambda point: abs(cross(end.tangent, point - end.point)) + 0.2 * abs(point - centre)
    )
