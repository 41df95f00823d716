"""Finds pupils and nostrils, which are too small for strokes, as pairs of dark blobs.

Blobs are the maxima of a scale-normalised Hessian response (T. Lindeberg, "Feature detection with automatic
scale selection", 1998). Single blobs are common in shadows, so a blob needs a similar one beside it, and the
image around the two must be nearly mirror-symmetric, as a face is.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub.imaging.filters import compute_channel_maximum
from edgehub.sketching.flow_field import gaussian_blur


@dataclass(frozen=True)
class PupilParameters:
    """Parameters of blob detection and pairing. Responses are in units of log intensity."""

    log_offset: float = 25  # 8-bit levels; limits the amplification of noise in shadows
    sigmas: tuple[float, ...] = (2.5, 3.2, 4, 5, 6.3, 8, 10, 13)  # pixels
    radius_ratio: float = 1.2  # the drawn radius over the blob's sigma
    anisotropy_penalty: float = 0.7  # at 1, a dark line has no response
    min_response: float = 0.06
    suppression_window: int = 15  # pixels
    clutter_sigma: float = 50  # pixels
    min_clutter: float = 0.015
    min_score: float = 1.6  # the response over the RMS response around it
    max_radius_ratio: float = 1.65  # between the two blobs
    spacing_range: tuple[float, float] = (3.5, 17)  # mean radii
    max_tilt: float = 29  # degrees from the horizontal
    min_depth: float = 4  # pixels between a blob and the outline
    sampling_sigma: float = 2  # pixels
    ring_ratio: float = 2.2  # radii at which a blob must be enclosed by lighter pixels
    face_half_width: float = 0.8  # spacings from the pair's midpoint
    face_rows: tuple[float, float] = (-0.3, 0.9)  # spacings below it
    full_darkness: float = 3  # standard deviations of the face; a lighter blob scores less
    min_contrast: float = 0.05
    heights: tuple[float, float] = (0.35, 0.7)  # fractions of the image's height from its top
    height_weights: tuple[float, float] = (1, 0.4)  # at those heights, as a face is rarely low
    min_pair_score: float = 1.5


PUPILS = PupilParameters()


def find_pupils(image: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return the x, y and radius of each paired blob, (N, 3).

    Args:
        image: Uint8, at the working size.
        depths: As in `Silhouette`.
    """
    intensities = np.log(compute_channel_maximum(image).astype(np.float32) + PUPILS.log_offset)
    centres, radii, scores = _find_dark_blobs(intensities, depths)
    offsets = centres - centres[:, None]
    spacings = abs(offsets) / ((radii + radii[:, None]) / 2)
    is_pair = (PUPILS.spacing_range[0] < spacings) & (spacings < PUPILS.spacing_range[1])
    is_pair &= abs(np.angle(offsets, deg=True)) < PUPILS.max_tilt
    is_pair &= abs(np.log(radii / radii[:, None])) < np.log(PUPILS.max_radius_ratio)
    pairs = np.argwhere(is_pair)
    if not len(pairs):
        return np.zeros((0, 3))

    smoothed = gaussian_blur(intensities, PUPILS.sampling_sigma)
    scores = scores * np.sqrt(_measure_enclosure(smoothed, centres, radii))
    scores *= np.interp(centres.imag / len(image), PUPILS.heights, PUPILS.height_weights)
    pair_scores = np.sqrt(scores[pairs].prod(1)) * _score_faces(smoothed, depths, centres[pairs])
    selected: list[int] = []
    for index in np.argsort(-pair_scores):
        if pair_scores[index] > PUPILS.min_pair_score and not np.isin(pairs[index], selected).any():
            selected += pairs[index].tolist()
    return np.column_stack([centres.real, centres.imag, radii])[selected]


def _sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate `image` at an array of complex `points`."""
    from scipy import ndimage  # slow to import, and only colouring pages need it

    return ndimage.map_coordinates(image, [points.imag, points.real], order=1, mode="nearest")


def _measure_enclosure(intensities: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return 1 for a blob whose surroundings are evenly lighter, and 0 for the end of a dark area."""
    rings = centres[:, None] + PUPILS.ring_ratio * radii[:, None] * np.exp(2j * np.pi * np.arange(16) / 16)
    contrasts = _sample_image(intensities, rings) - _sample_image(intensities, centres[:, None])
    low, high = np.quantile(contrasts, (0.13, 0.8), axis=1)
    return (low / high.clip(PUPILS.min_contrast)).clip(0, 1)


def _score_faces(intensities: np.ndarray, depths: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return up to 1 for each of `pairs`, (P, 2), that is dark in a symmetric patch inside the subject."""
    columns = np.linspace(-PUPILS.face_half_width, PUPILS.face_half_width, 24)
    grid = columns + 1j * np.linspace(*PUPILS.face_rows, 18)[:, None]
    points = pairs.mean(1)[:, None, None] + np.diff(pairs)[..., None] * grid
    patches = _sample_image(intensities, points)
    means = patches.mean((1, 2), keepdims=True)
    # Subtract the horizontal gradient, which side lighting causes.
    patches = patches - means - columns * (patches * columns).mean((1, 2), keepdims=True) / columns.var()
    stds = patches.std((1, 2))
    symmetry = (patches * patches[..., ::-1]).mean((1, 2)) / np.maximum(stds**2, 1e-9)
    darkness = (means.ravel() - _sample_image(intensities, pairs).max(1)) / (stds + PUPILS.min_contrast)
    inside_fractions = (_sample_image(depths, points) > 0).mean((1, 2))
    return symmetry.clip(0) * (darkness / PUPILS.full_darkness).clip(0, 1) * inside_fractions**2


def _find_dark_blobs(intensities: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the blobs' centres as complex numbers, their radii and their scores."""
    responses = np.array([_compute_blob_response(intensities, sigma) for sigma in PUPILS.sigmas])
    response = responses.max(0).clip(0) * (depths > 0)
    radii = PUPILS.radius_ratio * np.take(PUPILS.sigmas, responses.argmax(0))
    scores = response / (np.sqrt(gaussian_blur(response**2, PUPILS.clutter_sigma)) + PUPILS.min_clutter)
    is_blob = response >= cv2.dilate(response, np.ones((PUPILS.suppression_window,) * 2, np.uint8))
    is_blob &= (response > PUPILS.min_response) & (scores > PUPILS.min_score)
    is_blob &= depths > radii + PUPILS.min_depth
    rows, columns = np.nonzero(is_blob)
    return columns + 1j * rows, radii[is_blob], scores[is_blob]


def _compute_blob_response(intensities: np.ndarray, sigma: float) -> np.ndarray:
    """Return the mean of the Hessian's eigenvalues, less a penalty on their difference, times sigma²."""
    smoothed = cv2.GaussianBlur(intensities, (0, 0), sigma)
    dxx, dxy, dyy = (cv2.Sobel(smoothed, -1, *order, scale=1 / 4) for order in ((2, 0), (1, 1), (0, 2)))
    return sigma**2 * ((dxx + dyy) / 2 - PUPILS.anisotropy_penalty * np.hypot((dxx - dyy) / 2, dxy))
