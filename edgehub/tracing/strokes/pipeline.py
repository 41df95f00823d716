"""Converts a map of stroke centrelines to one line for each stroke, with its width. See docs/ink.md."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.geometry.corners import (
    MAX_UNCONFIRMED_APEX_DISTANCE,
    MIN_TURNING_ANGLE,
    compute_turning_angles,
    cross,
    intersect_lines,
    shift_indices,
    splice_corners,
    suppress_non_maxima,
    to_complex,
    to_xy,
)
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray, compute_offsets
from edgehub.geometry.smoothing import (
    compute_distance_transform,
    move_towards,
    resample_polylines,
    smooth_polylines,
    trace_concentric_rings,
)
from edgehub.geometry.transform import Transform
from edgehub.tracing.skeleton import Skeleton
from edgehub.tracing.strokes.junctions import (
    MIN_PEN_WIDTH_RATIO,
    BranchEnd,
    compute_length_scales,
    interpolate_segment,
    join_branch_ends,
    normalise_vectors,
    trim_branches,
)
from edgehub.tracing.strokes.profiles import InkImage, centre_on_strokes
from edgehub.tracing.subpixel import RIDGE_NOISE_SIGMA, STAIRCASE_SIGMA, refine_onto_ridges, refine_onto_steps


class StrokeParameters(NamedTuple):
    """Thresholds for measuring and smoothing strokes."""

    default_width: float = 3.0  # map pixels, where the image gives none
    min_fill_width: float = 2.0  # map pixels; the finest pen that fills a solid
    max_centre_offset: float = 1.0  # map pixels by which thinning can miss the centreline
    width_quantile: float = 0.35  # of a branch's widths; below the median, since junctions only add width
    min_boundary_length: int = 8  # points; a shorter branch without a width lies inside a junction
    min_boundary_fraction: float = 0.8  # of the points without a width, on a boundary between fills
    min_extension: float = 0.2  # pixels by which an endpoint is extended
    dot_length: float = 0.6  # pixels; the tracer drops lines that are shorter than 0.5
    smoothing_sigma: float = 1.5  # map pixels, plus a fifth of the width
    max_displacement: float = 0.3  # pixels; more smoothing would round off small writing
    tolerance: float = 0.45  # pixels; a pen stroke is rougher than an edge


class StrokeCornerParameters(NamedTuple):
    """Thresholds for corner recovery. The gap is the length that thinning rounds on each side of a corner."""

    gap_per_width: float = 0.9
    base_gap: float = 2  # pixels
    min_sine: float = 0.2  # the intersection of more nearly parallel sides is ill-conditioned
    max_side_turn: float = 0.2  # radians between the halves of a straight side
    max_apex_distance: float = 1.5  # gaps; the apex of an acute corner is far from the skeleton
    probe_distance: float = 0.35  # stroke widths beyond the apex, where there must still be ink


_STROKE = StrokeParameters()
_CORNER = StrokeCornerParameters()

_PEN_SAMPLES = np.arange(6, 24)  # points from a corner, at which the widths of its sides are compared
_MEDIAN_WINDOW = np.arange(-6, 7, 2)  # points


def trace_strokes(
    edges: np.ndarray, image: np.ndarray | None, threshold: float, is_thin: bool
) -> PolylineArray:
    """Trace the centreline of each stroke.

    Args:
        edges: Float32, (H, W), a map of centrelines. In a thin map, an area is a solid.
        image: The image at full resolution. Without it, the widths are 0.
        threshold: The detector's threshold.
        is_thin: Whether the map's lines are one pixel wide.

    Returns:
        The lines in image pixels, with all columns. A solid becomes concentric rings, and a line that
        follows a step edge instead of a stroke has width 0.
    """
    shape = edges.shape if image is None else image.shape[:2]
    solids = _find_solid_areas(edges >= threshold) if is_thin else np.zeros(edges.shape, bool)
    strokes = _trace_centrelines(edges * ~solids, image, threshold, is_thin)
    if not solids.any():
        return strokes
    widths = strokes.get_column("width")
    widths = widths[widths > 0] * max(edges.shape) / max(shape)
    pen_width = float(np.median(widths)) if widths.size else _STROKE.default_width
    return PolylineArray.concatenate([strokes, _fill_solids(solids, pen_width).rescale(edges.shape, shape)])


def _find_solid_areas(mask: np.ndarray) -> np.ndarray:
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return mask & (cv2.dilate(opened, None) > 0)


def _fill_solids(solids: np.ndarray, pen_width: float) -> PolylineArray:
    """Return concentric rings that cover the solids when drawn at their width, which is about `pen_width`."""
    distance_map = compute_distance_transform(solids)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(solids.view(np.uint8))
    fills = []
    for label, (x, y, column_count, row_count, _) in enumerate(stats[1:], 1):
        box = np.s_[y : y + row_count, x : x + column_count]
        distances = distance_map[box] * (labels[box] == label)
        width = max(min(pen_width, distances.max() / 2), _STROKE.min_fill_width)
        # At a spacing of half a width, the rings leave no hole at the centre.
        rings = trace_concentric_rings(distances, np.arange(width / 2, distances.max(), width / 2), width)
        fills.append(rings.apply_transform(Transform.from_scale(1, 1, (x, y))))
    return PolylineArray.concatenate(fills)


def _trace_centrelines(
    edges: np.ndarray, image: np.ndarray | None, threshold: float, is_thin: bool
) -> PolylineArray:
    # Short branches, dots and small gaps are all meaningful in writing, so nothing is pruned or bridged.
    skeleton = Skeleton(edges, threshold, is_thin).extract_branches()
    if not len(skeleton.pixels):
        return EMPTY_POLYLINES
    shape = edges.shape if image is None else image.shape[:2]
    scale = max(shape) / max(edges.shape)
    points = np.column_stack([skeleton.to_coordinates(skeleton.pixels), skeleton.values[skeleton.pixels]])
    branches = PolylineArray(points, skeleton.offsets, np.zeros(len(skeleton.degrees), bool))
    branches = resample_polylines(smooth_polylines(branches, STAIRCASE_SIGMA))
    if not is_thin:
        branches = smooth_polylines(refine_onto_ridges(branches, edges), RIDGE_NOISE_SIGMA)
    branches = resample_polylines(branches.rescale(edges.shape, shape))

    ink_image, widths = None, np.full(len(branches.points), np.nan)
    if image is not None:
        ink_image = InkImage(image, branches.points)
        branches, widths = centre_on_strokes(branches, ink_image, _STROKE.max_centre_offset * scale)
        _refine_fill_boundaries(branches, widths, image)
    branch_widths = _estimate_branch_widths(branches, widths, _STROKE.default_width * scale)
    # The sides of a wide stroke are rough in proportion to its width.
    branches = smooth_polylines(branches, compute_length_scales(branch_widths) - 1)

    ends = trim_branches(branches, skeleton.label_nodes(), widths, branch_widths)
    meeting_points = join_branch_ends(ends)
    _extend_endpoints([end for end in ends if not (end.is_removed or end.extension)], ink_image, shape)
    paths = _recover_stroke_corners(_assemble_strokes(branches, widths, ends), ink_image)
    paths = _smooth_strokes(_split_at_pen_changes(paths), scale)
    _mark_junctions(paths, meeting_points)
    _expand_dots(paths)
    paths.points[:, :2] = paths.points[:, :2].clip(-0.5, np.subtract(shape[::-1], 0.5))
    return paths


def _expand_dots(paths: PolylineArray) -> None:
    """Turn each isolated line that has collapsed to a point into a short dash, in place."""
    is_isolated = np.add.reduceat(paths.get_column("junction"), paths.offsets[:-1]) == 0
    for index in np.flatnonzero(is_isolated & (paths.compute_lengths() < _STROKE.dot_length)):
        points = paths.points[paths.offsets[index] : paths.offsets[index + 1], :2]
        points[:] = points.mean(0) + np.linspace((-0.5, 0), (0.5, 0), len(points)) * _STROKE.dot_length


def _refine_fill_boundaries(branches: PolylineArray, widths: np.ndarray, image: np.ndarray) -> None:
    """Move branches without a measurable width onto the image's step edges, with width 0, in place."""
    counts = np.diff(branches.offsets)
    unknown_counts = np.add.reduceat(np.isnan(widths), branches.offsets[:-1])
    is_boundary = (unknown_counts > _STROKE.min_boundary_fraction * counts) & (
        counts > _STROKE.min_boundary_length
    )
    if is_boundary.any():
        on_boundary = is_boundary.repeat(counts)
        branches.points[on_boundary] = refine_onto_steps(branches.select(is_boundary), image)[0].points
        widths[on_boundary] = 0


