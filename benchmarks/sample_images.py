"""Real photos at the benchmarks' image sizes."""

from functools import cache

import cv2
import numpy as np

import edgehub

SIZES = ("96x64", "481x321", "1280x720", "4000x3000")
_BSDS_WIDTH = 481


@cache
def load_photo(size: str) -> np.ndarray:
    """Return an RGB uint8 image whose `size` is "WIDTHxHEIGHT"."""
    width, height = map(int, size.split("x"))
    if width <= _BSDS_WIDTH:
        images = (sample.read_image() for sample in edgehub.load_dataset("bsds500").select()[100:])
        return cv2.resize(next(image for image in images if image.shape[1] == _BSDS_WIDTH), (width, height))
    # A mosaic has a photo's density of edges, which an upscaled image would not.
    tiles = [sample.read_image() for sample in edgehub.load_dataset("biped").select()[20:40]]
    mosaic = np.vstack([np.hstack(tiles[start : start + 4]) for start in range(0, len(tiles), 4)])
    return mosaic[:height, :width].copy()
