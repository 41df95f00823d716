"""Non-maximum suppression (NMS) of edge maps, as in the edge toolbox of Dollár and Zitnick (2015)."""

import cv2
import numpy as np

from edgehub.imaging.conversion import compute_magnitude
from edgehub.imaging.tiling import compute_tiles

_TILE_MARGIN_PX = 8  # filters of radius 1 and 4, two derivatives and one neighbour
_BORDER_FADE_PX = 5
_SUPPRESSION_RATIO = np.float32(1.01)  # a neighbour suppresses a pixel only if it is higher by this factor


def suppress_non_maxima(edges: np.ndarray) -> np.ndarray:
    """Smooth a float32 (H, W) map, and zero each pixel that has a higher neighbour along the ridge normal."""
    suppressed = np.empty_like(edges)
    for tile in compute_tiles(edges.shape, _TILE_MARGIN_PX):
        suppressed[tile.target] = _suppress_tile(edges[tile.source])[tile.valid]
    return suppressed


def apply_benchmark_nms(edges: np.ndarray) -> np.ndarray:
    """Apply `suppress_non_maxima`, attenuate the image border, and quantise to 8 bits, as float32."""
    suppressed = suppress_non_maxima(edges)
    for rows in (suppressed, suppressed.T):
        fade_width = min(_BORDER_FADE_PX, len(rows) // 2)
        for distance in range(fade_width):
            rows[distance] *= distance / fade_width
            rows[-1 - distance] *= distance / fade_width
    return np.rint(suppressed * 255) / np.float32(255)


def _suppress_tile(edges: np.ndarray) -> np.ndarray:
    smoothed = _apply_triangle_filter(edges, radius=1)
    coarse = _apply_triangle_filter(smoothed, radius=4)
    gradient_y = _differentiate_axis(coarse, 0)
    # Second derivatives give the ridge normal up to sign and length, without trigonometric functions.
    normal_x = _differentiate_axis(_differentiate_axis(coarse, 1), 1) + np.float32(1e-5)
    normal_y = _differentiate_axis(gradient_y, 0) * np.sign(-_differentiate_axis(gradient_y, 1))
    has_equal_signs = (normal_x * normal_y >= 0).view(np.uint8)
    length = np.maximum(compute_magnitude(normal_x, normal_y), np.float32(1e-30))
    dx, dy = np.abs(normal_x) / length, np.abs(normal_y) / length

    height, width = smoothed.shape
    padded = cv2.copyMakeBorder(smoothed, 1, 1, 1, 1, cv2.BORDER_REPLICATE)

    def get_shifted(y: int, x: int) -> np.ndarray:
        return padded[1 + y : 1 + y + height, 1 + x : 1 + x + width]

    def interpolate_neighbour(sign: int) -> np.ndarray:
        """Sample the map bilinearly, one pixel along the normal, on the side where x has this sign."""
        vertical = cv2.copyTo(get_shifted(sign, 0), has_equal_signs, get_shifted(-sign, 0).copy())
        diagonal = cv2.copyTo(get_shifted(sign, sign), has_equal_signs, get_shifted(-sign, sign).copy())
        same_row = smoothed + dx * (get_shifted(0, sign) - smoothed)
        return same_row + dy * (vertical + dx * (diagonal - vertical) - same_row)

    max_neighbour = np.maximum(interpolate_neighbour(1), interpolate_neighbour(-1))
    return smoothed * (smoothed * _SUPPRESSION_RATIO >= max_neighbour)


def _apply_triangle_filter(values: np.ndarray, radius: int) -> np.ndarray:
    kernel = (radius + 1 - np.abs(np.arange(-radius, radius + 1))) / (radius + 1) ** 2
    return cv2.sepFilter2D(values, -1, kernel, kernel, borderType=cv2.BORDER_REFLECT)


def _differentiate_axis(values: np.ndarray, axis: int) -> np.ndarray:
    return np.gradient(values, axis=axis) if values.shape[axis] > 1 else np.zeros_like(values)
