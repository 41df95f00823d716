"""Rendering of the visible part of a result at the screen's resolution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.rasterising import draw_antialiased_lines
from edgehub.geometry.transform import TO_CORNER_ORIGIN, Transform
from edgehub.imaging.conversion import fit_shape, resize, to_uint8

# In screen pixels.
_MAX_TILE_SIDE = 4096
_HAIRLINE_WIDTH = 1.25
_MIN_STROKE_WIDTH = 0.85

_MAX_SUPERSAMPLING = 4


class Viewport(NamedTuple):
    """A rectangle in image pixels, and the `zoom` in screen pixels per image pixel."""

    left: float
    top: float
    right: float
    bottom: float
    zoom: float

    def clip_to_crop(self, origin: Sequence[int], shape: Sequence[int]) -> "Viewport | None":
        """Convert from the uncropped image's pixels to the crop's. Return None if they do not overlap."""
        box = np.subtract(self[:4], [*origin, *origin])
        left, top, right, bottom = box.clip(0, [shape[1], shape[0]] * 2).tolist()
        if not (right > left and bottom > top and self.zoom > 0):
            return None
        max_zoom = _MAX_TILE_SIDE / max(right - left, bottom - top)
        return Viewport(left, top, right, bottom, min(self.zoom, max_zoom))


class Tile(NamedTuple):
    pixels: np.ndarray
    """uint8: coverage, (H, W), or an image, (H, W, 3)."""
    box: tuple[float, float, float, float]
    """The left, top, width and height in the cropped image."""


def render_raster_tile(pixels: np.ndarray, shape: Sequence[int], is_thin: bool, viewport: Viewport) -> Tile:
    """Crop and downscale `pixels`, which cover an image of this `shape`. Only the client upscales."""
    scale_x, scale_y = pixels.shape[1] / shape[1], pixels.shape[0] / shape[0]
    left, top = int(viewport.left * scale_x), int(viewport.top * scale_y)
    tile = pixels[top : math.ceil(viewport.bottom * scale_y), left : math.ceil(viewport.right * scale_x)]
    box = left / scale_x, top / scale_y, tile.shape[1] / scale_x, tile.shape[0] / scale_y
    target_shape = fit_shape(tile.shape, None, min(1, viewport.zoom / scale_x))
    downscale_factor = tile.shape[1] / target_shape[1]
    tile = to_uint8(tile)
    # Repeated halving is many times faster than one resize by a non-integer factor.
    while tile.shape[1] >= 2 * target_shape[1] and tile.shape[0] > 1:
        tile = cv2.resize(tile, (tile.shape[1] // 2, tile.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    tile = resize(tile, target_shape)
    if is_thin:  # averaging fades one-pixel lines
        tile = cv2.convertScaleAbs(tile, alpha=downscale_factor**0.5)
    return Tile(tile, box)


def render_line_tile(paths: PolylineArray, pen_width: float | None, viewport: Viewport) -> Tile:
    """Draw strokes at their own widths if there is a `pen_width`, in image pixels; or else as hairlines."""
    left, top, right, bottom, zoom = viewport
    height, width = math.ceil((bottom - top) * zoom), math.ceil((right - left) * zoom)
    # Strokes narrower than a pixel are supersampled, or hatching would look too light.
    factor = min(math.ceil(_MIN_STROKE_WIDTH / (pen_width * zoom)), _MAX_SUPERSAMPLING) if pen_width else 1
    scale = zoom * factor
    to_screen = TO_CORNER_ORIGIN.chain_transform(
        Transform.from_scale(scale, scale, (-left * scale - 0.5, -top * scale - 0.5))
    )
    coverage = draw_antialiased_lines(
        paths.apply_transform(to_screen),
        (height * factor, width * factor),
        None if pen_width else _HAIRLINE_WIDTH,
    )
    return Tile(to_uint8(resize(coverage, (height, width))), (left, top, width / zoom, height / zoom))
