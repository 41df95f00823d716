"""Palette estimation (colour quantisation) for anti-aliased artwork.

Every pixel is modelled as a palette colour or a linear mixture of two. Colour distances are in 8-bit levels,
as the root mean square over the channels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np


@dataclass(frozen=True)
class PaletteParameters:
    """Thresholds of palette estimation. Those in levels grow with the noise."""

    sample_count: int = 40_000
    """Approximate number of pixels to sample."""
    edge_sample_count: int = 1500
    """Maximum number of edge samples in which to search for the colours of thin strokes."""
    max_flat_range: float = 6
    """Levels. A sample whose neighbourhood has a larger range is on an edge."""
    max_colour_count: int = 32
    """Size limit of the palette."""
    bandwidth: float = 10.0
    """Levels. The radius of the mean shift kernel: closer colours are merged."""
    suppression_radius: float = 1.6
    """Bandwidths around a mode within which no other mode is started."""
    min_mode_size: int = 3
    """Samples that a mode needs."""
    max_mixture_residual: float = 24.0
    """Levels. A sample that is further from every mixture of two colours contains a third colour."""
    max_outlier_fraction: float = 0.03
    """Fraction of the edge samples that may exceed that residual before a colour is added."""
    min_flat_ratio: float = 0.15
    """Flat samples per edge sample that a colour needs if it is close to a mixture of two others."""
    plateau_tolerance: float = 2.0
    """Levels by which the pixels of a plateau, an area of one colour, differ from that colour."""
    min_plateau_distance: float = 3.0
    """Plateau tolerances between a new colour and every palette colour."""
    max_shell_ratio: float = 0.25
    """Pixels at one to two tolerances from a plateau's colour, per pixel within one. A gradient has 1."""
    min_degraded_plateau_area: int = 150
    """Pixels that a mixture of two palette colours needs in a noisy or blurred image."""


DEFAULT_PALETTE_PARAMETERS = PaletteParameters()


class PixelSamples(NamedTuple):
    """Pixels on a regular grid.

    Attributes:
        values: Float32 (N, C) colours. In a noisy image, a flat sample is the mean of its neighbourhood.
        local_ranges: (N,) range of each neighbourhood in levels, in the channel where it is largest.
        is_flat: Boolean (N,) mask of the samples that are not on an edge.
        noise_std: Standard deviation of the image's noise, in levels.
    """

    values: np.ndarray
    local_ranges: np.ndarray
    is_flat: np.ndarray
    noise_std: float


def sample_pixels(
    pixels: np.ndarray, noise_std: float, parameters: PaletteParameters = DEFAULT_PALETTE_PARAMETERS
) -> PixelSamples:
    """Sample a uint8 (H, W, C) image. A sample's neighbourhood is itself and its four diagonal neighbours."""
    height, width, channel_count = pixels.shape
    stride = int((height * width / parameters.sample_count) ** 0.5) | 1
    radius = int(min(height, width) > 2)
    grids = [
        pixels[y : height - 2 * radius + y : stride, x : width - 2 * radius + x : stride].transpose(2, 0, 1)
        for y, x in radius * np.array([(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)])
    ]
    neighbourhoods = np.stack(grids).reshape(len(grids), channel_count, -1)
    values = neighbourhoods[0].T.astype(np.float32)
    local_ranges = (neighbourhoods.max(0) - neighbourhoods.min(0)).max(0)
    is_flat = local_ranges <= parameters.max_flat_range + 3.5 * noise_std
    if noise_std:
        np.copyto(values, neighbourhoods.mean(0, np.float32).T, where=is_flat[:, None])
    return PixelSamples(values, local_ranges, is_flat, noise_std)


