"""Times Canny, Sobel and PSO-CA, from an RGB array to a float map, against other libraries.

Those libraries work in greyscale, so Canny and Sobel run with `grey=true`.
"""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from sample_images import SIZES, load_photo
from skimage import color, feature, filters
from timing import Measurement, time_interleaved

import edgehub
from edgehub_psoca.automaton import CELL_OFFSETS, Automaton

CANNY = edgehub.load("canny")


def run_opencv_canny(rgb: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (CANNY.kernel.size,) * 2, CANNY.sigma)
    edges = cv2.Canny(blurred, CANNY.low * CANNY.unit, CANNY.threshold * CANNY.unit, L2gradient=True)
    return np.divide(edges, 255, dtype=np.float32)


def run_opencv_sobel(rgb: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, x, 1 - x, scale=1 / 1020) for x in (1, 0))
    return np.minimum(cv2.magnitude(dx, dy), 1)


def run_numpy_automaton(automaton: Automaton, rgb: np.ndarray) -> np.ndarray:
    grey = np.rint(rgb @ np.float32([0.299, 0.587, 0.114]))
    padded, phi = np.pad(grey, 2, "edge"), np.zeros_like(grey)
    for bit, (y, x) in enumerate(CELL_OFFSETS):
        if automaton.rule >> bit & 1:
            phi += np.abs(padded[2 + y : 2 + y + grey.shape[0], 2 + x : 2 + x + grey.shape[1]] - grey)
    return (phi / (automaton.delta + phi) > automaton.tau).astype(np.float32)


def _get_peers(name: str, detector: edgehub.Detector) -> dict[str, Callable[[np.ndarray], object]]:
    if name == "canny":
        low, high = (value * CANNY.step_response for value in (CANNY.low, CANNY.threshold))
        return {
            "OpenCV": run_opencv_canny,
            "scikit-image": lambda rgb: feature.canny(color.rgb2gray(rgb), CANNY.sigma, low, high),
        }
    if name == "sobel":
        return {
            "OpenCV": run_opencv_sobel,
            "scikit-image": lambda rgb: filters.sobel(color.rgb2gray(rgb)),
        }
    return {"numpy": partial(run_numpy_automaton, detector.automaton)}


def run_benchmarks() -> Iterator[Measurement]:
    for name in ("canny", "sobel", "pso-ca-r1", "pso-ca-r2"):
        detector = edgehub.load(name if "pso" in name else f"{name}:grey=true")
        for size in SIZES[1::2]:
            for peer, function in _get_peers(name, detector).items():
                times = time_interleaved(
                    {
                        "edgehub": partial(detector, load_photo(size)),
                        peer: partial(function, load_photo(size)),
                    },
                    0.5,
                )
                yield Measurement(detector.label, size, times["edgehub"], peer, times[peer])
