"""Merging, splitting, hole filling and combination of polygons.

Each result is again valid and free of overlaps. Points on an unchanged outline retain their coordinates and
corner flags, so the same segments are fitted to them.
"""

import numpy as np
import shapely
import shapely.ops

from edgehub.errors import UsageError
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import compute_offsets
from edgehub.geometry.shapely_conversion import (
    MIN_CORNER_ANGLE,
    copy_point_attributes,
    from_shapely_geometries,
    to_shapely_polygons,
    to_shapely_rings,
)

# All lengths are in pixels.
_CONTACT_DISTANCE = 1e-6
_MAX_EDGE_LENGTH = 2.0  # Traced points are closer than this, so only new edges are subdivided.
_GAP_WIDTH_MARGIN = 2.0  # A gap is filled where it is at most this much wider than its minimum width.
_MIN_FRAGMENT_WIDTH = 1.0  # the mean width of what remains of an overlapped polygon


def merge_polygons(polygons: PolygonArray, indices: np.ndarray, max_gap: float) -> PolygonArray:
    """Replace the polygons at the sorted, unique `indices` by their union, at the first of those indices.

    Gaps of up to `max_gap` between them are filled. The union has the colour of its largest polygon.

    Raises:
        UsageError: The polygons are further apart than `max_gap`, or other polygons separate them.
    """
    geometries = to_shapely_polygons(polygons)
    sources = shapely.segmentize(geometries[indices], _MAX_EDGE_LENGTH)
    others = np.delete(geometries, indices)
    neighbours = shapely.union_all(others[shapely.dwithin(others, shapely.multipolygons(sources), max_gap)])
    bridges, gap_width = _create_bridges(shapely.union_all(sources), max_gap)
    bridges = shapely.difference(bridges, neighbours)
    parts = shapely.get_parts(shapely.union_all([*sources, *bridges]))
    parts = parts[shapely.intersects(parts, shapely.multipoints(shapely.point_on_surface(sources)))]
    if len(parts) > 1:
        gap = shapely.distance(parts[0], parts[1:]).min()
        reason = f"a gap of {gap:.1f} pixels exceeds max_gap={max_gap:g}"
        raise UsageError(
            f"cannot merge the shapes {indices.tolist()}: "
            f"{reason if gap > max_gap else 'another shape lies between them'}"
        )
    union = _fill_seam_holes(parts[0], sources, neighbours, gap_width + _GAP_WIDTH_MARGIN)
    largest_index = indices[shapely.area(sources).argmax()]
    merged = _rebuild_polygons([union], polygons.select(indices), polygons.colours[largest_index])
    _update_seam_corners(merged, np.append(sources, bridges), neighbours)
    order = np.arange(len(geometries))
    order[indices[0]] = len(geometries)
    return PolygonArray.concatenate([polygons, merged]).select(np.delete(order, indices[1:]))


def split_polygon(polygons: PolygonArray, index: int, polyline: np.ndarray) -> PolygonArray:
    """Cut a polygon along (N, 2) points. Its largest part stays at `index`, and the others are appended.

    Raises:
        UsageError: `polyline` does not divide the polygon.
    """
    geometries = to_shapely_polygons(polygons)
    geometry = geometries[index]
    cut = shapely.LineString(_extend_to_boundary(_extend_to_boundary(polyline, geometry)[::-1], geometry))
    parts = shapely.get_parts(shapely.ops.split(geometry, cut))
    parts = parts[shapely.area(parts) > _CONTACT_DISTANCE]
    if len(parts) < 2:
        raise UsageError(f"polyline does not divide shape {index}; it must cross the shape from side to side")
    # A neighbour gets the cut's ends as vertices too, so that the shared boundary remains identical.
    vertices = shapely.points(shapely.get_coordinates(parts))
    is_end = shapely.dwithin(vertices, cut, _CONTACT_DISTANCE)
    is_end[is_end] = shapely.dwithin(vertices[is_end], geometry.boundary, _CONTACT_DISTANCE)
    ends = shapely.multipoints(vertices[is_end])
    replacements = {index: parts[np.argsort(-shapely.area(parts), kind="stable")]}
    for neighbour in np.flatnonzero(shapely.dwithin(geometries, ends, _CONTACT_DISTANCE)).tolist():
        replacements.setdefault(neighbour, [shapely.snap(geometries[neighbour], ends, _CONTACT_DISTANCE)])

    order = list(range(len(geometries)))
    for source, replacement in replacements.items():
        rebuilt = _rebuild_polygons(
            replacement, polygons.select(np.array([source])), polygons.colours[source]
        )
        is_junction = shapely.dwithin(shapely.points(rebuilt.rings.points[:, :2]), ends, _CONTACT_DISTANCE)
        rebuilt.rings.get_column("corner")[is_junction] = rebuilt.rings.get_column("junction")[
            is_junction
        ] = 1
        order[source], *appended = range(len(polygons.colours), len(polygons.colours) + len(rebuilt.colours))
        order += appended
        polygons = PolygonArray.concatenate([polygons, rebuilt])
    return polygons.select(np.array(order))