def estimate_palette(
    samples: PixelSamples,
    colour_count: int | None = None,
    parameters: PaletteParameters = DEFAULT_PALETTE_PARAMETERS,
) -> np.ndarray:
    """Estimate the colours of which every sample is a mixture.

    Args:
        samples: From `sample_pixels`.
        colour_count: Maximum number of colours. By default it is inferred.
        parameters: Thresholds.

    Returns:
        Float (K, C) colours in levels, with the most frequent first.
    """
    edge_values = samples.values[~samples.is_flat]
    edge_stride = len(edge_values) // parameters.edge_sample_count + 1
    edge_values = edge_values[::edge_stride]
    bandwidth = parameters.bandwidth + 1.5 * samples.noise_std
    if colour_count:
        bandwidth /= 2  # over-segment, then prune to the requested count
    max_residual = parameters.max_mixture_residual + 3 * samples.noise_std

    flat_values = samples.values[samples.is_flat] if samples.is_flat.any() else edge_values[:1]
    colours, counts = _find_modes(flat_values, bandwidth, parameters)

    # A thin stroke has no flat pixels. Its colour is that of the edge samples furthest from all mixtures.
    while len(colours) < parameters.max_colour_count and len(edge_values):
        residuals = compute_mixture_residuals(edge_values, colours)
        outliers = np.flatnonzero(residuals > max_residual)
        if len(outliers) <= (parameters.max_outlier_fraction * len(edge_values) if len(colours) > 1 else 0):
            break
        furthest = edge_values[outliers[np.argsort(-residuals[outliers])[: len(outliers) // 20 + 1]]]
        is_member = compute_colour_distances(furthest, furthest[len(furthest) // 2, None])[:, 0] < bandwidth
        colours = np.vstack([colours, furthest[is_member].mean(0)])
        counts = np.append(counts, edge_stride * len(outliers))

    if not colour_count:
        nearest = compute_colour_distances(edge_values, colours).argmin(1)
        edge_counts = edge_stride * np.bincount(nearest, minlength=len(colours))
        is_rarely_flat = counts < parameters.min_flat_ratio * edge_counts
        colours, counts = _remove_mixtures(colours, counts, is_rarely_flat, max_residual)
    return _prune_palette(colours, counts, colour_count or parameters.max_colour_count)


def add_missing_colours(
    pixels: np.ndarray,
    palette: np.ndarray,
    noise_std: float,
    blur_sigma: float,
    max_count: int,
    parameters: PaletteParameters = DEFAULT_PALETTE_PARAMETERS,
) -> np.ndarray:
    """Search every pixel for the colours of shapes that are too small or too pale for `estimate_palette`.

    Such a colour fills a block of 3 x 3 pixels, and is an isolated peak of the histogram, which the colours
    of a gradient or of mottled paper are not.

    Args:
        pixels: Uint8 (H, W, C) image.
        palette: Float (K, C) colours from `estimate_palette`.
        noise_std: Standard deviation of the noise, in levels.
        blur_sigma: Standard deviation of the blur, in pixels.
        max_count: Maximum size of the result.
        parameters: Thresholds.

    Returns:
        `palette`, followed by the new colours.
    """
    if len(palette) >= max_count:
        return palette
    tolerance = parameters.plateau_tolerance + noise_std
    max_residual = parameters.max_mixture_residual + 3 * noise_std
    is_unexplained = np.full(pixels.shape[:2], 255, np.uint8)
    for colour in palette:
        is_unexplained &= ~cv2.inRange(pixels, colour - tolerance, colour + tolerance)

    values = _sample_plateaus(pixels, is_unexplained, 2 * tolerance + 2 * noise_std, parameters.sample_count)
    is_degraded = noise_std > 0 or blur_sigma > 0
    for colour in _find_modes(values, tolerance, parameters)[0] if len(values) else ():
        distances = compute_colour_distances(values, colour[None])[:, 0]
        area = np.count_nonzero(distances <= tolerance)
        shell_area = np.count_nonzero(distances <= 2 * tolerance) - area
        is_new = abs(palette - colour).max(1).min() > parameters.min_plateau_distance * tolerance
        may_be_artefact = (
            is_degraded
            and area < parameters.min_degraded_plateau_area
            and compute_mixture_residuals(colour[None], palette)[0] < max_residual
        )
        if is_new and shell_area < parameters.max_shell_ratio * area and not may_be_artefact:
            palette = np.vstack([palette, colour])

    if len(palette) == 1 and is_unexplained.any():  # the only marks may be too thin to contain a block
        values = pixels[is_unexplained > 0].astype(np.float32)
        distances = compute_colour_distances(values, palette)[:, 0]
        if distances.max() > max_residual + 3 * noise_std:
            palette = np.vstack([palette, values[distances.argmax()]])
    return palette[:max_count]


def _sample_plateaus(pixels: np.ndarray, mask: np.ndarray, max_range: float, max_count: int) -> np.ndarray:
    """Return the float32 (N, C) mean colours of the flat 3 x 3 blocks within a uint8 `mask`."""
    width, channel_count = pixels.shape[1:]
    centres = np.flatnonzero(cv2.erode(mask, None, borderValue=0) > 0)
    centres = centres[:: len(centres) // max_count + 1]
    offsets = np.add.outer(width * np.arange(-1, 2), np.arange(-1, 2)).reshape(-1, 1)
    blocks = pixels.reshape(-1, channel_count).take(centres + offsets, 0)
    return blocks[:, np.ptp(blocks, axis=0).max(1) <= max_range].mean(0, np.float32)


def _find_modes(
    values: np.ndarray, bandwidth: float, parameters: PaletteParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the modes of the colour histogram by mean shift, highest first, and their sample counts."""
    keys = (values.astype(np.int32) >> 3) @ (32 ** np.arange(values.shape[1], dtype=np.int32))
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))  # run-length encoding leaves fewer keys to sort
    run_bins = np.unique(keys[run_starts], return_inverse=True)[1]
    run_sums = np.add.reduceat(values, run_starts, dtype=float)
    bin_counts = np.bincount(run_bins, np.diff(run_starts, append=len(keys)))
    bin_sums = np.column_stack([np.bincount(run_bins, channel) for channel in run_sums.T])
    bin_means = bin_sums / bin_counts[:, None]

    modes: list[np.ndarray] = []
    mode_counts = []
    while bin_counts.any() and len(modes) < parameters.max_colour_count:
        mode = bin_means[bin_counts.argmax()]
        for _ in range(2):
            distances = compute_colour_distances(bin_means, mode[None])[:, 0]
            weights = bin_counts * (distances <= bandwidth)
            mode = weights @ bin_means / weights.sum()
        if modes and weights.sum() < parameters.min_mode_size:
            break
        modes.append(mode)
        mode_counts.append(weights.sum())
        bin_counts[distances < parameters.suppression_radius * bandwidth] = 0
    return np.array(modes), np.array(mode_counts)


def _remove_mixtures(
    colours: np.ndarray, counts: np.ndarray, is_candidate: np.ndarray, max_residual: float
) -> tuple[np.ndarray, np.ndarray]:
    """Remove the candidates that are mixtures of other colours, as in blurred strokes and JPEG ringing."""
    is_retained = np.ones(len(colours), bool)
    for index in np.argsort(counts):
        is_retained[index] = False
        is_mixture = (
            is_candidate[index]
            and is_retained.any()
            and compute_mixture_residuals(colours[index, None], colours[is_retained])[0] < max_residual
        )
        is_retained[index] = not is_mixture
    return colours[is_retained], counts[is_retained]


def _prune_palette(colours: np.ndarray, counts: np.ndarray, max_count: int) -> np.ndarray:
    """Greedily remove the colour whose loss adds the least squared error, until `max_count` remain."""
    while len(colours) > max_count:
        distances = compute_colour_distances(colours, colours)
        np.fill_diagonal(distances, np.inf)
        index = (counts * distances.min(1) ** 2).argmin()
        colours, counts = np.delete(colours, index, 0), np.delete(counts, index)
    return colours


def compute_colour_distances(values: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return the (N, K) distances from (N, C) `values` to (K, C) `colours`."""
    squares = np.einsum("ij,ij->i", values, values)[:, None] - 2 * values @ colours.T + (colours**2).sum(1)
    return np.sqrt(squares.clip(0) / colours.shape[1])


def compute_mixture_residuals(values: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return the (N,) distances from `values` to the nearest line segment between two of the `colours`."""
    first, second = np.nonzero(np.tri(len(colours)))
    squared_distances = compute_colour_distances(values, colours) ** 2
    squared_lengths = compute_colour_distances(colours, colours)[first, second] ** 2 + 1e-6
    projections = (squared_distances[:, first] - squared_distances[:, second] + squared_lengths) / 2
    fractions = (projections / squared_lengths).clip(0, 1)
    squared_residuals = squared_distances[:, first] - fractions * (
        2 * projections - fractions * squared_lengths
    )
    return np.sqrt(squared_residuals.min(1).clip(0))
