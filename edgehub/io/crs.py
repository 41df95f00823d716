"""Interpretation of GeoTIFF keys (OGC GeoTIFF 1.1) as a coordinate reference system (CRS), with pyproj."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import pyproj
from pyproj.crs import CoordinateOperation, Datum, Ellipsoid, GeographicCRS, ProjectedCRS
from pyproj.exceptions import ProjError

from edgehub.options.lengths import MM_PER_UNIT

GeoKeys = Mapping[int, Any]

_MODEL_TYPE_KEY = 1024
_GEOGRAPHIC_CRS_KEY = 2048
_DATUM_KEY = 2050
_ANGULAR_UNIT_KEY = 2054
_ELLIPSOID_KEY = 2056
_ELLIPSOID_PARAMETER_KEYS = {"a": 2057, "b": 2058, "rf": 2059}
_PRIME_MERIDIAN_LONGITUDE_KEY = 2061
_PROJECTED_CRS_KEY = 3072
_PROJECTION_KEY = 3074
_PROJECTION_METHOD_KEY = 3075
_LINEAR_UNIT_KEY = 3076
_LINEAR_UNIT_SIZE_KEY = 3077

_MODEL_TYPE_GEOGRAPHIC = 2
_USER_DEFINED = 32767
_DEGREE_CODE = 9102
_METRES_PER_UNIT_TOLERANCE = 1e-9  # relative; the two kinds of feet differ by 2e-6

_PROJ_NAMES_BY_METHOD = {
    1: "tmerc", 7: "merc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea", 12: "aeqd", 13: "eqdc", 14: "stere",
    15: "stere", 16: "sterea", 17: "eqc", 18: "cass", 19: "gnom", 20: "mill", 21: "ortho", 22: "poly",
    23: "robin", 24: "sinu", 28: "cea",
}  # fmt: skip
_LAMBERT_ONE_PARALLEL_METHOD = 9
_POLAR_STEREOGRAPHIC_METHOD = 15
# Writers disagree on whether a projection has a natural origin, a false origin or a centre.
_PROJ_PARAMETERS_BY_KEY = {
    3078: "lat_1", 3079: "lat_2", 3080: "lon_0", 3081: "lat_0", 3082: "x_0", 3083: "y_0", 3084: "lon_0",
    3085: "lat_0", 3086: "x_0", 3087: "y_0", 3088: "lon_0", 3089: "lat_0", 3090: "x_0", 3091: "y_0",
    3092: "k_0", 3093: "k_0", 3095: "lon_0",
}  # fmt: skip


class MapCrs(NamedTuple):
    """The fields of `Georeference` that describe its CRS."""

    epsg: int | None = None
    unit: str = "map_units"
    wkt: str | None = None
    unit_scale: float = 1.0


def parse_geo_keys(keys: GeoKeys) -> MapCrs:
    """Return the CRS that `keys` describe. If PROJ cannot identify it, only the unit is set."""
    is_geographic = keys.get(_MODEL_TYPE_KEY) == _MODEL_TYPE_GEOGRAPHIC
    file_unit_size = None if is_geographic else _get_metres_per_unit(keys)
    try:
        crs = _build_geographic_crs(keys) if is_geographic else _build_projected_crs(keys, file_unit_size)
    except (ProjError, KeyError, TypeError):
        crs = None
    if crs is None or not (crs.is_geographic or crs.is_projected):
        is_in_degrees = is_geographic and keys.get(_ANGULAR_UNIT_KEY, _DEGREE_CODE) == _DEGREE_CODE
        return MapCrs(unit="deg" if is_in_degrees else _get_unit_name(file_unit_size))

    axis, identifier = crs.axis_info[0], crs.to_json_dict().get("id", {})
    epsg = identifier["code"] if identifier.get("authority") == "EPSG" else None
    if crs.is_geographic:
        return MapCrs(epsg, "deg" if "degree" in axis.unit_name.lower() else axis.unit_name, crs.to_wkt())
    # As in GDAL, the unit key overrides the unit that an EPSG code implies.
    unit_scale = (file_unit_size or axis.unit_conversion_factor) / axis.unit_conversion_factor
    if abs(unit_scale - 1) < _METRES_PER_UNIT_TOLERANCE:
        unit_scale = 1.0
    return MapCrs(epsg, _get_unit_name(axis.unit_conversion_factor), crs.to_wkt(), unit_scale)


def _get_code(keys: GeoKeys, key: int) -> int | None:
    """Return the EPSG code in `key`, or None if it is absent or user-defined."""
    code = keys.get(key)
    return code if isinstance(code, int) and 0 < code < _USER_DEFINED else None


def _get_metres_per_unit(keys: GeoKeys) -> float | None:
    if code := _get_code(keys, _LINEAR_UNIT_KEY):
        return _load_linear_units().get(code)
    size = keys.get(_LINEAR_UNIT_SIZE_KEY)
    return size if isinstance(size, float) and size > 0 else None


@cache
def _load_linear_units() -> dict[int, float]:
    """Return the size in metres of each EPSG length unit, by its code."""
    units = pyproj.get_units_map("EPSG", "linear").values()
    return {int(unit.code): unit.conv_factor for unit in units}


def _get_unit_name(metres_per_unit: float | None) -> str:
    for name, millimetres in MM_PER_UNIT.items():
        if abs(1e3 * (metres_per_unit or 0) / millimetres - 1) < _METRES_PER_UNIT_TOLERANCE:
            return name
    return "map_units"


def _build_geographic_crs(keys: GeoKeys) -> pyproj.CRS:
    if code := _get_code(keys, _GEOGRAPHIC_CRS_KEY):
        return pyproj.CRS.from_epsg(code)
    if code := _get_code(keys, _DATUM_KEY):
        return pyproj.CRS(GeographicCRS(datum=Datum.from_epsg(code)).to_wkt())
    if code := _get_code(keys, _ELLIPSOID_KEY):
        ellipsoid = Ellipsoid.from_epsg(code)
        parameters = {"a": ellipsoid.semi_major_metre, "b": ellipsoid.semi_minor_metre}
    else:
        parameters = {name: keys[key] for name, key in _ELLIPSOID_PARAMETER_KEYS.items() if keys.get(key)}
    if "a" not in parameters:
        raise KeyError(_ELLIPSOID_KEY)
    return pyproj.CRS(proj="longlat", pm=keys.get(_PRIME_MERIDIAN_LONGITUDE_KEY, 0), **parameters)


def _build_projected_crs(keys: GeoKeys, metres_per_unit: float | None) -> pyproj.CRS:
    if code := _get_code(keys, _PROJECTED_CRS_KEY):
        return pyproj.CRS.from_epsg(code)
    citations = "|".join(value for value in keys.values() if isinstance(value, str))
    if re.search("WGS_1984_Web_Mercator_Auxiliary_Sphere", citations):
        return pyproj.CRS.from_epsg(3857)
    if match := re.search(r"ESRI PE String = ([^|]+)", citations):
        with suppress(ProjError):
            return pyproj.CRS.from_wkt(match[1])
    code = _get_code(keys, _PROJECTION_KEY)
    conversion = (
        CoordinateOperation.from_epsg(code) if code else _build_conversion(keys, metres_per_unit or 1)
    )
    return pyproj.CRS(ProjectedCRS(conversion, geodetic_crs=_build_geographic_crs(keys)).to_wkt())


def _build_conversion(keys: GeoKeys, metres_per_unit: float) -> CoordinateOperation | None:
    """Return a user-defined map projection, whose false easting and northing are in the file's unit."""
    method = keys[_PROJECTION_METHOD_KEY]
    proj_name = _PROJ_NAMES_BY_METHOD[method]
    parameters = {name: keys[key] for key, name in _PROJ_PARAMETERS_BY_KEY.items() if key in keys}
    parameters |= {name: parameters.get(name, 0) * metres_per_unit for name in ("x_0", "y_0")}
    latitude = parameters.get("lat_0", 0)
    if method == _LAMBERT_ONE_PARALLEL_METHOD:
        parameters["lat_1"] = latitude
    elif method == _POLAR_STEREOGRAPHIC_METHOD and abs(latitude) != 90:
        parameters |= {"lat_0": 90 if latitude > 0 else -90, "lat_ts": latitude}
    elif proj_name in ("merc", "eqc", "cea") and "lat_1" in parameters:
        parameters["lat_ts"] = parameters.pop("lat_1")
    return pyproj.CRS(proj=proj_name, **parameters).coordinate_operation
