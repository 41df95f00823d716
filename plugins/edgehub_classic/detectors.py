"""The Sobel and Canny detectors.

`Sobel` and `Canny` normalise the gradient so that a sharp step from black to white has magnitude 1. At each
pixel they use the channel with the largest gradient, so they also detect edges between equally bright hues.
"""

from functools import reduce
from typing import Any

import cv2
import numpy as np

from edgehub import Detector
from edgehub.toolkit import check_range, compute_magnitude, to_float

_FLOAT_FULL_SCALE = 16000  # a black-to-white step of a float image, in the int16 gradients of cv2.Canny


class _GradientDetector(Detector):
    thread_safe = True

    def __init__(self, sigma: float, grey: bool) -> None:
        check_range("sigma", sigma, 0, 50)
        self.takes = "grey-any" if grey else "any"
        self.sigma, self.radius = sigma, round(3 * sigma)
        self.kernel = cv2.getGaussianKernel(2 * self.radius + 1, sigma).ravel()
        # The Sobel response to a blurred unit step is four times its rise over two pixels.
        self.step_response = 4 * float(self.kernel[self.radius : self.radius + 2].sum())

    def _blur_image(self, image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (self.kernel.size,) * 2, self.sigma) if self.radius else image


class Sobel(_GradientDetector):
    """`sigma` is the Gaussian blur in pixels. `grey` uses only luminance, as the classic operator does."""

    option_help = {"sigma": "The Gaussian blur in pixels.", "grey": "Use only the luminance."}

    def __init__(self, sigma: float = 0.0, grey: bool = False) -> None:
        super().__init__(sigma, grey)
        self.reach = self.radius + 1
        self.threshold = 0.14 if grey else 0.15

    def detect(self, image: np.ndarray) -> np.ndarray:
        edges = reduce(cv2.max, map(self._compute_channel_magnitude, cv2.split(image)))
        return cv2.threshold(edges, 1, 1, cv2.THRESH_TRUNC, edges)[1]

    def create_module(self) -> Any:
        from edgehub_classic.sobel_module import SobelModule

        return SobelModule(self.kernel, self.step_response, is_grey=self.takes == "grey-any")

    def _compute_channel_magnitude(self, channel: np.ndarray) -> np.ndarray:
        if channel.dtype == np.uint8 and not self.radius:
            dx, dy = cv2.spatialGradient(channel)
            return compute_magnitude(dx, dy, 1 / (255 * self.step_response))
        blurred = self._blur_image(to_float(channel))
        dx, dy = cv2.Sobel(blurred, -1, 1, 0), cv2.Sobel(blurred, -1, 0, 1)
        return compute_magnitude(dx, dy, 1 / self.step_response)


class Canny(_GradientDetector):
    """`sigma` is the Gaussian blur in pixels. `high` and `low` are the hysteresis thresholds, as contrasts.

    `low` defaults to 0.4 times the upper threshold. `grey` uses only the luminance, as Canny's paper does.
    """

    gives = "uint8"
    thin = True  # `reach` stays unset, since hysteresis can propagate across the whole image
    has_strength = True
    option_help = {
        **Sobel.option_help,
        "high": "The upper hysteresis threshold, as a contrast.",
        "low": "The lower hysteresis threshold. Default: 0.4 times the upper one.",
    }

    def __init__(
        self, sigma: float = 2.5, high: float = 0.19, low: float | None = None, grey: bool = False
    ) -> None:
        super().__init__(sigma, grey)
        check_range("high", high, 0.001, 1)
        self.threshold, self.low = high, 0.4 * high if low is None else low
        check_range("low", self.low, 0, high)
        self.unit = 255 * self.step_response  # the gradient of a black-to-white step in a uint8 image

    def detect(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8:
            low, high = self.low * self.unit, self.threshold * self.unit
            return cv2.Canny(self._blur_image(image), low, high, L2gradient=True)
        dx, dy, full_scale = self._compute_gradients(image)
        return cv2.Canny(dx, dy, self.low * full_scale, self.threshold * full_scale, L2gradient=True)

    def strength(self, image: np.ndarray) -> np.ndarray:
        """Return the largest `high` at which hysteresis keeps each pixel, with `low` in proportion."""
        dx, dy, full_scale = self._compute_gradients(image)
        is_maximum = cv2.Canny(dx, dy, 0, 0, L2gradient=True) > 0  # non-maximum suppression alone
        magnitude = reduce(cv2.max, cv2.split(compute_magnitude(dx, dy, 1 / full_scale))) * is_maximum
        return _compute_hysteresis_levels(magnitude, max(self.low / self.threshold, 1e-6)).clip(0, 1)

    def _compute_gradients(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the int16 derivatives in x and y, and their value at a black-to-white step."""
        blurred, is_uint8 = self._blur_image(image), image.dtype == np.uint8
        dx, dy = (
            cv2.Sobel(blurred, cv2.CV_16S if is_uint8 else -1, *order, borderType=cv2.BORDER_REPLICATE)
            for order in ((1, 0), (0, 1))
        )
        if is_uint8:
            return dx, dy, self.unit
        scale = np.float32(_FLOAT_FULL_SCALE / self.step_response)
        return np.rint(dx * scale).astype(np.int16), np.rint(dy * scale).astype(np.int16), _FLOAT_FULL_SCALE


class OpenCVCanny(Detector):
    """Exactly `cv2.Canny(image, low, high)` on the 8-bit RGB image, on which Canny ControlNets were trained.

    `low` and `high` are in OpenCV's units: the L1 norm of the Sobel gradient, without blur. `grey` converts
    the image to greyscale first.
    """

    gives = "uint8"
    thin = True
    thread_safe = True
    option_help = {
        "low": "The lower hysteresis threshold, in OpenCV's units.",
        "high": "The upper hysteresis threshold, in OpenCV's units.",
        "grey": Sobel.option_help["grey"],
    }

    def __init__(self, low: float = 100.0, high: float = 200.0, grey: bool = False) -> None:
        check_range("low", low, 0)
        check_range("high", high, 0)
        self.low, self.high = low, high
        self.takes = "grey8" if grey else "rgb8"

    def detect(self, image: np.ndarray) -> np.ndarray:
        return cv2.Canny(image, self.low, self.high)


def _compute_hysteresis_levels(magnitude: np.ndarray, low_ratio: float) -> np.ndarray:
    """Evaluate hysteresis at all thresholds at once, by greyscale reconstruction.

    Returns, for each pixel, the largest t such that a path of pixels >= low_ratio * t joins it to one >= t.
    """
    padded = np.pad(magnitude, 1)
    levels, stride = padded.ravel(), padded.shape[1]
    max_levels = levels / np.float32(low_ratio)
    offsets = (-stride - 1, -stride, 1 - stride, -1, 1, stride - 1, stride, stride + 1)
    frontier = np.flatnonzero(levels)  # the pixels whose level rose in the previous iteration
    while frontier.size:
        updated, frontier_levels = [], levels[frontier]
        for offset in offsets:
            neighbours = frontier + offset
            new_levels = np.minimum(frontier_levels, max_levels[neighbours])
            is_higher = new_levels > levels[neighbours]
            updated.append(neighbours[is_higher])
            levels[updated[-1]] = new_levels[is_higher]
        frontier = np.unique(np.concatenate(updated))
    return padded[1:-1, 1:-1]
