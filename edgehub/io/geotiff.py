"""Conversion between GeoTIFF tags and `Georeference`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgehub.imaging.calibration import Georeference

_PIXEL_SCALE_TAG = 33550
_TIEPOINT_TAG = 33922
_TRANSFORMATION_TAG = 34264
_KEY_DIRECTORY_TAG = 34735
_DOUBLE_PARAMS_TAG = 34736
_ASCII_PARAMS_TAG = 34737

_RASTER_TYPE_KEY = 1025
_PIXEL_IS_AREA, _PIXEL_IS_POINT = 1, 2


def parse_geotiff_tags(get_tag: Callable[[int], Any]) -> Georeference | None:
    """Return the georeferencing in a TIFF's tags, converted to the PixelIsArea convention, or None.

    Args:
        get_tag: Returns the value of the tag with a given code, or None.
    """
    directory = list(get_tag(_KEY_DIRECTORY_TAG) or ())
    doubles = tuple(_to_float_array(get_tag(_DOUBLE_PARAMS_TAG)).tolist())
    text = get_tag(_ASCII_PARAMS_TAG) or ""
    keys: dict[int, Any] = {}
    # After a header of 4 values, each entry is (key, location, count, value). Location 0 means inline.
    for index in range(4, len(directory) - 3, 4):
        key, location, count, value = directory[index : index + 4]
        if not location:
            keys[key] = int(value)
        elif location == _DOUBLE_PARAMS_TAG and value < len(doubles):
            keys[key] = doubles[value]
        elif location == _ASCII_PARAMS_TAG:
            keys[key] = text[value : value + count]
        if key == _RASTER_TYPE_KEY and not location:
            directory[index + 3] = _PIXEL_IS_AREA
    origin_shift = 0.5 if keys.get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT else 0

    scale = _to_float_array(get_tag(_PIXEL_SCALE_TAG))
    matrix = _to_float_array(get_tag(_TRANSFORMATION_TAG))
    tiepoints = _to_float_array(get_tag(_TIEPOINT_TAG))
    tiepoints = tiepoints[: len(tiepoints) // 6 * 6].reshape(-1, 6)
    tiepoints = np.add(tiepoints, (origin_shift, origin_shift, 0, 0, 0, 0))
    control_points = []
    if len(scale) >= 2 and scale[:2].all() and len(tiepoints):
        linear = np.diag([scale[0], -abs(scale[1])])  # As in GDAL, a negative ScaleY also means north up.
        affine = np.c_[linear, tiepoints[0, 3:5] - linear @ tiepoints[0, :2]]
    elif len(matrix) == 16:
        affine = matrix.reshape(4, 4)[:2, [0, 1, 3]]
        affine[:, 2] -= origin_shift * affine[:, :2].sum(1)
    elif len(tiepoints) >= 3:
        affine = np.linalg.lstsq(np.c_[tiepoints[:, :2], np.ones(len(tiepoints))], tiepoints[:, 3:5])[0].T
        control_points = tiepoints.tolist()
    else:
        return None

    from edgehub.io.crs import parse_geo_keys

    crs_tags = (
        (_KEY_DIRECTORY_TAG, "H", tuple(directory)),
        (_DOUBLE_PARAMS_TAG, "d", doubles),
        (_ASCII_PARAMS_TAG, "s", text),
    )
    return Georeference(
        affine=tuple(affine.ravel().tolist()),
        **parse_geo_keys(keys)._asdict(),
        crs_tags=tuple((code, data_type, value) for code, data_type, value in crs_tags if value),
        control_points=tuple(map(tuple, control_points)),
    )


def build_geotiff_tags(geo: Georeference) -> list[tuple[int, str, int, Any, bool]]:
    """Return the GeoTIFF tags for `geo`, in the form of tifffile's `extratags`."""
    a, b, c, d, e, f = geo.affine
    if geo.control_points:
        transform_tags = {_TIEPOINT_TAG: np.ravel(geo.control_points).tolist()}
    elif b == d == 0 and e < 0 < a:  # north is up
        transform_tags = {_PIXEL_SCALE_TAG: [a, -e, 0], _TIEPOINT_TAG: [0, 0, 0, c, f, 0]}
    else:
        transform_tags = {_TRANSFORMATION_TAG: [a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1]}
    tags = [*((code, "d", values) for code, values in transform_tags.items()), *geo.crs_tags]
    return [
        (code, data_type, len(value), value.encode() if isinstance(value, str) else value, False)
        for code, data_type, value in tags
    ]


def _to_float_array(value: Any) -> np.ndarray:
    return np.array(() if value is None else value, float).ravel()
