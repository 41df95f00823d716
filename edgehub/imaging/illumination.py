"""Illumination (shading) correction for scanned or photographed paper.

The illumination is a low-degree polynomial surface. It is fitted to the paper by iterative least squares with
outlier rejection, and the image is divided by it (flat-field correction).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.imaging.filters import compute_quantile

_RIDGE_PENALTY = 1e-3  # keeps the normal equations solvable when few inliers remain


class FitIteration(NamedTuple):
    """One iteration of the robust fit.

    Attributes:
        degree: Total degree of the polynomial.
        min_residual: Exclusive lower bound on the residual of an inlier, in the samples' unit.
        max_residual: Exclusive upper bound on the residual of an inlier.
    """

    degree: int
    min_residual: float
    max_residual: float = np.inf


def fit_illumination(
    samples: np.ndarray,
    initial_inliers: np.ndarray,
    iterations: Iterable[FitIteration],
    reduce_channels: Callable[..., np.ndarray] = np.mean,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a polynomial surface to the paper in each channel, rejecting the other samples as outliers.

    Args:
        samples: (H, W, C) intensities or their logarithms on a coarse grid.
        initial_inliers: Boolean (H, W) mask of the samples that are probably paper.
        iterations: At least one. Start with a low degree and wide bounds, so that the surface cannot follow
            an object.
        reduce_channels: Reduces a sample's residuals to one value along the given axis, as `np.min` does.

    Returns:
        The float64 (H, W, C) surface, and the boolean (H, W) mask of the final inliers.
    """
    iterations = list(iterations)
    height, width, channel_count = samples.shape
    max_degree = max(iteration.degree for iteration in iterations)
    y, x = ((np.arange(size) + 0.5) / size * 2 - 1 for size in (height, width))
    basis = np.polynomial.legendre.legvander2d(np.tile(x, height), np.repeat(y, width), (max_degree,) * 2)
    term_degrees = np.add.outer(np.arange(max_degree + 1), np.arange(max_degree + 1)).ravel()

    values, is_inlier = samples.reshape(-1, channel_count), initial_inliers.ravel()
    for degree, min_residual, max_residual in iterations:
        terms = basis[:, term_degrees <= degree]
        design = terms[is_inlier]
        normal_matrix = design.T @ design + _RIDGE_PENALTY * np.eye(terms.shape[1])
        surface = terms @ np.linalg.solve(normal_matrix, design.T @ values[is_inlier])
        residuals = reduce_channels(values - surface, 1)
        is_inlier = (residuals > min_residual) & (residuals < max_residual)
    return surface.reshape(samples.shape), is_inlier.reshape(height, width)


@dataclass(frozen=True)
class IlluminationParameters:
    """Thresholds of `correct_illumination`. A level is one step of an 8-bit intensity."""

    grid_size: int = 40
    """Samples along each side. A smaller image is not corrected."""
    tolerance: float = 2.5
    """Levels by which noise-free paper may differ from the surface."""
    schedule: tuple[tuple[int, float], ...] = ((1, 25), (2, 15), (2, 8), (3, 4), (4, 2), (4, 0))
    """For each iteration, the polynomial degree and the levels that are added to the tolerance."""
    max_uniform_fraction: float = 0.8
    """The lighting is even if a larger fraction of the samples has one intensity."""
    max_noiseless_uniform_fraction: float = 0.3
    """The same for an image without noise, whose gradients are more likely to be drawn."""
    min_paper_fraction: float = 0.4
    """Fraction of the samples that the surface must fit."""
    min_improvement: float = 1.1
    """Factor by which the surface must fit more samples than a constant does."""
    min_paper_level: float = 50
    """Levels. A surface that is darker anywhere is not paper."""


_DEFAULT_PARAMETERS = IlluminationParameters()


def correct_illumination(
    pixels: np.ndarray, noise_std: float, parameters: IlluminationParameters = _DEFAULT_PARAMETERS
) -> tuple[np.ndarray, float] | None:
    """Divide an image by the illumination of its paper, if it shows unevenly lit paper.

    Args:
        pixels: Uint8 (H, W, C) image.
        noise_std: Standard deviation of its noise, in levels.
        parameters: Thresholds.

    Returns:
        The corrected uint8 (H, W, C) image and the largest gain that was applied, or None if the image needs
        no correction.
    """
    height, width, channel_count = pixels.shape
    size = parameters.grid_size
    if min(height, width) < size:
        return None
    samples = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)
    samples = samples.reshape(size, size, channel_count)
    grey = samples.mean(2)
    tolerance = parameters.tolerance + 2 * noise_std

    uniform_fraction = _compute_modal_fraction(grey, 2 * tolerance)
    max_uniform = parameters.max_uniform_fraction if noise_std else parameters.max_noiseless_uniform_fraction
    if uniform_fraction > max_uniform:
        return None

    # Ink is darker than paper, so the bounds are tighter below the surface than above it.
    iterations = [
        FitIteration(degree, -margin - tolerance, 3 * margin + tolerance)
        for degree, margin in parameters.schedule
    ]
    surface, is_paper = fit_illumination(samples, grey > 0.6 * compute_quantile(grey, 0.8), iterations)
    paper = surface[is_paper]
    min_fraction = max(parameters.min_paper_fraction, parameters.min_improvement * uniform_fraction)
    if is_paper.mean() < min_fraction or paper.mean(1).min() < parameters.min_paper_level:
        return None

    surface = surface.clip(paper.min(0), paper.max(0)).clip(1)  # a polynomial extrapolates badly
    gains = (np.median(surface[is_paper], 0) / surface).astype(np.float32)
    corrected = cv2.multiply(pixels, cv2.resize(gains, (width, height)), dtype=cv2.CV_8U)
    return corrected.reshape(pixels.shape), float(gains.max())


def _compute_modal_fraction(values: np.ndarray, interval_width: float) -> float:
    """Return the largest fraction of `values` that fits in one interval of this width."""
    ordered = np.sort(values, axis=None)
    counts = np.searchsorted(ordered, ordered + interval_width) - np.arange(len(ordered))
    return float(counts.max() / len(ordered))
