"""Writes GeoJSON that QGIS and QuPath can read."""

import json

import numpy as np
import shapely

from edgehub.geometry.geodesy import GeodeticPaths
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.geometry.transform import TO_CORNER_ORIGIN
from edgehub.imaging.calibration import Georeference
from edgehub.io.tables import Table, to_rows
from edgehub.vector.drawing import Drawing

_PIXEL_DECIMALS = 2  # as in QuPath's exports
_WGS84_EPSG = 4326  # GeoJSON's default coordinate reference system
_UNKNOWN_CRS = 'LOCAL_CS["unknown"]'  # Without a CRS, readers would interpret metres as degrees.


def write(drawing: Drawing) -> str:
    """Return a feature for each line or shape, in map coordinates if georeferenced, else in pixels."""
    calibration = drawing.original.calibration
    geo = calibration.geo if calibration else None
    is_georeferenced = geo is not None
    transform = drawing.transform if is_georeferenced else TO_CORNER_ORIGIN
    decimals = drawing.decimals if is_georeferenced else _PIXEL_DECIMALS
    if drawing.polygons and drawing.table:
        polygons = to_shapely_polygons(drawing.polygons.apply_transform(transform))
        geometries, table = shapely.orient_polygons(_round_polygons(polygons, decimals)), drawing.table
    else:
        geometries = _convert_lines(drawing.original.paths.apply_transform(transform), decimals)
        table = _measure_lines(drawing)

    features = []
    for geometry, row in zip(shapely.to_geojson(geometries), to_rows(table), strict=True):
        # QuPath's measurements must be numbers, and adding 0 converts a bool to an int.
        numbers = {name: value + 0 for name, value in row.items() if isinstance(value, int | float)}
        qupath_properties = {} if is_georeferenced else {"objectType": "annotation", "measurements": numbers}
        properties = json.dumps(row | qupath_properties)
        features.append(f'\n{{"type": "Feature", "properties": {properties}, "geometry": {geometry}}}')
    crs = _format_crs(geo) if geo else ""
    return f'{{"type": "FeatureCollection", {crs}"features": [{",".join(features)}\n]}}\n'


def _measure_lines(drawing: Drawing) -> Table:
    paths = drawing.lines.paths
    strengths = np.bincount(paths.get_line_indices(), paths.get_column("strength")) / np.diff(paths.offsets)
    geodetic = GeodeticPaths.from_pixels(drawing.original.paths, drawing.original.calibration)
    unit = (geodetic or drawing.transform).unit
    return {
        "line": list(range(len(strengths))),
        f"length_{unit}": (geodetic or paths).compute_lengths().round(drawing.decimals).tolist(),
        "strength": strengths.round(3).tolist(),
    }


def _round_polygons(polygons: np.ndarray, decimals: int) -> np.ndarray:
    """Round the coordinates of each polygon, unless that would make it invalid."""
    rounded = shapely.transform(polygons, lambda points: points.round(decimals))
    return np.where(shapely.is_valid(rounded), rounded, polygons)


def _format_crs(geo: Georeference) -> str:
    """Return the `crs` member of the 2008 specification, which GDAL, and therefore QGIS, still reads."""
    if geo.epsg == _WGS84_EPSG:
        return ""
    name = f"urn:ogc:def:crs:EPSG::{geo.epsg}" if geo.epsg else geo.wkt or _UNKNOWN_CRS
    return f'"crs": {json.dumps({"type": "name", "properties": {"name": name}})}, '


def _convert_lines(paths: PolylineArray, decimals: int) -> np.ndarray:
    """Return a valid polygon for each closed line with an area, and otherwise a line string or a point."""
    points, line_indices = paths.points[:, :2].round(decimals), paths.get_line_indices()
    geometries = shapely.linestrings(points, indices=line_indices, out=np.empty(len(paths.closed), object))
    is_ring = paths.closed & (np.diff(paths.offsets) > 2)
    if is_ring.any():
        on_ring = is_ring[line_indices]
        rings = shapely.linearrings(points[on_ring], indices=(np.cumsum(is_ring) - 1)[line_indices[on_ring]])
        polygons = shapely.polygons(rings, out=np.empty(is_ring.sum(), object))
        is_invalid = ~shapely.is_valid(polygons)
        polygons[is_invalid] = shapely.make_valid(
            polygons[is_invalid], method="structure", keep_collapsed=False
        )
        geometries[is_ring] = np.where(
            shapely.is_empty(polygons), geometries[is_ring], shapely.orient_polygons(polygons)
        )
    is_point = shapely.length(geometries) == 0
    geometries[is_point] = shapely.points(points[paths.offsets[:-1][is_point]])
    return geometries
