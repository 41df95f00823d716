import numpy as np
from scipy import ndimage

import edgehub


class Prewitt(edgehub.Detector):
    """Prewitt gradient magnitude, after a Gaussian blur of `sigma` pixels."""

    def __init__(self, sigma: float = 1.0) -> None:
        self.sigma = sigma

    def detect(self, image: np.ndarray) -> np.ndarray:
        grey = ndimage.gaussian_filter(image.mean(axis=2), self.sigma)
        magnitude = np.hypot(ndimage.prewitt(grey, 0), ndimage.prewitt(grey, 1))
        return np.clip(magnitude / 3, 0, 1)
