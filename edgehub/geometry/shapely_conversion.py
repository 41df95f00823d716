"""Converts between `PolygonArray` and arrays of shapely geometries."""

import numpy as np
import shapely

from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets

MIN_CORNER_ANGLE = np.radians(25)  # A vertex with a smaller turn is a sample of a smooth curve.


def to_shapely_rings(rings: PolylineArray) -> np.ndarray:
    if not len(rings.closed):
        return np.zeros(0, object)
    return shapely.linearrings(rings.points[:, :2], indices=rings.get_line_indices())


def to_shapely_polygons(polygons: PolygonArray) -> np.ndarray:
    if not len(polygons.colours):
        return np.zeros(0, object)
    return shapely.polygons(to_shapely_rings(polygons.rings), indices=polygons.get_polygon_indices())


def from_shapely_geometries(
    geometries: np.ndarray, colours: np.ndarray, max_edge_length: float = 1.0
) -> tuple[PolygonArray, np.ndarray]:
    """Extract the polygons of `geometries`, with corners marked.

    Args:
        geometries: Shapely geometries, (G,). Parts without area are dropped.
        colours: Uint8, (G, 4), as RGBA.
        max_edge_length: Longer edges are subdivided.

    Returns:
        The polygons, and the index of the geometry that each comes from.
    """
    parts, sources = shapely.get_parts(geometries, return_index=True)
    has_area = shapely.area(parts) > 0
    parts, sources = parts[has_area], sources[has_area]
    if not len(parts):
        return EMPTY_POLYGONS, sources
    parts = shapely.segmentize(shapely.orient_polygons(parts, exterior_cw=True), max_edge_length)
    loops, part_indices = shapely.get_rings(parts, return_index=True)
    points, loop_indices = shapely.get_coordinates(loops, return_index=True)
    is_closing_point = np.diff(loop_indices, append=-1) != 0
    offsets = compute_offsets(np.bincount(loop_indices) - 1)
    rings = PolylineArray(points[~is_closing_point], offsets, np.ones(len(loops), bool))

    starts, ends = rings.get_edges()
    outgoing = (ends - starts) @ (1, 1j)
    incoming = np.roll(outgoing, 1)
    incoming[offsets[:-1]] = outgoing[offsets[1:] - 1]
    rings = rings.with_columns(corner=abs(np.angle(outgoing * incoming.conj())) > MIN_CORNER_ANGLE)
    return PolygonArray(rings, compute_offsets(np.bincount(part_indices)), colours[sources]), sources


def copy_point_attributes(source: PolylineArray, target: PolylineArray) -> None:
    """Copy the corner flags and tolerances of the points that `target` shares with `source`."""
    row_by_point = {point: row for row, point in enumerate((source.points[:, :2] @ (1, 1j)).tolist())}
    rows = np.array([row_by_point.get(point, -1) for point in (target.points[:, :2] @ (1, 1j)).tolist()], int)
    target.points[rows >= 0] = source.points[rows[rows >= 0]]
