"""Blind estimation of an image's noise and Gaussian blur, in the window that has the most edges."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.imaging.filters import compute_local_range, compute_quantile

# Variances, in square pixels, that the measurement itself adds to an edge's blur.
_SMOOTHING_VARIANCE = 1 + 1 / 12  # the Gaussian filter, and the area of a pixel
_DIFFERENCE_VARIANCE = 0.25

_IDENTITY_TABLE = np.arange(256, dtype=np.float32)


@dataclass(frozen=True)
class DegradationParameters:
    """Thresholds of `estimate_degradation`."""

    window_size: int = 192
    """Side of the measurement window, in pixels."""
    min_blur: float = 0.55
    """Sigma in pixels. A smaller blur is anti-aliasing, and is reported as 0."""
    max_blur: float = 2.2
    """Sigma in pixels. A larger blur is measured again at half the resolution."""
    min_gradient_to_noise: float = 4.0
    """Gradient per pixel, in standard deviations of the noise, at which an edge's blur can be measured."""
    min_downscaled_size: int = 32
    """Pixels. The resolution is not halved once the shorter side is smaller."""


_DEFAULT_PARAMETERS = DegradationParameters()


class Degradation(NamedTuple):
    """The noise and the blur of an image.

    Attributes:
        noise_std: Standard deviation of the sensor noise or of JPEG ringing, in 8-bit levels.
        blur_sigma: Standard deviation of the Gaussian blur, in pixels.
    """

    noise_std: float
    blur_sigma: float


def estimate_degradation(
    pixels: np.ndarray, linear_table: np.ndarray, parameters: DegradationParameters = _DEFAULT_PARAMETERS
) -> Degradation:
    """Estimate the noise and the blur of an image whose edges were steps.

    Args:
        pixels: Uint8 (H, W, C) image.
        linear_table: Float32 (256,) look-up table from stored levels to the values that were blurred.
        parameters: Thresholds.
    """
    centre = _find_window_centre(pixels, parameters.window_size)
    stored_window = _extract_window(pixels, centre, parameters.window_size, 1, _IDENTITY_TABLE)
    noise_std = _estimate_noise(stored_window)
    scale = 1
    while True:
        window = _extract_window(pixels, centre, parameters.window_size, scale, linear_table)
        smoothed = cv2.GaussianBlur(window, (7, 7), 1)
        dx = cv2.Sobel(smoothed, cv2.CV_32F, 1, 0, ksize=1, scale=0.5)
        dy = cv2.Sobel(smoothed, cv2.CV_32F, 0, 1, ksize=1, scale=0.5)
        magnitude = cv2.magnitude(dx, dy)
        blur_sigma = _estimate_blur(dx, dy, magnitude)
        has_clear_edge = magnitude.max() > parameters.min_gradient_to_noise * noise_std / scale
        is_reliable = has_clear_edge and blur_sigma < parameters.max_blur
        if is_reliable or min(pixels.shape[:2]) < parameters.min_downscaled_size * scale:
            break
        scale *= 2
    if blur_sigma < parameters.min_blur or not is_reliable:
        return Degradation(max(noise_std, _estimate_ringing(stored_window, magnitude.max())), 0.0)
    return Degradation(noise_std, blur_sigma * scale)


def _find_window_centre(pixels: np.ndarray, window_size: int) -> tuple[int, int]:
    """Return the (row, column) around which the edge energy is highest."""
    if max(pixels.shape) <= window_size:
        return 0, 0
    stride = max(pixels.shape) // window_size + 1
    subsampled = np.ascontiguousarray(pixels[::stride, ::stride])
    channel_count = subsampled.shape[2]
    ranges = compute_local_range(subsampled).reshape(subsampled.shape)
    mean_range = cv2.transform(ranges, np.full((1, channel_count), 1 / channel_count)).astype(np.float32)
    box_size = window_size // stride // 2 | 1
    energy = cv2.blur(mean_range * mean_range, (box_size, box_size), borderType=cv2.BORDER_CONSTANT)
    x, y = cv2.minMaxLoc(energy)[3]
    return y * stride, x * stride


def _extract_window(
    pixels: np.ndarray, centre: tuple[int, int], window_size: int, scale: int, table: np.ndarray
) -> np.ndarray:
    """Return the window's channel of highest variance, mapped through `table` and downscaled by `scale`."""
    height, width = (min(window_size, size // scale) * scale for size in pixels.shape[:2])
    top = min(max(centre[0] - height // 2, 0), pixels.shape[0] - height)
    left = min(max(centre[1] - width // 2, 0), pixels.shape[1] - width)
    window = pixels[top : top + height, left : left + width]
    channel = cv2.LUT(window[..., cv2.meanStdDev(window)[1].argmax()], table)
    return cv2.resize(channel, (width // scale, height // scale), interpolation=cv2.INTER_AREA)


def _estimate_noise(window: np.ndarray) -> float:
    """Estimate the noise from the mixed second difference, which is zero on axis-aligned edges."""
    differences = abs(window[:-2:2, :-2:2] + window[2::2, 2::2] - window[2::2, :-2:2] - window[:-2:2, 2::2])
    return compute_quantile(differences, 0.4) / 1.05  # the quantile is 1.05 for unit Gaussian noise


def _estimate_ringing(window: np.ndarray, max_gradient: float) -> float:
    """Estimate the noise next to strong edges, where JPEG ringing is largest."""
    ranges = compute_local_range(window)
    is_edge = (ranges > 0.8 * max_gradient).view(np.uint8)
    is_next_to_edge = cv2.dilate(is_edge, np.ones((5, 5), np.uint8)) > is_edge
    return compute_quantile(ranges[is_next_to_edge], 0.4) / 2.8  # about 2.8 for unit Gaussian noise


def _estimate_blur(dx: np.ndarray, dy: np.ndarray, magnitude: np.ndarray) -> float:
    """Estimate the blur's sigma from the gradient profiles of the strongest edges.

    Across a blurred step, the logarithm of the gradient is a parabola whose curvature is 1 / variance.
    """
    is_strong = magnitude > 0.6 * magnitude.max()
    curvatures = np.concatenate(
        [
            _measure_row_curvatures(dx, magnitude, is_strong),
            _measure_row_curvatures(dy.T, magnitude.T, is_strong.T),
        ]
    )
    variance = 1 / max(compute_quantile(curvatures, 0.5), 1e-3) - _SMOOTHING_VARIANCE - _DIFFERENCE_VARIANCE
    return max(variance, 0) ** 0.5


def _measure_row_curvatures(dx: np.ndarray, magnitude: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the log-gradient curvature at each masked pixel whose edge normal is within 45° of the row."""
    y, x = np.nonzero(mask[:, 1:-1])
    left, centre, right = (dx[y, x + offset] for offset in range(3))
    squared_cosine = (centre / magnitude[y, x + 1]) ** 2
    is_aligned = squared_cosine > 0.5
    ratio = (left * right)[is_aligned] / centre[is_aligned] ** 2
    return -np.log(ratio.clip(1e-3)) / squared_cosine[is_aligned]
