"""Joins skeleton branches into lines by good continuation, and reconnects the lines after refinement.

The ends of a branch have the indices `2 * branch` (its first pixel) and `2 * branch + 1` (its last), so
`end ^ 1` is the opposite end. `partners[end]` is the end in which a line continues through a junction.
"""

from typing import NamedTuple

import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.tracing.skeleton import Branches


class JoinParameters(NamedTuple):
    """Thresholds for pairing branches at junctions."""

    max_link_length: int = 3  # map pixels, between the two junctions that thinning makes of a crossing
    min_crossing_branch_length: int = 10  # map pixels
    max_collinear_cosine: float = -0.8  # between the directions of two ends that continue each other
    strength_cost: float = 4  # cosines; halving the strength costs as much as a right angle


class EndpointParameters(NamedTuple):
    """Thresholds for reconnecting endpoints and removing duplicate lines."""

    max_border_distance: float = 4.0  # map pixels by which thinning shortens a line at the image border
    max_snap_distance: float = 5.0  # map pixels by which refinement separates an endpoint from its junction
    blend_ratio: float = 3  # an endpoint's displacement is blended over this multiple of its length
    max_self_distance_ratio: float = 0.6  # distance over arc length, below which a line can meet itself
    max_duplicate_distance: float = 1.5  # image pixels; closer edges cannot be resolved


_JOIN = JoinParameters()
_ENDPOINT = EndpointParameters()

_MAX_DEGREE = 4  # of a skeleton pixel
_UNPAIRED, _REMOVED = -1, -2  # special values of `partners`
_DUPLICATE_PROBES = (0.5, 0.3, 0.7, 0.1, 0.9)  # fractions of a line's length
_EPSILON = 1e-9


class LineGraph(NamedTuple):
    """Lines and their connectivity.

    Attributes:
        paths: The lines, in map pixels.
        adjacent_lines: (lines, 2) for both endpoints of each line, the line on which it ends, or -1.
        crossings: (crossings, 2) the indices of the two points, one on each line, at which lines cross.
    """

    paths: PolylineArray
    adjacent_lines: np.ndarray
    crossings: np.ndarray


def join_branches(branches: Branches) -> LineGraph:
    """Join the branches that continue each other in direction and strength."""
    counts, directions = np.diff(branches.offsets), branches.compute_directions().reshape(-1, 2)
    nodes = branches.label_nodes()
    partners = np.full(nodes.size, _UNPAIRED)
    _pair_across_links(partners, nodes, directions, counts)
    strengths = np.add.reduceat(branches.values[branches.pixels], branches.offsets[:-1]) / counts
    _pair_at_junctions(partners, nodes, directions, strengths.repeat(2))

    # From here on, arrays have a row for each branch in the order in which the lines traverse them.
    entries, branch_lines = np.empty(len(counts), np.int64), np.full(len(counts), -1)
    entries = entries[: _follow_partners(partners, entries, branch_lines)]
    exits, order, is_reversed = entries ^ 1, entries // 2, entries % 2 == 1
    lines = branch_lines[order]
    # A junction pixel belongs to both of its branches, so the later branch skips it.
    is_continuation = partners[entries] >= 0
    sizes = counts[order] - is_continuation
    offsets = compute_offsets(sizes)
    steps = np.arange(offsets[-1]) - np.repeat(offsets[:-1] - is_continuation, sizes)
    starts = np.where(is_reversed, branches.offsets[order + 1] - 1, branches.offsets[order])
    pixels = branches.pixels[np.repeat(starts, sizes) + np.repeat(1 - 2 * is_reversed, sizes) * steps]

    line_starts = np.flatnonzero(np.diff(lines, prepend=-1, append=-1))
    points = np.column_stack([branches.to_coordinates(pixels), branches.values[pixels]])
    paths = PolylineArray(points, offsets[line_starts], is_continuation[line_starts[:-1]])

    # A line passes through a junction at the last point of a branch whose exit is paired.
    passing = np.flatnonzero(partners[exits] >= 0)
    passing_at_node = np.full(nodes.size, -1)
    for ends in (exits[passing], partners[exits[passing]]):
        passing_at_node[nodes[ends]] = passing
    line_ends = np.column_stack([entries[line_starts[:-1]], exits[line_starts[1:] - 1]])
    passing_at_end = passing_at_node[nodes[line_ends]]
    adjacent_lines = np.where(paths.closed[:, None] | (passing_at_end < 0), -1, lines[passing_at_end])
    also_passing = passing_at_node[nodes[exits[passing]]]
    crossings = offsets[1:][np.column_stack([passing, also_passing])[passing != also_passing]] - 1
    return LineGraph(paths, adjacent_lines, crossings)


