"""Subpixel sampling of intensity profiles, with bilinear interpolation."""

import cv2
import numpy as np

from edgehub._utils.jit import compiled

_MIN_LINEAR_INTENSITY = 0.003  # sRGB is linear below this value


def linearise_image(image: np.ndarray, gamma: float) -> np.ndarray:
    """Convert an image to linear light, by raising it to the power `gamma`.

    Optical blur acts on linear light, so only there is the gradient across an edge symmetric.
    """
    if gamma == 1:
        return image
    if image.dtype == np.uint8:
        return cv2.LUT(image, np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(gamma))
    return image ** np.float32(gamma)


def sample_profiles(
    image: np.ndarray, points: np.ndarray, directions: np.ndarray, radius: int, gamma: float = 1.0
) -> np.ndarray:
    """Sample the image at `point + k * direction` for each integer k from `-radius` to `radius`.

    Args:
        image: (H, W) or (H, W, C), uint8 or float in [0, 1]. Its border pixels are replicated.
        points: (N, 2), the (x, y) centre of each profile.
        directions: (N, 2), the (x, y) step between samples.
        radius: The number of samples on each side of the centre.
        gamma: The value that was passed to `linearise_image`. Each profile is rescaled to its original
            contrast, so that one threshold applies to both shadows and highlights.

    Returns:
        float64 (N, 2 * radius + 1, C).
    """
    channels = np.ascontiguousarray(image).reshape(*image.shape[:2], -1).view()
    channels.flags.writeable = (
        False  # numba would compile separate versions for writable and read-only arrays
    )
    points, directions = np.ascontiguousarray(points, float), np.ascontiguousarray(directions, float)
    profiles = np.empty((len(points), 2 * radius + 1, channels.shape[2]))
    _sample_bilinear(channels, points, directions, 1 / 255 if image.dtype == np.uint8 else 1.0, profiles)
    if gamma != 1:
        mean_intensities = np.maximum(profiles.mean((1, 2), keepdims=True), _MIN_LINEAR_INTENSITY)
        profiles /= gamma * mean_intensities ** (1 - 1 / gamma)
    return profiles


@compiled
def _sample_bilinear(
    image: np.ndarray, points: np.ndarray, directions: np.ndarray, scale: float, profiles: np.ndarray
) -> None:
    height, width, channel_count = image.shape
    radius = profiles.shape[1] >> 1
    for i in range(len(points)):
        for k in range(profiles.shape[1]):
            x = min(max(points[i, 0] + (k - radius) * directions[i, 0], 0.0), width - 1.0)
            y = min(max(points[i, 1] + (k - radius) * directions[i, 1], 0.0), height - 1.0)
            left, top = np.uint32(x), np.uint32(y)
            right, bottom = np.uint32(min(left + 1, width - 1)), np.uint32(min(top + 1, height - 1))
            x_fraction, y_fraction = x - left, y - top
            for c in range(channel_count):
                upper = image[top, left, c] * (1 - x_fraction) + image[top, right, c] * x_fraction
                lower = image[bottom, left, c] * (1 - x_fraction) + image[bottom, right, c] * x_fraction
                profiles[i, k, c] = scale * (upper + y_fraction * (lower - upper))
