"""Small filters and order statistics that the image analyses share."""

from functools import reduce

import cv2
import numpy as np

_SQUARE_3X3 = np.ones((3, 3), np.uint8)


def compute_local_range(image: np.ndarray) -> np.ndarray:
    """Return the morphological gradient: the maximum minus the minimum of each 3 x 3 window, per channel."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _SQUARE_3X3)


def compute_channel_maximum(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) maximum over the channels of an (H, W) or (H, W, C) image."""
    return reduce(cv2.max, cv2.split(image))


def compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the lower quantile of `values`, or 0 for an empty array.

    It does not interpolate, which makes it many times faster than `np.quantile` on small arrays.
    """
    rank = int(fraction * (values.size - 1))
    return float(np.partition(values.ravel(), rank)[rank]) if values.size else 0.0
