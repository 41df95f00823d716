"""Simulation of JPEG compression artefacts."""

import cv2
import numpy as np
from numpy.random import Generator

_MACROBLOCK_SIDE = 16  # pixels: one chroma block, or four luma blocks
_QUALITY_RANGE = (35, 92)  # the upper bound is exclusive


def apply_random_jpeg(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Compress uint8 RGB at a random quality and block offset, as in a JPEG that was later cropped."""
    top, left = rng.integers(_MACROBLOCK_SIDE, size=2).tolist()
    shifted = cv2.copyMakeBorder(rgb, top, 0, left, 0, cv2.BORDER_REFLECT)
    parameters = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*_QUALITY_RANGE))
    encoded = cv2.imencode(".jpg", shifted[..., ::-1], parameters)[1]  # OpenCV expects BGR
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[top:, left:, ::-1].copy()