def _estimate_branch_widths(branches: PolylineArray, widths: np.ndarray, default_width: float) -> np.ndarray:
    known_widths = widths[widths > 0]
    fallback = np.median(known_widths) if known_widths.size else default_width
    return np.nan_to_num(branches.compute_quantiles(widths, _STROKE.width_quantile), nan=fallback)


def _extend_endpoints(ends: list[BranchEnd], ink_image: InkImage | None, shape: tuple[int, ...]) -> None:
    """Extend free ends to half a stroke width from the end of the ink, or to the image border."""
    if not ends:
        return
    points, tangents = np.array([end.point for end in ends]), np.array([end.tangent for end in ends])
    nodes = np.array([end.node_point for end in ends])
    distances = ((nodes - points) * np.conj(tangents)).real
    if ink_image is not None:
        widths, lengths = np.array([(end.width, end.length) for end in ends]).T
        extents = ink_image.measure_extents(to_xy(points), to_xy(tangents))[1]
        to_cap_centre = np.fmin(extents - widths / 2, distances + np.minimum(widths, lengths) + 1)
        is_at_border = ((to_xy(nodes) < 1) | (to_xy(nodes) > np.subtract(shape[::-1], 2))).any(1)
        distances = np.where(widths > 0, np.where(is_at_border, distances + 1, to_cap_centre), distances)
    for end, distance in zip(ends, distances.tolist(), strict=True):
        if distance > _STROKE.min_extension:
            end.extension = interpolate_segment(end.point, end.point + distance * end.tangent)


