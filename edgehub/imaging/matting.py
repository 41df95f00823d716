"""Local colour models on both sides of a mask's boundary, and the alpha matte that they give.

The foreground colour follows Forte and Pitié, "Approximate Fast Foreground Colour Estimation", 2021.
"""

from typing import NamedTuple

import cv2
import numpy as np

from edgehub.imaging.conversion import fit_shape, resize, to_float
from edgehub.imaging.masks import compute_interior_distances

_NOISE_STD = 0.03  # of white; a smaller colour difference is no evidence
_SIGMA_PER_RADIUS = 2  # the Gaussian over which local colours are averaged, relative to the band's radius
_MIN_MATTE_RADIUS = 2.5  # pixels
_MATTE_RADIUS_FRACTION = 1 / 400  # of the image's longer side
_FEATHER_FRACTION = 0.4  # of the matte's radius: the half width of an edge whose colours give no opacity
_MATTE_SEPARATION = 8  # squared contrast over variance, at which colour and geometry have equal weight
_OPACITY_NOISE = 0.08  # an opacity this near to 0 or 1 is rounded to it


class BoundaryBand(NamedTuple):
    """The N pixels near a boundary, with the mean colour on each side. Colours are (N, 3) in [0, 1]."""

    indices: tuple[np.ndarray, ...]
    """Their rows and columns."""
    distances: np.ndarray
    """The signed distance to the boundary, positive inside, as a fraction of the band's radius."""
    colours: np.ndarray
    foreground: np.ndarray
    background: np.ndarray
    variances: np.ndarray
    """The pooled variance about the two means, summed over the channels."""

    @property
    def squared_contrasts(self) -> np.ndarray:
        return ((self.foreground - self.background) ** 2).sum(1)

    @property
    def opacities(self) -> np.ndarray:
        """The least-squares fraction of foreground in each colour. It can lie outside [0, 1]."""
        projections = ((self.colours - self.background) * (self.foreground - self.background)).sum(1)
        return projections / (self.squared_contrasts + 1e-9)

    def compute_confidence(self, separation: float) -> np.ndarray:
        """Return weights in [0, 1], which are 0.5 where the squared contrast is `separation` variances."""
        return self.squared_contrasts / (self.squared_contrasts + separation * self.variances)


def measure_boundary_band(pixels: np.ndarray, mask: np.ndarray, radius: float) -> BoundaryBand:
    """Model the colours within `radius` pixels of the boundary of the boolean `mask`, in an RGB image."""
    pixels = to_float(pixels)
    distances = compute_interior_distances(mask) - compute_interior_distances(~mask)
    distances -= np.copysign(np.float32(0.5), distances)
    distances /= radius
    indices = np.nonzero(abs(distances) < 1)
    coarse_shape = fit_shape(mask.shape, None, min(1, 1 / radius))
    sigma = _SIGMA_PER_RADIUS * radius * max(coarse_shape) / max(mask.shape)

    def sum_locally(values: np.ndarray) -> np.ndarray:
        blurred = cv2.GaussianBlur(resize(values, coarse_shape), (0, 0), sigma)
        return resize(blurred, mask.shape)[indices]

    squares = np.einsum("ijc,ijc->ij", pixels, pixels)
    means, variances = [], np.full(len(indices[0]), _NOISE_STD**2, np.float32)
    for sign in (1, -1):
        weights = (sign * distances).clip(0, 1) ** 2  # pixels near the boundary are mixed or misclassified
        totals = sum_locally(weights) + 1e-9
        means.append(sum_locally(pixels * weights[..., None]) / totals[:, None])
        variances += (sum_locally(squares * weights) / totals - (means[-1] ** 2).sum(1)).clip(0) / 2
    return BoundaryBand(indices, distances[indices], pixels[indices], means[0], means[1], variances)


def compute_matte_radius(shape: tuple[int, ...]) -> float:
    """Return the half width in pixels of the soft edge of a cutout from an image of `shape`."""
    return max(_MIN_MATTE_RADIUS, _MATTE_RADIUS_FRACTION * max(shape[:2]))


def extract_foreground(pixels: np.ndarray, mask: np.ndarray, radius: float) -> np.ndarray:
    """Return float32 RGBA with straight alpha: opaque in `mask`, and with no background colour at its edge.

    Args:
        pixels: RGB, uint8 or float32 in [0, 1].
        mask: Boolean (H, W).
        radius: Only pixels within this distance of the mask's boundary are translucent or change colour.
    """
    band = measure_boundary_band(pixels, mask, radius)
    geometric = (0.5 + band.distances / (2 * _FEATHER_FRACTION)).clip(0, 1)
    confidence = band.compute_confidence(_MATTE_SEPARATION)
    confidence *= (2 * (1 - abs(band.distances))).clip(0, 1)
    alpha = geometric + confidence * (band.opacities.clip(0, 1) - geometric)
    alpha = ((alpha - _OPACITY_NOISE) / (1 - 2 * _OPACITY_NOISE)).clip(0, 1)[:, None]
    residuals = band.colours - alpha * band.foreground - (1 - alpha) * band.background

    rgba = np.dstack([to_float(pixels), mask])
    rgba[~mask] = 0
    rgba[band.indices] = np.hstack([(band.foreground + alpha * residuals).clip(0, 1), alpha])
    return rgba
