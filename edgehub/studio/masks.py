"""Rasterisation of the client's brush strokes and polygons into the mask that `--mask` accepts."""

import json
from typing import Any

import numpy as np
import shapely

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.shapely_conversion import from_shapely_geometries
from edgehub.io.encoders import embed_png_metadata, encode_image


def rasterise_edits(edits: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a uint8 mask that is 255 where the image is kept. Later edits override earlier ones."""
    mask = np.full(shape[:2], 255, np.uint8)
    for edit in json.loads(edits):
        geometry = _build_geometry(edit).intersection(shapely.box(0, 0, shape[1], shape[0]))
        if geometry.area:
            left, top = np.floor(geometry.bounds[:2]).astype(int)
            right, bottom = np.ceil(geometry.bounds[2:]).astype(int)
            window = mask[top:bottom, left:right]
            window[_rasterise_geometry(geometry, (left, top), window.shape)] = 255 if edit["keep"] else 0
    return mask


def encode_mask(edits: str, shape: tuple[int, ...]) -> bytes:
    """Return the mask as a PNG with edgehub's metadata, so that batches do not treat it as an input."""
    return embed_png_metadata(encode_image(rasterise_edits(edits, shape), "png"))


def _build_geometry(edit: dict[str, Any]) -> shapely.Geometry:
    """Build a polygon from `rings`, or a stroke from `points` and `radius`."""
    if "rings" in edit:
        shell, *holes = (np.reshape(ring, (-1, 2)) for ring in edit["rings"])
        return shapely.make_valid(shapely.Polygon(shell, holes), method="structure")
    points = np.reshape(edit["points"], (-1, 2))
    return shapely.LineString([points[0], *points]).buffer(edit["radius"])


def _rasterise_geometry(
    geometry: shapely.Geometry, origin: tuple[int, int], shape: tuple[int, ...]
) -> np.ndarray:
    translated = shapely.transform(geometry, lambda points: points - origin - 0.5)
    polygons = from_shapely_geometries(np.array([translated]), np.zeros((1, 4), np.uint8))[0]
    return rasterise_polygons(polygons, shape) > 0
