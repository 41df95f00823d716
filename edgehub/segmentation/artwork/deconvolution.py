"""Deblurring of flat artwork by bound-constrained deconvolution.

Each pixel is constrained to lie between the palette colours around it. That prior restores corners and small
holes, which no linear filter can do.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub.imaging.gamma import round_to_uint8


@dataclass(frozen=True)
class DeconvolutionParameters:
    """Settings of `deconvolve_artwork`."""

    iterations_per_variance: float = 14
    """Iterations for each square pixel of the blur's variance."""
    early_stopping_factor: float = 0.12
    """Limits the iterations to this times sigma / noise: more would amplify the noise in flat areas."""
    momentum: float = 0.8
    """Fraction of the previous update that is added to the next."""
    step_size: float = 1.6
    """Multiplier of the gradient."""
    recalibration_interval: int = 6
    """Iterations between re-estimates of the two colours of a two-colour image."""
    flat_tolerance: float = 0.02
    """Fraction of the contrast within which a pixel counts as a pure colour for that estimate."""
    max_reversal_fraction: float = 0.0001
    """Fraction of the gradient energy whose sign may be reversed before the result is rejected as ringing."""
    reversal_sample_count: int = 500_000
    """Approximate number of values in which to measure that."""
    tile_size: float = 24
    """Side of a tile, in multiples of the blur's sigma."""


_DEFAULT_PARAMETERS = DeconvolutionParameters()


def deconvolve_artwork(
    pixels: np.ndarray,
    linear_table: np.ndarray,
    palette: np.ndarray,
    labels: np.ndarray,
    blur_sigma: float,
    relative_noise: float,
    parameters: DeconvolutionParameters = _DEFAULT_PARAMETERS,
) -> np.ndarray:
    """Estimate the anti-aliased image whose Gaussian blur is closest to `pixels`.

    Args:
        pixels: Uint8 (H, W, C) image.
        linear_table: Float32 (256,) look-up table from stored levels to linear light.
        palette: Float32 (K, C) colours in linear light.
        labels: Uint8 (H, W) palette indices. With over two colours, a pixel can contain only nearby ones.
        blur_sigma: Standard deviation of the blur, in pixels.
        relative_noise: Standard deviation of the noise, as a fraction of the contrast.
        parameters: Settings.

    Returns:
        Uint8 (H, W, C) image in linear light.
    """
    if len(palette) == 2:  # one channel is enough: the coverage of the second colour
        direction = palette[1] - palette[0]
        projection = np.append(direction, -palette[0] @ direction)[None] / (direction @ direction)
        coverage = cv2.transform(cv2.LUT(pixels, linear_table), projection)
        coverage = _deconvolve_within_bounds(coverage, blur_sigma, relative_noise, 0, 1, parameters)
        return round_to_uint8(palette[0] + coverage[..., None] * direction)

    # Far from boundaries the lower and upper bounds are equal, so only tiles on boundaries are deconvolved.
    kernel = np.ones((2 * round(2.5 * blur_sigma) + 1,) * 2, np.uint8)
    tile_size, margin = round(parameters.tile_size * blur_sigma), len(kernel) // 2 + 1
    tile_indices = _compute_tile_indices(
        cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, kernel), tile_size, margin
    )
    if tile_indices.size >= labels.size or not tile_indices.size:
        tile_indices, margin = np.arange(labels.size).reshape(1, *labels.shape), 0

    # The tiles are stacked vertically and processed as one image.
    stack_indices, channel_count = np.concatenate(tile_indices), pixels.shape[2]
    stack = cv2.LUT(pixels.reshape(-1, channel_count).take(stack_indices, 0), linear_table)
    flat_colours = palette.take(labels.take(stack_indices), 0)
    lower, upper = cv2.erode(flat_colours, kernel), cv2.dilate(flat_colours, kernel)
    stack = _deconvolve_within_bounds(stack, blur_sigma, relative_noise, lower, upper, parameters)

    result = cv2.merge([cv2.LUT(labels, np.resize(channel, 256)) for channel in round_to_uint8(palette).T])
    interior = np.s_[:, margin : -margin or None, margin : -margin or None]
    tiles = stack.reshape(*tile_indices.shape, -1)
    result.reshape(-1, channel_count)[tile_indices[interior]] = round_to_uint8(tiles[interior])
    return result.reshape(pixels.shape)


