"""Measures the centre and width of a stroke from the intensity profile across it, at half maximum."""

from typing import NamedTuple

import cv2
import numpy as np

from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import compute_normals, smooth_point_values
from edgehub.imaging.conversion import to_float
from edgehub.imaging.sampling import sample_profiles


class ProfileParameters(NamedTuple):
    """Thresholds for finding where a profile reaches the paper."""

    # Pairs of the radius in samples and the spacing in pixels. A stroke too wide for one uses the next.
    samplings: tuple[tuple[int, float], ...] = ((7, 1.0), (24, 1.0), (36, 3.0))
    paper_window: int = 31  # pixels, within which the brightest value is the paper
    min_rise: float = 0.04  # of white, from the ink to the paper
    min_relative_rise: float = 0.15  # of the local contrast; a smaller rise is texture within the ink
    texture_factor: float = 2.5  # the rise must also exceed this multiple of the variation along strokes
    max_plateau_growth: float = 0.1  # of the rise per sample, once the profile has reached the paper


_PROFILE = ProfileParameters()


class InkImage:
    """A greyscale image, inverted if necessary so that the ink at `stroke_points` is dark."""

    def __init__(self, image: np.ndarray, stroke_points: np.ndarray) -> None:
        grey = cv2.transform(to_float(image), np.full((1, 3), 1 / 3)) if image.ndim == 3 else to_float(image)
        local_mean = cv2.blur(grey, (5 * _PROFILE.paper_window,) * 2)
        contrast = _sample_values(grey, stroke_points) - _sample_values(local_mean, stroke_points)
        self.intensity = 1 - grey if np.median(contrast) > 0 else grey
        self.paper = cv2.dilate(self.intensity, np.ones((_PROFILE.paper_window,) * 2, np.uint8))
        ink = _sample_values(self.intensity, stroke_points)
        texture = float(np.median(np.abs(ink - np.roll(ink, 3))))
        self.min_rise = max(_PROFILE.min_rise, _PROFILE.texture_factor * texture)

    def measure_extents(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the (2, N) pixels that the ink extends against and along each direction; NaN if unknown."""
        extents = np.full((2, len(points)), np.nan)
        contrast = _sample_values(self.paper, points) - _sample_values(self.intensity, points)
        min_rises = np.maximum(self.min_rise, _PROFILE.min_relative_rise * contrast)
        for radius, spacing in _PROFILE.samplings:
            pending = np.flatnonzero(np.isnan(extents).any(0))
            profiles = sample_profiles(self.intensity, points[pending], spacing * directions[pending], radius)
            ink = profiles[:, radius - 1 : radius + 2, 0].min(1, keepdims=True)
            for side, half in zip(
                extents, (profiles[:, radius::-1, 0], profiles[:, radius:, 0]), strict=True
            ):
                distances = spacing * _find_half_maximum(half - ink, min_rises[pending])
                side[pending] = np.where(np.isnan(side[pending]), distances, side[pending])
        return extents

    def is_ink(self, points: np.ndarray, reference_points: np.ndarray) -> np.ndarray:
        """Return whether each point is closer in intensity to the ink at its reference than to the paper."""
        ink, paper = (_sample_values(image, reference_points) for image in (self.intensity, self.paper))
        return 2 * _sample_values(self.intensity, points) < ink + paper


def centre_on_strokes(
    paths: PolylineArray, ink_image: InkImage, max_offset: float
) -> tuple[PolylineArray, np.ndarray]:
    """Return the lines moved to the centres of their strokes, and the width at each point or NaN.

    A centre further away than `max_offset` pixels plus a tenth of the width is rejected, since it means that
    another stroke crosses the profile.
    """
    normals = compute_normals(paths)
    behind, ahead = ink_image.measure_extents(paths.points, normals)
    widths, offsets = ahead + behind, (ahead - behind) / 2
    is_valid = np.abs(offsets) < max_offset + widths / 10
    terms = np.column_stack([np.where(is_valid, offsets, 0), is_valid])
    weighted_offsets, support = smooth_point_values(terms, paths, 1.0).T
    points = paths.points.copy()
    points[:, :2] += (weighted_offsets / np.maximum(support, 0.5))[:, None] * normals
    return paths._replace(points=points), np.where(is_valid, widths, np.nan)


def _sample_values(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return sample_profiles(image, points, points, 0)[:, 0, 0]  # at radius 0 the directions are unused


def _find_half_maximum(rises: np.ndarray, min_rises: np.ndarray) -> np.ndarray:
    """Return the position at which each row reaches half of its first plateau, or NaN if it has none.

    The plateau can be the paper, or the valley before another stroke.
    """
    is_plateau = rises[:, 1:-1] > min_rises[:, None]
    is_plateau &= rises[:, 2:] < (1 + _PROFILE.max_plateau_growth) * rises[:, 1:-1]
    rows, positions, plateau = np.arange(len(rises)), np.arange(rises.shape[1]), is_plateau.argmax(1) + 1
    half = np.maximum(rises[rows, plateau], rises[rows, plateau + 1]) / 2
    last_below = np.where((rises < half[:, None]) & (positions < plateau[:, None]), positions, 0).max(1)
    low, high = rises[rows, last_below], rises[rows, last_below + 1]
    fractions = ((half - low) / np.maximum(high - low, 1e-6)).clip(0, 1)
    return np.where(is_plateau.any(1), last_below + fractions, np.nan)