def _pair_across_links(
    partners: np.ndarray, nodes: np.ndarray, directions: np.ndarray, counts: np.ndarray
) -> None:
    """Restore the crossings that thinning split into two junctions with a short link between them."""
    ends_by_node, degrees = np.argsort(nodes, kind="stable"), np.bincount(nodes)
    node_pairs = nodes.reshape(-1, 2)
    joins_two_forks = (degrees[node_pairs] == 3).all(1) & (node_pairs[:, 0] != node_pairs[:, 1])
    links = np.flatnonzero((counts <= _JOIN.max_link_length) & joins_two_forks)
    ends = ends_by_node[compute_offsets(degrees)[node_pairs[links], None] + np.arange(3)]
    ends = ends[ends // 2 != links[:, None, None]].reshape(-1, 2, 2)  # link, junction, other branch
    near_ends = ends[:, 0]

    def is_collinear(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.vecdot(directions[first], directions[second]) < _JOIN.max_collinear_cosine

    is_long = (counts[ends // 2] > _JOIN.min_crossing_branch_length).all((1, 2))
    is_crossbar = is_collinear(near_ends[:, 0], near_ends[:, 1])  # as in the letter H
    for far_ends in (ends[:, 1], ends[:, 1, ::-1]):
        is_crossing = is_long & ~is_crossbar & is_collinear(near_ends, far_ends).all(1)
        is_crossing &= partners[2 * links] == _UNPAIRED
        partners[near_ends[is_crossing]] = far_ends[is_crossing]
        partners[far_ends[is_crossing]] = near_ends[is_crossing]
        partners.reshape(-1, 2)[links[is_crossing]] = _REMOVED


def _pair_at_junctions(
    partners: np.ndarray, nodes: np.ndarray, directions: np.ndarray, strengths: np.ndarray
) -> None:
    """Pair the ends at each junction greedily: loops first, then by change of direction and strength."""
    ends = np.argsort(nodes, kind="stable")
    pairs = np.concatenate([np.column_stack([ends[:-k], ends[k:]]) for k in range(1, _MAX_DEGREE)])
    pairs = pairs[nodes[pairs[:, 0]] == nodes[pairs[:, 1]]]
    is_loop = pairs[:, 0] // 2 == pairs[:, 1] // 2
    strength_drops = 1 - strengths[pairs].min(1) / strengths[pairs].max(1, initial=_EPSILON)
    cosines = np.vecdot(directions[pairs[:, 0]], directions[pairs[:, 1]])
    pairs = pairs[np.lexsort([cosines + _JOIN.strength_cost * strength_drops**2, ~is_loop])]
    for _ in range(_MAX_DEGREE // 2):
        pairs = pairs[(partners[pairs] == _UNPAIRED).all(1)]
        best = pairs[np.unique(nodes[pairs[:, 0]], return_index=True)[1]]
        partners[best] = best[:, ::-1]


@compiled
def _follow_partners(partners: np.ndarray, entries: np.ndarray, branch_lines: np.ndarray) -> int:
    """List the ends through which the lines enter their branches, open lines first. Return the count."""
    count = line = 0
    for is_loop_pass in range(2):
        for start in range(partners.size):
            can_start = partners[start] == _UNPAIRED or (is_loop_pass > 0 and partners[start] >= 0)
            if can_start and branch_lines[start >> 1] < 0:
                end = start
                while end >= 0 and branch_lines[end >> 1] < 0:
                    branch_lines[end >> 1], entries[count] = line, end
                    end, count = partners[end ^ 1], count + 1
                line += 1
    return count


def snap_endpoints(
    paths: PolylineArray, graph: LineGraph, image_shape: tuple[int, ...], scale: float
) -> PolylineArray:
    """Move endpoints onto their adjacent lines or the image border, and remove duplicate lines.

    Args:
        paths: The lines of `graph` after subpixel refinement, in image pixels.
        graph: Their connectivity.
        image_shape: The shape of the image.
        scale: Image pixels per map pixel.

    Returns:
        The lines, with the column `junction` set.
    """
    paths = paths.with_columns()
    points, is_junction, counts = paths.points, paths.get_column("junction"), np.diff(paths.offsets)
    max_distance = _ENDPOINT.max_snap_distance * scale
    _extend_to_border(paths, graph.adjacent_lines < 0, image_shape, _ENDPOINT.max_border_distance * scale)

    is_unique = ~_find_duplicate_lines(paths, graph.adjacent_lines)
    lines, sides = np.nonzero((graph.adjacent_lines >= 0) & is_unique[:, None])
    ends = paths.offsets[lines + sides] - sides
    targets = _find_nearest_points(
        paths, points[ends], graph.adjacent_lines[lines, sides], ends, max_distance
    )
    lines, sides, ends, targets = (array[targets >= 0] for array in (lines, sides, ends, targets))
    # Blend each displacement into the line, so that it leaves no kink.
    displacements = points[targets, :2] - points[ends, :2]
    spans = np.minimum(_ENDPOINT.blend_ratio * np.hypot(*displacements.T), counts[lines] // 2 - 1)
    spans = spans.astype(np.int64) + 1
    owners, steps = np.nonzero(np.arange(spans.max(initial=0)) < spans[:, None])
    weights = 1 - steps / spans[owners]
    points[ends[owners] + steps * (1 - 2 * sides[owners]), :2] += displacements[owners] * weights[:, None]
    points[ends, :2] = points[targets, :2]  # the targets may have moved with their own lines' endpoints
    is_junction[ends] = is_junction[targets] = 1

    indices = graph.crossings.ravel()
    queries = (graph.paths.points[indices] + 0.5) * scale - 0.5
    lines = graph.paths.get_line_indices()[indices]
    crossings = _find_nearest_points(paths, queries, lines, np.full(len(indices), -1), max_distance)
    is_junction[crossings[crossings >= 0]] = 1
    return paths.select(is_unique)


def _extend_to_border(
    paths: PolylineArray, is_free: np.ndarray, image_shape: tuple[int, ...], max_distance: float
) -> None:
    """Clip the points to the image, and extend free endpoints that point towards its border, in place."""
    points, lower, upper = paths.points, np.array([-0.5, -0.5]), np.subtract(image_shape[1::-1], 0.5)
    points[:, :2] = points[:, :2].clip(lower, upper)
    chord_lengths = np.minimum(np.diff(paths.offsets) - 1, round(2 * max_distance))
    for side, ends in enumerate((paths.offsets[:-1], paths.offsets[1:] - 1)):
        directions = points[ends, :2] - points[ends + chord_lengths * (1 - 2 * side), :2]
        directions /= np.maximum(np.hypot(*directions.T), _EPSILON)[:, None]
        axis_distances = np.abs(np.where(directions > 0, upper, lower) - points[ends, :2])
        distances = (axis_distances / np.maximum(np.abs(directions), _EPSILON)).min(1)
        is_extended = (distances < max_distance) & ~paths.closed & is_free[:, side]
        points[ends[is_extended], :2] += (directions * distances[:, None])[is_extended]


def _find_duplicate_lines(paths: PolylineArray, adjacent_lines: np.ndarray) -> np.ndarray:
    """Return a mask of the lines that were refined onto the same edge as the longer line they branch from."""
    counts, parents = np.diff(paths.offsets), adjacent_lines.max(1)
    has_one_parent = (parents >= 0) & ((adjacent_lines < 0) | (adjacent_lines == parents[:, None])).all(1)
    lines = np.flatnonzero(has_one_parent & (counts < counts[parents]))
    for fraction in _DUPLICATE_PROBES:
        probes = paths.offsets[lines] + (fraction * (counts[lines] - 1)).astype(np.int64)
        nearest = _find_nearest_points(
            paths, paths.points[probes], parents[lines], probes, _ENDPOINT.max_duplicate_distance
        )
        lines = lines[nearest >= 0]
    return np.isin(np.arange(len(counts)), lines)


def _find_nearest_points(
    paths: PolylineArray, queries: np.ndarray, lines: np.ndarray, origins: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return the index of the point nearest to each query on the corresponding line, or -1.

    `origins` has the point index of each query, or -1. A query ignores its own neighbours along its line.
    """
    nearest, queries = np.full(len(lines), -1), np.ascontiguousarray(queries)
    _search_lines(paths.points, paths.offsets, queries, lines, origins, max_distance**2, nearest)
    return nearest


@compiled
def _search_lines(
    points: np.ndarray,
    offsets: np.ndarray,
    queries: np.ndarray,
    lines: np.ndarray,
    origins: np.ndarray,
    max_squared_distance: float,
    nearest: np.ndarray,
) -> None:
    for n in range(lines.size):
        best, start, stop = max_squared_distance, offsets[lines[n]], offsets[lines[n] + 1]
        is_same_line = start <= origins[n] < stop
        for i in range(start, stop):
            dx, dy = points[i, 0] - queries[n, 0], points[i, 1] - queries[n, 1]
            squared, limit = dx * dx + dy * dy, _ENDPOINT.max_self_distance_ratio * (i - origins[n])
            if squared < best and not (is_same_line and squared > limit * limit - 1):
                best, nearest[n] = squared, i
