"""Converts a label image to boundaries by crack following, boundaries to polygons, and polygons to labels.

Regions are 4-connected. Four boundaries end where pixels touch only diagonally, so the squares of a
chessboard stay separate, and a region that touches itself there gets a hole, not a self-intersecting ring.
"""

from typing import NamedTuple

import numpy as np
import shapely

from edgehub._utils.jit import compiled
from edgehub.geometry.components import label_components
from edgehub.geometry.fitting.runs import concatenate_ranges
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.shapely_conversion import to_shapely_polygons

OUTSIDE_LABEL = -1
"""The label of everything outside the image."""

_NO_JUNCTION = -1
_MIN_REPAIRED_AREA = 0.5  # square pixels; a smaller loop, where a refined boundary crosses itself, is dropped


class Boundaries(NamedTuple):
    """The B boundaries between the connected components of a label image.

    Attributes:
        paths: An open line between two junctions, or a closed loop, with all columns. There is a point midway
            between each pair of adjacent pixels that differ. An open line also includes its junctions, which
            lie at pixel corners and are marked as corners. The image's four corners are junctions.
        side_labels: (B, 2): the label on the left and on the right, as displayed, or `OUTSIDE_LABEL`.
        side_components: (B, 2): the same for components. They are in raster order, and the outside is 0.
        junctions: (B, 2): an identifier of the junction at the start and at the end.
        directions: (B, 2): the direction in which the boundary leaves those junctions, from 0 to 3 for right,
            down, left and up.
        component_map: Int32, (H, W): each pixel's component.
    """

    paths: PolylineArray
    side_labels: np.ndarray
    side_components: np.ndarray
    junctions: np.ndarray
    directions: np.ndarray
    component_map: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.component_map.shape

    @property
    def on_image_border(self) -> np.ndarray:
        return (self.side_labels == OUTSIDE_LABEL).any(1)


def trace_boundaries(labels: np.ndarray) -> Boundaries:
    """Return the boundaries of non-negative integer `labels`, (H, W). A label may have many components."""
    height, width = labels.shape
    padded = np.full((height + 2, width + 2), OUTSIDE_LABEL, np.int32)
    padded[1:-1, 1:-1] = labels
    components, component_labels = label_components(padded)
    crack_count = np.count_nonzero(padded[1:] != padded[:-1])
    crack_count += np.count_nonzero(padded[:, 1:] != padded[:, :-1])

    points, records = np.empty((3 * crack_count, 2)), np.empty((crack_count + 1, 7), np.int64)
    count = _follow_cracks(
        components.ravel(), width + 2, np.zeros(components.size, np.uint8), points, records
    )
    offsets = records[: count + 1, 0].copy()
    sides, junctions, directions = records[:count, 1:3], records[:count, 3:5], records[:count, 5:]
    closed = junctions[:, 0] == _NO_JUNCTION
    is_endpoint = np.zeros(offsets[-1])
    is_endpoint[offsets[:-1][~closed]] = is_endpoint[offsets[1:][~closed] - 1] = 1
    paths = PolylineArray(points[: offsets[-1]], offsets, closed)
    paths = paths.with_columns(corner=is_endpoint, junction=is_endpoint)
    return Boundaries(paths, component_labels[sides], sides, junctions, directions, components[1:-1, 1:-1])