def remove_holes(polygons: PolygonArray, ring_mask: np.ndarray) -> PolygonArray:
    """Remove the holes that the boolean `ring_mask` selects, and the polygons that lie inside them."""
    is_removed = ring_mask.copy()
    is_removed[polygons.offsets[:-1]] = False
    if not is_removed.any():
        return polygons
    holes = shapely.polygons(to_shapely_rings(polygons.rings.select(is_removed)))
    tree = shapely.STRtree(shapely.point_on_surface(to_shapely_polygons(polygons)))
    ring_counts = np.bincount(polygons.get_polygon_indices()[~is_removed])
    filled = PolygonArray(polygons.rings.select(~is_removed), compute_offsets(ring_counts), polygons.colours)
    return filled.select(np.setdiff1d(np.arange(len(ring_counts)), tree.query(holes, "contains")[1]))


def append_polygons(polygons: PolygonArray, additions: PolygonArray) -> PolygonArray:
    """Return `polygons` unchanged, followed by the parts of `additions` that no earlier polygon covers."""
    count, arrays = len(polygons.colours), [polygons]
    geometries = np.append(to_shapely_polygons(polygons), to_shapely_polygons(additions))
    tree = shapely.STRtree(geometries)
    for index, geometry in enumerate(geometries[count:]):
        addition = additions.select(slice(index, index + 1))
        matches = tree.query(geometry, "intersects")
        covered = shapely.union_all(geometries[matches[matches < count + index]])
        if shapely.intersection(geometry, covered).area > _CONTACT_DISTANCE:
            parts = shapely.get_parts(shapely.difference(geometry, covered))
            parts = parts[2 * shapely.area(parts) > _MIN_FRAGMENT_WIDTH * shapely.length(parts)]
            addition = _rebuild_polygons(parts, addition, addition.colours[0])
        arrays.append(addition)
    return PolygonArray.concatenate(arrays)


def _rebuild_polygons(
    geometries: np.ndarray | list, sources: PolygonArray, colour: np.ndarray
) -> PolygonArray:
    """Convert shapely polygons, with the attributes of the points that they share with `sources`."""
    colours = np.tile(colour, (len(geometries), 1))
    polygons, _ = from_shapely_geometries(np.array(geometries, object), colours, _MAX_EDGE_LENGTH)
    rings, source_rings = polygons.rings, sources.rings
    if len(rings.closed):
        # A ring is fitted within its minimum tolerance, so it takes the largest among its source rings.
        tolerances = np.minimum.reduceat(source_rings.get_column("tolerance"), source_rings.offsets[:-1])
        rings.get_column("tolerance")[:] = 0
        copy_point_attributes(
            source_rings.with_columns(tolerance=tolerances[source_rings.get_line_indices()]), rings
        )
        inherited = np.maximum.reduceat(rings.get_column("tolerance"), rings.offsets[:-1])
        tolerances = np.where(inherited > 0, inherited, tolerances.max())
        rings.get_column("tolerance")[:] = tolerances[rings.get_line_indices()]
    return polygons


