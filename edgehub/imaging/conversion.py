"""Conversions of dtype, colour mode and size, for images and edge maps.

Tensors are recognised without importing torch.
"""

import sys
from typing import Any

import cv2
import numpy as np


def is_tensor(value: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def to_array(value: Any) -> np.ndarray:
    """Convert an array-like to an array. A tensor may be on any device, bfloat16, or require gradients."""
    if not is_tensor(value):
        return np.asarray(value)
    return (value.float() if value.is_floating_point() else value).numpy(force=True)


def to_float(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 `pixels` to float32 in [0, 1]. Any other dtype is returned unchanged."""
    if pixels.dtype != np.uint8:
        return pixels
    rows = pixels.reshape(len(pixels), -1)
    floats = cv2.addWeighted(rows, 1 / 255, rows, 0, 0, dtype=cv2.CV_32F)  # three times as fast as NumPy
    return floats.reshape(pixels.shape)


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert float `pixels` in [0, 1] to uint8, with rounding. uint8 is returned unchanged."""
    return pixels if pixels.dtype == np.uint8 else cv2.convertScaleAbs(pixels, alpha=255)


def convert_image(image: np.ndarray, mode: str) -> np.ndarray:
    """Convert an image to a colour mode and dtype.

    Args:
        image: (H, W) or (H, W, 3), uint8 or float32 in [0, 1].
        mode: A value of `Detector.takes`. "rgb" and "grey" are float32; "rgb8" and "grey8" are uint8;
            "rgb-any" and "grey-any" are either dtype, without loss. "any" preserves the channels too.

    Returns:
        The converted image, or `image` itself if it needs no conversion.
    """
    if mode == "any":
        return to_uint8(image) if _is_lossless_in_uint8(image) else image
    # Converting the dtype first makes the greyscale values independent of the input's dtype.
    if mode.endswith("8") or (mode == "grey-any" and _is_lossless_in_uint8(image)):
        image = to_uint8(image)
    elif not mode.endswith("-any"):
        image = to_float(image)
    if mode.startswith("grey") == (image.ndim == 2):
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_RGB2GRAY)


def _is_lossless_in_uint8(image: np.ndarray) -> bool:
    if image.dtype == np.uint8:
        return True
    samples = image[:1], image  # one row usually suffices to return False
    return all(cv2.norm(sample, to_float(to_uint8(sample)), cv2.NORM_INF) < 1e-6 for sample in samples)


def compute_magnitude(dx: np.ndarray, dy: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Return `scale * hypot(dx, dy)` as float32, for two arrays of the same shape.

    Unlike that of `cv2.magnitude`, the last bit of the result does not depend on memory alignment.
    """
    squares = cv2.multiply(dx, dx, None, scale**2, cv2.CV_32F)
    squares += cv2.multiply(dy, dy, None, scale**2, cv2.CV_32F)
    return cv2.sqrt(squares, squares)


def fit_shape(shape: tuple[int, ...], max_side: int | None, scale: float = 1.0) -> tuple[int, int]:
    """Return (height, width) multiplied by `scale`, and downscaled further if a side exceeds `max_side`."""
    scale = min(scale, max_side / max(shape[:2])) if max_side else scale
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def scale_shape_to_side(shape: tuple[int, ...], longer_side: int | None) -> tuple[int, int]:
    """Return (height, width) scaled up or down to `longer_side`, or unscaled if that is None."""
    return fit_shape(shape, None, longer_side / max(shape[:2]) if longer_side else 1)


def has_same_aspect_ratio(shape: tuple[int, ...], other_shape: tuple[int, ...]) -> bool:
    """Return whether one shape is the other one resized, to within one pixel."""
    small, large = sorted((shape[:2], other_shape[:2]), key=max)
    return bool(np.abs(np.subtract(scale_shape_to_side(large, max(small)), small)).max() <= 1)


def resize(pixels: np.ndarray, shape: tuple[int, ...], nearest: bool = False) -> np.ndarray:
    """Resize an image or edge map, by area averaging to downscale and bilinearly to upscale.

    Args:
        pixels: (H, W) or (H, W, C).
        shape: The output's (height, width).
        nearest: Use nearest-neighbour interpolation instead, as masks and label images need.

    Returns:
        An array of the same dtype, or `pixels` itself if it already has that shape.
    """
    if pixels.shape[:2] == shape:
        return pixels
    if nearest:
        interpolation = cv2.INTER_NEAREST_EXACT
    elif shape[0] * shape[1] < pixels.shape[0] * pixels.shape[1]:
        interpolation = cv2.INTER_AREA
    else:
        interpolation = cv2.INTER_LINEAR
    return cv2.resize(pixels, shape[::-1], interpolation=interpolation)