@compiled
def _follow_cracks(
    components: np.ndarray, width: int, visited: np.ndarray, points: np.ndarray, records: np.ndarray
) -> int:
    """Fill `points` and `records`, and return the number of boundaries.

    A crack is the side that two pixels of different components share. A vertex, where cracks meet, has the
    flat index of the pixel to its upper left, and one bit in `visited` for each direction. A boundary's
    record contains the index of its first point, two components, two junctions and two directions.
    """
    steps = (1, width, -1, -width)
    left_pixels = (1, width + 1, width, 0)  # The next direction's entry is the pixel on the right.
    count = point_count = 0
    for is_loop_pass in range(2):  # The cracks that no junction leads to form loops.
        for start in range(len(components) - width - 1):
            if (
                components[start]
                == components[start + 1]
                == components[start + width]
                == components[start + width + 1]
            ):
                continue
            for start_direction in range(4):
                left = components[start + left_pixels[start_direction]]
                right = components[start + left_pixels[(start_direction + 1) & 3]]
                if left == right or visited[start] >> start_direction & 1:
                    continue
                vertex, direction, first_point = start, start_direction, point_count
                while True:
                    degree = outside_count = next_direction = 0
                    for candidate in range(4):
                        component = components[vertex + left_pixels[candidate]]
                        outside_count += component == 0
                        if component != components[vertex + left_pixels[(candidate + 1) & 3]]:
                            degree += 1
                            next_direction = next_direction if candidate == direction ^ 2 else candidate
                    is_junction = degree > 2 or outside_count == 3
                    x, y = vertex % width - 0.5, vertex // width - 0.5
                    if is_junction:
                        points[point_count, 0], points[point_count, 1] = x, y
                        point_count += 1
                    if point_count > first_point + is_junction:
                        if is_junction or vertex == start:
                            break
                        direction = next_direction
                    elif not (is_junction or is_loop_pass):
                        break
                    points[point_count, 0] = x + 0.5 * ((direction == 0) - (direction == 2))
                    points[point_count, 1] = y + 0.5 * ((direction == 1) - (direction == 3))
                    visited[vertex] |= 1 << direction
                    vertex, point_count = vertex + steps[direction], point_count + 1
                    visited[vertex] |= 1 << (direction ^ 2)
                if point_count == first_point:
                    break
                records[count, 0], records[count, 1], records[count, 2] = first_point, left, right
                records[count, 3], records[count, 4] = _NO_JUNCTION if is_loop_pass else start, vertex
                records[count, 5], records[count, 6] = start_direction, direction ^ 2
                count += 1
    records[count, 0] = point_count
    return count