def _create_bridges(union: shapely.Geometry, max_gap: float) -> tuple[np.ndarray, float]:
    """Connect the parts of `union` along a minimum spanning tree, by Kruskal's algorithm.

    Returns:
        For each gap, the union of the short Delaunay triangles that span it; and the widest gap's width.
    """
    parts = shapely.get_parts(union)
    pairs = shapely.STRtree(parts).query(parts, "dwithin", max_gap).T
    gaps = shapely.distance(*parts[pairs].T)
    components, bridges, gap_width = np.arange(len(parts)), [], 0.0
    for pair, gap in zip(pairs[gaps.argsort()], np.sort(gaps), strict=True):
        first, second = components[pair]
        if first == second:
            continue
        components[components == second], gap_width = first, gap
        triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipolygons(parts[pair])))
        vertices = shapely.get_coordinates(triangles).reshape(-1, 4, 2) @ (1, 1j)
        is_selected = abs(np.diff(vertices)).max(1) <= gap + _GAP_WIDTH_MARGIN
        for part in parts[pair]:
            is_selected &= np.isin(vertices, shapely.get_coordinates(part) @ (1, 1j)).any(1)
        bridges.append(shapely.union_all(triangles[is_selected]))
    return np.array(bridges, object), gap_width


def _fill_seam_holes(
    union: shapely.Polygon, sources: np.ndarray, neighbours: shapely.Geometry, max_width: float
) -> shapely.Polygon:
    """Fill the empty holes between `sources` that are narrower than `max_width`. Their own holes remain."""
    silhouettes = shapely.polygons(shapely.get_exterior_ring(sources))
    source_holes = shapely.difference(silhouettes, sources)
    retained = []
    for ring in union.interiors:
        hole = shapely.Polygon(ring)
        is_original = (shapely.area(shapely.intersection(source_holes, hole)) > _CONTACT_DISTANCE).any()
        is_occupied = hole.intersection(neighbours).area > _CONTACT_DISTANCE
        if is_original or is_occupied or not hole.buffer(-max_width / 2 - _CONTACT_DISTANCE).is_empty:
            retained.append(ring)
    return shapely.Polygon(union.exterior, retained)


def _update_seam_corners(merged: PolygonArray, components: np.ndarray, neighbours: shapely.Geometry) -> None:
    """Where two `components` met, retain a corner only if the outline turns or a neighbour begins."""
    rings = merged.rings
    points = shapely.points(rings.points[:, :2])
    shapely.prepare(components)
    is_seam_end = shapely.dwithin(components[:, None], points, _CONTACT_DISTANCE).sum(0) > 1
    is_seam_end &= ~shapely.dwithin(neighbours, points, _CONTACT_DISTANCE)
    successors, positions = rings.get_successor_indices(), rings.points[:, :2] @ (1, 1j)
    # Chords of two edges, because an edge that ends at a junction can be arbitrarily short.
    following = successors[successors]
    outgoing, incoming = positions[following] - positions, positions - positions[np.argsort(following)]
    is_sharp = abs(np.angle(outgoing * incoming.conj())) > MIN_CORNER_ANGLE
    rings.get_column("corner")[is_seam_end] = is_sharp[is_seam_end]
    rings.get_column("junction")[is_seam_end] = 0


def _extend_to_boundary(polyline: np.ndarray, polygon: shapely.Polygon) -> np.ndarray:
    """If `polyline` is open and ends inside `polygon`, extend its last edge to just beyond the boundary."""
    end = shapely.Point(polyline[-1])
    if (polyline[0] == polyline[-1]).all() or not polygon.dwithin(end, _CONTACT_DISTANCE):
        return polyline
    direction = polyline[-1] - polyline[(polyline != polyline[-1]).any(1)][-1]
    direction /= np.hypot(*direction)
    ray = shapely.LineString([polyline[-1], polyline[-1] + polygon.length * direction])
    crossings = ray.intersection(polygon.boundary)
    distance = 0 if crossings.is_empty else end.distance(crossings)
    return np.vstack([polyline, polyline[-1] + (distance + 1e3 * _CONTACT_DISTANCE) * direction])