def _iterate_strokes(ends: list[BranchEnd]) -> Iterator[list[int]]:
    """Yield the indices of the ends through which each stroke enters its branches, open strokes first."""
    indices = {end: index for index, end in enumerate(ends)}
    is_visited = [end.is_removed for end in ends[::2]]
    for start in sorted(ends, key=lambda end: end.partner is not None):
        entries = []
        end: BranchEnd | None = start
        while end and not is_visited[(index := indices[end]) // 2]:
            is_visited[index // 2], end = True, ends[index ^ 1].partner
            entries.append(index)
        if entries:
            yield entries


def _assemble_strokes(branches: PolylineArray, widths: np.ndarray, ends: list[BranchEnd]) -> PolylineArray:
    """Concatenate the trimmed branches and their extensions, which copy the strength and width of the end."""
    branch_points, branch_offsets = to_complex(branches.points).tolist(), branches.offsets.tolist()
    points: list[complex] = []
    source_indices: list[int] = []
    corners, offsets, closed = [], [0], []
    for entries in _iterate_strokes(ends):
        for index in entries:
            first, last = ends[index], ends[index ^ 1]
            indices = range(branch_offsets[index // 2], branch_offsets[index // 2 + 1])
            if index & 1:
                indices = indices[::-1]
            indices = indices[first.trim : len(indices) - last.trim]
            # The extensions of partners end at the same point, which is included once.
            lead_in = first.extension[-2::-1] if first.partner else first.extension[::-1]
            points += [*lead_in, *(branch_points[i] for i in indices), *last.extension]
            source_indices += [indices[0]] * len(lead_in) + [*indices] + [indices[-1]] * len(last.extension)
            if last.ends_in_corner:
                corners.append(len(points) - 1)
        offsets.append(len(points))
        closed.append(ends[entries[0]].partner is not None)

    branch_widths = [min(a.width, b.width) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    fallback = np.repeat(branch_widths, np.diff(branch_offsets)) if (widths > 0).any() else 0
    widths = _apply_median_filter(np.where(np.isnan(widths), fallback, widths)[source_indices], offsets)
    rows = np.column_stack(
        [np.real(points), np.imag(points), branches.get_column("strength")[source_indices]]
    )
    paths = PolylineArray(rows, np.array(offsets), np.array(closed, bool))
    return paths.with_columns(width=widths, corner=np.bincount(corners, minlength=len(points)))


def _apply_median_filter(widths: np.ndarray, offsets: list[int]) -> np.ndarray:
    """Return a running median along each line, which removes the excess width at corners and junctions."""
    starts, stops = (np.repeat(bounds, np.diff(offsets))[:, None] for bounds in (offsets[:-1], offsets[1:]))
    return np.median(widths[(np.arange(len(widths))[:, None] + _MEDIAN_WINDOW).clip(starts, stops - 1)], 1)


def _recover_stroke_corners(paths: PolylineArray, ink_image: InkImage | None) -> PolylineArray:
    """Restore the corners whose sides are straight and whose apex lies in the ink."""
    points, widths = to_complex(paths.points), paths.get_column("width")
    is_marked, counts = paths.get_column("corner") > 0, np.diff(paths.offsets)
    point_gaps = np.ceil(_CORNER.gap_per_width * widths + _CORNER.base_gap * compute_length_scales(widths))
    point_gaps = point_gaps.astype(int)
    angles = compute_turning_angles(paths, point_gaps)
    is_candidate = (angles > MIN_TURNING_ANGLE) & (counts.repeat(counts) > 4 * point_gaps) & ~is_marked
    angles[is_marked] = np.inf  # an existing corner suppresses its neighbours
    candidates = suppress_non_maxima(paths, angles, np.flatnonzero(is_candidate), point_gaps)

    # Each side is the chord from 1 to 2.5 gaps away. These arrays have a row for each of the two sides.
    gaps = point_gaps[candidates]
    near, middle, far = (
        shift_indices(paths, candidates, np.outer((-1, 1), gaps * quarters // 4)) for quarters in (4, 7, 10)
    )
    tangents = normalise_vectors(points[near] - points[far])
    side_turns = np.angle((points[near] - points[middle]) * np.conj(points[middle] - points[far]))
    is_valid = (np.abs(side_turns) < _CORNER.max_side_turn).all(0) & (
        np.abs(cross(*tangents)) > _CORNER.min_sine
    )
    candidates, gaps, near, tangents = (array[..., is_valid] for array in (candidates, gaps, near, tangents))

    along, _ = intersect_lines(points[near[0]], tangents[0], points[near[1]], tangents[1])
    apexes = points[near[0]] + along * tangents[0]
    distances = np.abs(apexes - points[candidates])
    is_sharp = distances < _CORNER.max_apex_distance * gaps
    if ink_image is None:
        is_sharp &= distances < MAX_UNCONFIRMED_APEX_DISTANCE
    else:
        # The apex of an acute corner is ill-conditioned, so a small overshoot of the ink is retracted.
        pen_widths, outward = widths[near].min(0), normalise_vectors(tangents.sum(0))
        extents = ink_image.measure_extents(to_xy(points[candidates]), to_xy(outward))[1]
        protrusions = ((apexes - points[candidates]) * np.conj(outward)).real
        overshoots = np.nan_to_num(protrusions + pen_widths / 2 - extents)
        is_retracted = (overshoots > 0) & (overshoots < distances / 2) & (distances > pen_widths)
        apexes -= outward * overshoots * is_retracted
        probes = apexes + outward * (_CORNER.probe_distance * pen_widths - 0.5)
        is_sharp &= ink_image.is_ink(to_xy(probes), to_xy(points[near[0]]))

    paths = splice_corners(paths, candidates[is_sharp], gaps[is_sharp], apexes[is_sharp])
    paths.get_column("corner")[candidates[is_sharp]] = 1
    return paths


def _split_at_pen_changes(paths: PolylineArray) -> PolylineArray:
    """Split lines at the corners where a thick stroke meets a thin one."""
    widths, is_corner = paths.get_column("width"), paths.get_column("corner")
    lines, closed = [], []
    for start, stop, is_closed in zip(paths.offsets[:-1], paths.offsets[1:], paths.closed, strict=True):
        indices = np.arange(start, stop)
        corners = np.flatnonzero(is_corner[start:stop]).tolist()
        cuts = [corner for corner in corners if _is_pen_change(widths[start:stop], corner, is_closed)]
        if cuts and is_closed:  # open the loop at its first cut
            indices = np.append(np.roll(indices, -cuts[0]), indices[cuts[0]])
            cuts, is_closed = [cut - cuts[0] for cut in cuts[1:]], False
        lines += [indices[first : last + 1] for first, last in pairwise([0, *cuts, len(indices)])]
        closed += [is_closed] * (len(cuts) + 1)
    offsets = compute_offsets(np.array([len(line) for line in lines]))
    return PolylineArray(paths.points[np.concatenate(lines)], offsets, np.array(closed))


def _is_pen_change(widths: np.ndarray, corner: int, is_closed: bool) -> bool:
    before, after = (
        widths.take(corner + sign * _PEN_SAMPLES, mode="wrap" if is_closed else "clip") for sign in (-1, 1)
    )
    return bool(
        before.min() > MIN_PEN_WIDTH_RATIO * after.max() or after.min() > MIN_PEN_WIDTH_RATIO * before.max()
    )


def _smooth_strokes(paths: PolylineArray, scale: float) -> PolylineArray:
    """Smooth the lines between their corners and set their tolerance. Both grow with the stroke width."""
    widths = paths.compute_quantiles(paths.get_column("width"), 0.5)
    centrelines = paths._replace(points=paths.points[:, :3])
    sigmas = _STROKE.smoothing_sigma * scale + widths / 5
    smoothed = smooth_polylines(centrelines, sigmas, paths.get_column("corner") > 0)
    length_scales = compute_length_scales(widths)[paths.get_line_indices()]
    moved = move_towards(centrelines, smoothed, _STROKE.max_displacement * np.maximum(scale, length_scales))
    x, y = moved.points[:, :2].T
    return paths.with_columns(x=x, y=y, tolerance=_STROKE.tolerance * length_scales)


def _mark_junctions(paths: PolylineArray, meeting_points: list[complex]) -> None:
    """Snap the nearest point of each line within a pixel of a meeting point to it, and mark it, in place."""
    if not meeting_points:
        return
    from scipy.spatial import KDTree

    targets = to_xy(np.array(meeting_points))
    distances, nearest = KDTree(targets).query(paths.points[:, :2], distance_upper_bound=1.0)
    candidates = np.flatnonzero(np.isfinite(distances))
    candidates = candidates[np.argsort(distances[candidates])]
    line_target_pairs = np.column_stack([paths.get_line_indices()[candidates], nearest[candidates]])
    snapped = candidates[np.unique(line_target_pairs, axis=0, return_index=True)[1]]
    paths.points[snapped, :2], paths.get_column("junction")[snapped] = targets[nearest[snapped]], 1