def build_polygons(
    boundaries: Boundaries,
    refined_paths: PolylineArray,
    colours: np.ndarray,
    label_mask: np.ndarray | None = None,
) -> PolygonArray:
    """Return a polygon for each connected component, in raster order.

    Args:
        boundaries: From `trace_boundaries`.
        refined_paths: The same lines in the same order, with any number of points. The endpoints at each
            junction move to their mean, and boundaries on the image border move back onto it.
        colours: RGBA for each label.
        label_mask: Whether each label produces polygons. By default, all do.
    """
    labels = boundaries.side_labels.ravel()
    is_selected = (labels != OUTSIDE_LABEL) & (True if label_mask is None else label_mask[labels])
    if not is_selected.any():
        return EMPTY_POLYGONS
    half_edges, ring_offsets = _link_half_edges(boundaries, np.flatnonzero(is_selected))
    rings = _assemble_rings(_snap_endpoints(boundaries, refined_paths), half_edges, ring_offsets)

    # The shoelace formula gives the orientation: as displayed, an exterior ring runs counter-clockwise.
    starts, ends = boundaries.paths.get_edges()
    cross_products = starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]
    signed_areas = np.add.reduceat(cross_products, boundaries.paths.offsets[:-1])
    signs = 1 - 2 * (half_edges % 2)
    is_hole = np.add.reduceat(signed_areas[half_edges // 2] * signs, ring_offsets[:-1]) > 0

    first_half_edges = half_edges[ring_offsets[:-1]]
    order = np.lexsort((is_hole, boundaries.side_components.ravel()[first_half_edges]))
    exteriors = np.flatnonzero(~is_hole[order])
    polygon_colours = np.asarray(colours, np.uint8)[labels[first_half_edges[order[exteriors]]]]
    return _make_valid(PolygonArray(rings.select(order), np.append(exteriors, len(order)), polygon_colours))


def _link_half_edges(boundaries: Boundaries, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `selected` half-edges in the order of their rings, and the offsets of the rings.

    Half-edge 2n is boundary n, and 2n + 1 is its reverse. Each belongs to the component on its left.
    """
    is_loop = boundaries.paths.closed[selected // 2]
    half_edges, loops = selected[~is_loop], selected[is_loop]
    junctions, directions = boundaries.junctions.ravel(), boundaries.directions.ravel()
    components = boundaries.side_components.ravel()
    keys = 4 * junctions[half_edges] + directions[half_edges]
    order, successors = np.argsort(keys), np.zeros(len(half_edges), int)
    # The rightmost turn is assigned last, which separates the two rings where a component touches itself.
    for turn in (1, 2, 3):
        queries = 4 * junctions[half_edges ^ 1] + (directions[half_edges ^ 1] + turn) % 4
        matches = order[np.searchsorted(keys, queries, sorter=order) % max(len(keys), 1)]
        is_match = (keys[matches] == queries) & (components[half_edges[matches]] == components[half_edges])
        successors[is_match] = matches[is_match]

    sequence: list[int] = []
    ring_starts = []
    unvisited = successors.tolist()
    for index in range(len(unvisited)):
        if unvisited[index] >= 0:
            ring_starts.append(len(sequence))
        while unvisited[index] >= 0:
            sequence.append(index)
            unvisited[index], index = -1, unvisited[index]
    loop_offsets = len(half_edges) + np.arange(len(loops) + 1)
    return np.append(half_edges[sequence], loops), np.append(np.array(ring_starts, int), loop_offsets)


def _snap_endpoints(boundaries: Boundaries, refined: PolylineArray) -> PolylineArray:
    """Make the endpoints at each junction coincide, and straighten the boundaries on the image border."""
    points, is_open, on_border = refined.points.copy(), ~refined.closed, boundaries.on_image_border
    endpoints, original_endpoints = (
        np.column_stack([paths.offsets[:-1], paths.offsets[1:] - 1])[is_open].ravel()
        for paths in (refined, boundaries.paths)
    )
    junctions = np.unique(boundaries.junctions[is_open].ravel(), return_inverse=True)[1]
    is_interior = np.repeat(~on_border[is_open], 2)
    interior_counts = np.maximum(np.bincount(junctions, is_interior)[junctions], 1)
    for axis, size in enumerate(boundaries.shape[::-1]):
        np.clip(points[:, axis], -0.5, size - 0.5, out=points[:, axis])
        means = np.bincount(junctions, points[endpoints, axis] * is_interior)[junctions] / interior_counts
        originals = boundaries.paths.points[original_endpoints, axis]
        points[endpoints, axis] = np.where((originals == -0.5) | (originals == size - 0.5), originals, means)
    snapped = refined._replace(points=points)
    snapped.get_column("corner")[endpoints] = snapped.get_column("junction")[endpoints] = 1

    firsts, edge_counts = refined.offsets[:-1][on_border], np.diff(refined.offsets)[on_border] - 1
    rows, lines, _ = concatenate_ranges(firsts + 1, edge_counts - 1)
    starts, ends = points[firsts[lines], :2], points[(firsts + edge_counts)[lines], :2]
    points[rows, :2] = starts + (ends - starts) * ((rows - firsts[lines]) / edge_counts[lines])[:, None]
    snapped.get_column("corner")[rows] = 0
    return snapped


def _assemble_rings(paths: PolylineArray, half_edges: np.ndarray, ring_offsets: np.ndarray) -> PolylineArray:
    lines, is_reversed = half_edges // 2, half_edges % 2 > 0
    counts = np.diff(paths.offsets)[lines] - ~paths.closed[lines]  # The next half-edge has the last point.
    # A range of negated indices runs backwards.
    firsts = np.where(is_reversed, 1 - paths.offsets[lines + 1], paths.offsets[lines])
    rows, _, _ = concatenate_ranges(firsts, counts)
    points = paths.points.take(np.abs(rows), 0)
    return PolylineArray(points, compute_offsets(counts)[ring_offsets], np.ones(len(ring_offsets) - 1, bool))


def _make_valid(polygons: PolygonArray) -> PolygonArray:
    """Split each polygon whose refined boundaries cross into valid polygons."""
    rings = _pad_short_rings(polygons.rings)
    geometries = to_shapely_polygons(polygons._replace(rings=rings))
    is_valid = shapely.is_valid(geometries)
    if is_valid.all():
        return polygons
    invalid = np.flatnonzero(~is_valid)
    repaired = shapely.make_valid(geometries[invalid], method="structure", keep_collapsed=False)
    parts, part_sources = shapely.get_parts(repaired, return_index=True)
    is_large_part = shapely.area(parts) >= _MIN_REPAIRED_AREA
    parts, part_sources = parts[is_large_part], invalid[part_sources[is_large_part]]
    loops, loop_parts = shapely.get_rings(shapely.orient_polygons(parts, exterior_cw=True), return_index=True)
    is_large_loop = shapely.area(shapely.polygons(loops)) >= _MIN_REPAIRED_AREA
    loops, loop_parts = loops[is_large_loop], loop_parts[is_large_loop]

    ring_polygons = polygons.get_polygon_indices()
    is_valid_ring = is_valid[ring_polygons]
    repaired_rings = _restore_columns(loops, rings.select(~is_valid_ring).points)
    sources = np.append(ring_polygons[is_valid_ring], part_sources[loop_parts])
    is_exterior = np.append(
        np.diff(ring_polygons, prepend=-1)[is_valid_ring], np.diff(loop_parts, prepend=-1)
    )
    order = np.argsort(sources, kind="stable")
    exteriors = np.flatnonzero(is_exterior[order])
    rings = PolylineArray.concatenate([rings.select(is_valid_ring), repaired_rings]).select(order)
    return PolygonArray(rings, np.append(exteriors, len(order)), polygons.colours[sources[order[exteriors]]])


def _pad_short_rings(rings: PolylineArray) -> PolylineArray:
    """Repeat points so that each ring has the three that shapely requires."""
    counts = np.diff(rings.offsets)
    if counts.min() >= 3:
        return rings
    indices, lines, _ = concatenate_ranges(np.zeros_like(counts), counts.clip(3))
    rows = rings.offsets[lines] + indices % counts[lines]
    return PolylineArray(rings.points[rows], compute_offsets(counts.clip(3)), rings.closed)


def _restore_columns(loops: np.ndarray, original_points: np.ndarray) -> PolylineArray:
    """Convert shapely rings. A point in `original_points` keeps its columns; a new one is a corner."""
    coordinates, loop_indices = shapely.get_coordinates(loops, return_index=True)
    coordinates = coordinates[np.diff(loop_indices, append=-1) == 0]  # Shapely repeats the first point.
    keys, queries = original_points[:, 0] + 1j * original_points[:, 1], coordinates @ (1, 1j)
    order = np.argsort(keys)
    matches = order[np.searchsorted(keys, queries, sorter=order) % len(keys)]
    offsets = compute_offsets(np.bincount(loop_indices) - 1)
    rings = PolylineArray(original_points[matches], offsets, np.ones(len(loops), bool))
    rings.points[:, :2] = coordinates
    rings.get_column("corner")[keys[matches] != queries] = 1
    return rings


def rasterise_polygons(polygons: PolygonArray, shape: tuple[int, ...]) -> np.ndarray:
    """Fill polygons by scanlines, with the even-odd rule.

    Returns:
        Int32, (H, W): 1 plus the index of the polygon that contains each pixel's centre, or 0 if none does.
    """
    height, width = shape[:2]
    starts, ends = (points[:, :2] for points in polygons.rings.get_edges())
    # Orient each edge downward, so that two neighbours round a shared edge identically.
    is_downward = (starts[:, 1] < ends[:, 1])[:, None]
    upper, lower = np.where(is_downward, starts, ends), np.where(is_downward, ends, starts)
    top, bottom = (np.ceil(points[:, 1]).clip(0, height).astype(int) for points in (upper, lower))
    y, edges, _ = concatenate_ranges(top, bottom - top)
    (x0, y0), (dx, dy) = upper[edges].T, (lower - upper)[edges].T
    x = np.ceil(x0 + (y - y0) / dy * dx).clip(0, width).astype(int)

    increments = np.searchsorted(polygons.rings.offsets[polygons.offsets], edges, "right")
    order = np.lexsort((x, y, increments))
    increments[order[1::2]] *= -1  # Along a row, every second crossing leaves the polygon.
    differences = np.zeros((height, width + 1), np.int32)
    np.add.at(differences, (y, x), increments.astype(np.int32))
    labels = differences[:, :-1].cumsum(1, dtype=np.int32)
    labels[labels > len(polygons.colours)] = 0
    return labels


def get_polygon_labels(polygons: PolygonArray, labels: np.ndarray) -> np.ndarray:
    """Return the largest of the (H, W) `labels` inside each polygon, or 0 if it covers no pixel."""
    polygon_labels = np.zeros(len(polygons.colours) + 1, labels.dtype)
    np.maximum.at(polygon_labels, rasterise_polygons(polygons, labels.shape).ravel(), labels.ravel())
    return polygon_labels[1:]