def _compute_tile_indices(mask: np.ndarray, tile_size: int, margin: int) -> np.ndarray:
    """Return the flat indices, (tiles, rows, columns), of the tiles in which `mask` is set, with margins."""
    height, width = mask.shape
    padded = np.pad(mask, ((0, -height % tile_size), (0, -width % tile_size)))
    tile_rows = padded.reshape(-1, tile_size, padded.shape[1]).max(1)
    is_selected = tile_rows.reshape(len(tile_rows), -1, tile_size).any(2)
    offsets = np.arange(-margin, tile_size + margin)
    y, x = (tile_size * indices[:, None] + offsets for indices in np.nonzero(is_selected))
    return np.asarray(y.clip(0, height - 1)[:, :, None] * width + x.clip(0, width - 1)[:, None])


def _deconvolve_within_bounds(
    image: np.ndarray,
    blur_sigma: float,
    relative_noise: float,
    lower: np.ndarray | int,
    upper: np.ndarray | int,
    parameters: DeconvolutionParameters,
) -> np.ndarray:
    """Minimise the squared residual by gradient descent with momentum and lazy projection (dual averaging).

    The unclipped iterate accumulates residuals beyond the bounds, which drives each pixel to one of them.
    If the result rings, the blur was not Gaussian, and the first iterate is returned instead.
    """
    kernel_size = (2 * round(3.3 * blur_sigma) + 1,) * 2
    max_iterations = 2 + parameters.early_stopping_factor * blur_sigma / (relative_noise + 1e-6)
    iteration_count = round(min(parameters.iterations_per_variance * blur_sigma**2, max_iterations))
    is_coverage = isinstance(lower, int)

    unclipped = 3 * cv2.GaussianBlur(image, kernel_size, blur_sigma / 2) - lower - upper
    velocity = np.zeros_like(image)
    for iteration in range(1, iteration_count + 1):
        predicted = cv2.GaussianBlur(unclipped.clip(lower, upper), kernel_size, blur_sigma)
        residual = image - predicted
        if is_coverage and iteration % parameters.recalibration_interval == 0:
            # An error of one level in a colour would shift a blurred edge by about sigma / 50.
            low_error = cv2.mean(residual, (predicted < parameters.flat_tolerance).view(np.uint8))[0]
            high_error = cv2.mean(residual, (predicted > 1 - parameters.flat_tolerance).view(np.uint8))[0]
            image = (image - low_error) / (1 + high_error - low_error)
        descent = cv2.GaussianBlur(residual, kernel_size, blur_sigma)
        cv2.addWeighted(velocity, parameters.momentum, descent, parameters.step_size, 0, velocity)
        unclipped += velocity
        if iteration == 1:
            first_iterate = unclipped.clip(lower, upper)

    result = unclipped.clip(lower, upper)
    reversal_fraction = _measure_gradient_reversal(result, image, parameters.reversal_sample_count)
    is_valid = reversal_fraction < parameters.max_reversal_fraction + 1.5 * relative_noise**2
    return np.asarray(result if is_valid else first_iterate)


def _measure_gradient_reversal(result: np.ndarray, image: np.ndarray, sample_count: int) -> float:
    """Return the fraction of the two gradients' absolute dot product that is negative."""
    stride = image.size // sample_count + 1
    centre, above, left = np.s_[1::stride, 1:], np.s_[:-1:stride, 1:], np.s_[1::stride, :-1]
    products = sum(
        (result[centre] - result[neighbour]) * (image[centre] - image[neighbour])
        for neighbour in (above, left)
    )
    return float(-np.minimum(products, 0).sum() / (np.abs(products).sum() + 1e-9))
