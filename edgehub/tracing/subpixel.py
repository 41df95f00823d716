"""Subpixel refinement: moves each point along its normal onto an edge of the image or a ridge of the map.

A sharp step is located at the centroid of its gradient, and a blurred one by `edgehub.tracing.soft_edges`.
The corners are then recovered, and the rest of each line is smoothed in proportion to its noise.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.corners import recover_corners
from edgehub.geometry.polylines import DEFAULT_TOLERANCE, PolylineArray
from edgehub.geometry.smoothing import (
    compute_normals,
    move_towards,
    resample_polylines,
    smooth_point_values,
    smooth_polylines,
    smooth_with_curvature,
)
from edgehub.imaging.conversion import fit_shape, resize
from edgehub.imaging.sampling import linearise_image, sample_profiles
from edgehub.tracing.soft_edges import find_soft_edges

COARSE_SPACING = 1.7
"""The point spacing in pixels before the final refinement. Fewer points save time."""
STAIRCASE_SIGMA = 1.2
"""The smoothing in pixels that removes the staircase of a skeleton."""
RIDGE_NOISE_SIGMA = 1.0
"""The smoothing in pixels that removes the noise that `refine_onto_ridges` leaves."""


class LocalisationParameters(NamedTuple):
    """Thresholds for locating sharp steps and ridges in the profile across a line."""

    ridge_radius: int = 2  # pixels of profile on each side
    max_ridge_offset: float = 0.7  # pixels; a skeleton pixel is within half its diagonal of the ridge
    step_radius: int = 5  # pixels of profile on each side
    max_step_offset: float = 2.5  # pixels; a more distant step is not the one that was detected
    centroid_radius: float = 3.52  # pixels; the radius of the biweight window
    centroid_iterations: int = 3
    step_half_width: float = 2.6  # pixels; the positive gradient this near the centroid belongs to the step
    min_contrast: float = 0.02  # of white; the confidence rises from 0 here to 1 at twice this
    min_purity: float = 0.6  # the step's fraction of the nearby absolute gradient, at confidence 0
    full_purity: float = 0.8  # the same, at confidence 1
    neighbour_sigma: float = 2.0  # points, over which an uncertain offset is interpolated
    full_support: float = 0.65  # the neighbours' mean confidence at which they have full weight
    min_soft_sigma: float = 1.3  # pixels of blur, from which the Gaussian fit beats the centroid
    # A line from a downscaled map must not follow fine texture, so its profiles are averaged along it.
    averaging_exponent: float = 0.7  # the sigma in points is the scale factor to this power
    max_averaging_scale: float = 6.0  # a larger factor would round off corners
    thin_map_confidence: float = 0.75  # lets a point of a thin map with no image move by half a pixel
    thin_map_smoothing: float = 1.5  # the factor of extra smoothing that its staircase needs


class SmoothingParameters(NamedTuple):
    """Thresholds for the final smoothing. Scatter is a line's typical distance from its smoothed copy."""

    scatter_sigma: float = 1.5  # pixels; the smoothing of that copy
    min_scatter: float = 0.003  # pixels; keeps the logarithm finite for a noiseless line
    min_sigma: float = 1.5  # pixels
    max_sigma: float = 4.7  # pixels
    sigma_per_scatter: float = 95
    sigma_per_blur: float = 1.6
    corner_sigma_per_blur: float = 0.7  # smoothing before corner recovery; finer detail on a blur is noise
    # Moving a point by more than its noise explains would remove real detail.
    base_displacement: float = 0.15  # pixels; the ripple of an edge without anti-aliasing
    displacement_per_scatter: float = 6
    uncertain_displacement: float = 2.0  # pixels, at confidence 0
    # The gradient across a blurred disc is a Bessel function, which bounds the bias of its fitted edges.
    max_relative_bias: float = 0.155  # of the radius
    tolerance_per_noise: float = 4
    uncertain_tolerance: float = 0.5  # pixels, at confidence 0
    tolerance_per_blur: float = 0.06  # the noise of a soft edge varies too slowly to show as scatter


_LOCALISATION = LocalisationParameters()
_SMOOTHING = SmoothingParameters()

_SAMPLING_VARIANCE = 1 / 12 + 1 / 6 + 1 / 6  # pixels squared: pixel area, interpolation, and chords
# A Gaussian over the gradient samples of a profile, which favours the nearer of two steps.
_PROXIMITY = np.exp(-0.5 * (np.arange(0.5 - _LOCALISATION.step_radius, _LOCALISATION.step_radius) / 2.0) ** 2)
_INVERSE_SQUARED_RADIUS = 1 / _LOCALISATION.centroid_radius**2
_EPSILON = 1e-9


class _EdgeMeasurements(NamedTuple):
    """Refined lines, and arrays with a row for each of their points."""

    paths: PolylineArray
    normals: np.ndarray
    confidence: np.ndarray
    variances: np.ndarray  # of the blur of a soft edge in pixels squared; 0 on a sharp edge


def refine_onto_edges(
    paths: PolylineArray, image: np.ndarray, shape: tuple[int, ...] | None = None, gamma: float = 1.0
) -> PolylineArray:
    """Move lines onto the image's sharp or blurred edges, coarse to fine. Without an edge, a point stays.

    Args:
        paths: Lines within 2 pixels of a sharp edge, or within twice the blur of a soft one.
        image: uint8, or float32 in [0, 1]; grey or colour.
        shape: The height and width to which the coordinates of `paths` refer, if smaller than the image.
        gamma: The exponent that converts `image` to linear light.

    Returns:
        The lines in image pixels, resampled about a pixel apart, with the columns `corner` and `tolerance`.
    """
    initial_shape = shape or image.shape
    scale, linear = max(image.shape[:2]) / max(initial_shape[:2]), linearise_image(image, gamma)
    # The resolution at most doubles from level to level, so that each displacement is small.
    level_count = math.ceil(math.log2(scale) - 1e-6)
    pyramid = [
        resize(linear, fit_shape(image.shape, None, scale ** (-k / level_count)))
        for k in range(level_count, 0, -1)
    ]
    *half_pyramid, half_image = map(cv2.pyrDown, [*pyramid, linear])

    def refine_chunk(chunk: PolylineArray) -> PolylineArray:
        current_shape = initial_shape
        for level, (level_image, level_half) in enumerate(zip(pyramid, half_pyramid, strict=True)):
            sigma = _compute_averaging_sigma(scale ** (level / level_count))
            chunk = resample_polylines(chunk.rescale(current_shape, level_image.shape))
            chunk = _measure_edges(chunk, level_image, level_half, sigma, gamma).paths
            chunk = smooth_polylines(chunk, _SMOOTHING.scatter_sigma * sigma)
            current_shape = level_image.shape
        sigma = _compute_averaging_sigma(scale)
        # A coarse pass straightens the normals along which the final pass measures.
        chunk = resample_polylines(chunk.rescale(current_shape, image.shape), COARSE_SPACING)
        chunk, _ = refine_onto_steps(chunk, linear, sigma / COARSE_SPACING, gamma)
        chunk = resample_polylines(smooth_polylines(chunk, sigma / COARSE_SPACING))
        return _finalise_lines(_measure_edges(chunk, linear, half_image, sigma, gamma), linear, sigma, gamma)

    return PolylineArray.concatenate(paths.map_chunks(refine_chunk, scale))


def refine_without_image(paths: PolylineArray, edges: np.ndarray, is_thin: bool) -> PolylineArray:
    """Refine lines like `refine_onto_edges`, using only the edge map. Those of a thin map are smoothed."""
    paths = resample_polylines(paths)
    if is_thin:
        confidence, smoothing_factor = _LOCALISATION.thin_map_confidence, _LOCALISATION.thin_map_smoothing
    else:
        paths, confidence, smoothing_factor = refine_onto_ridges(paths, edges), 1.0, 1.0
    count = len(paths.points)
    measurements = _EdgeMeasurements(
        paths, compute_normals(paths), np.full(count, confidence), np.zeros(count)
    )
    return _finalise_lines(measurements, None, smoothing_factor)


def refine_onto_ridges(paths: PolylineArray, edges: np.ndarray) -> PolylineArray:
    """Move lines onto the ridges of an edge map, which must be less than a pixel away."""
    normals, radius = compute_normals(paths), _LOCALISATION.ridge_radius
    heights = np.ascontiguousarray(sample_profiles(edges, paths.points, normals, radius)[..., 0].T)
    # The ridge is at the centroid of the squared height above the profile's minimum.
    weights = (heights - heights.min(0)) ** 2
    totals = weights.sum(0)
    offsets = np.arange(-radius, radius + 1.0) @ weights / np.maximum(totals, _EPSILON)
    offsets = offsets.clip(-_LOCALISATION.max_ridge_offset, _LOCALISATION.max_ridge_offset)
    return _apply_offsets(paths, normals, offsets, (totals > 0).astype(float))[0]


def refine_onto_steps(
    paths: PolylineArray,
    image: np.ndarray,
    sigma: float = 1.0,
    gamma: float = 1.0,
    normals: np.ndarray | None = None,
) -> tuple[PolylineArray, np.ndarray]:
    """Move lines to the centroid of the gradient across sharp steps, which is exact for area sampling.

    Args:
        paths: Lines with evenly spaced points, within 2 pixels of the steps.
        image: uint8, or float32 in [0, 1]; grey or colour.
        sigma: The Gaussian sigma, in points, with which the profiles are averaged along each line.
        gamma: The exponent with which `image` was linearised.
        normals: The result of `compute_normals(paths)`, if it is already known.

    Returns:
        The lines, and the confidence in [0, 1] at each point.
    """
    normals = compute_normals(paths) if normals is None else normals
    profiles = sample_profiles(image, paths.points, normals, _LOCALISATION.step_radius, gamma)
    # Averaging along the line reduces the noise without rounding off curves.
    profiles = smooth_point_values(profiles.reshape(len(profiles), -1), paths, sigma).reshape(profiles.shape)
    results = np.zeros((3, len(profiles)))
    _locate_steps(profiles, np.empty(2 * _LOCALISATION.step_radius), results)
    offsets, contrast, purity = results
    purity_range = _LOCALISATION.full_purity - _LOCALISATION.min_purity
    confidence = (
        ((purity - _LOCALISATION.min_purity) / purity_range).clip(0, 1)
        * (contrast / _LOCALISATION.min_contrast - 1).clip(0, 1)
        * (np.abs(offsets) < _LOCALISATION.max_step_offset)
    )
    return _apply_offsets(paths, normals, offsets, confidence)


def _apply_offsets(
    paths: PolylineArray, normals: np.ndarray, offsets: np.ndarray, confidence: np.ndarray
) -> tuple[PolylineArray, np.ndarray]:
    """Move the points along their normals, and return them with their updated confidence.

    An uncertain point takes its neighbours' offset, or stays if they are uncertain too.
    """
    terms = np.column_stack([offsets * confidence, confidence])
    weighted_offsets, support = smooth_point_values(terms, paths, _LOCALISATION.neighbour_sigma).T
    full_support = _LOCALISATION.full_support
    confidence = confidence * np.minimum(1, support / full_support)
    shifts = confidence * offsets + (1 - confidence) * weighted_offsets / np.maximum(support, full_support)
    points = paths.points.copy()
    for axis in range(2):
        points[:, axis] += shifts * normals[:, axis]
    return paths._replace(points=points), confidence


@compiled
def _locate_steps(profiles: np.ndarray, gradient: np.ndarray, results: np.ndarray) -> None:
    """Fill the rows of `results` with each step's offset, contrast and purity. `gradient` is scratch."""
    channel_count, size = profiles.shape[2], 2 * _LOCALISATION.step_radius
    for i in range(len(profiles)):
        best_score, peak, peak_energy = 0.0, 0, 0.0
        for k in range(2, size - 2):
            energy = 0.0
            for c in range(channel_count):
                change = (
                    profiles[i, k + 2, c] + profiles[i, k + 1, c] - profiles[i, k, c] - profiles[i, k - 1, c]
                )
                energy += change * change
            score = energy * _PROXIMITY[k] * _PROXIMITY[k]
            if score > best_score:
                best_score, peak, peak_energy = score, k, energy
        if best_score == 0:
            continue

        # Project the gradient on the step's colour change, so that the step is positive.
        for k in range(size):
            gradient[k] = 0
        for c in range(channel_count):
            change = profiles[i, peak + 2, c] + profiles[i, peak + 1, c] - profiles[i, peak, c]
            change = (change - profiles[i, peak - 1, c]) / np.sqrt(peak_energy * channel_count)
            for k in range(size):
                gradient[k] += (profiles[i, k + 1, c] - profiles[i, k, c]) * change

        centroid, mass = float(peak), 0.0
        for _ in range(_LOCALISATION.centroid_iterations):
            mass = moment = 0.0
            for k in range(size):
                window = max(0.0, 1 - (k - centroid) * (k - centroid) * _INVERSE_SQUARED_RADIUS)
                weight = max(gradient[k], 0.0) * window * window
                mass, moment = mass + weight, moment + weight * k
            centroid = moment / mass if mass else centroid

        in_step = total = _EPSILON
        for k in range(size):
            weight = abs(gradient[k]) * _PROXIMITY[k] * _PROXIMITY[k] * _PROXIMITY[k]
            total += weight
            in_step += weight * ((gradient[k] > 0) & (abs(k - centroid) < _LOCALISATION.step_half_width))
        results[0, i], results[1, i], results[2, i] = centroid - (size - 1) / 2, mass, in_step / total


def _measure_edges(
    paths: PolylineArray, image: np.ndarray, half_image: np.ndarray, sigma: float, gamma: float
) -> _EdgeMeasurements:
    """Blend the sharp and the soft estimate of each point's position."""
    normals = compute_normals(paths)
    refined, confidence = refine_onto_steps(paths, image, sigma, gamma, normals)
    soft = find_soft_edges(paths, half_image, _LOCALISATION.min_soft_sigma, normals, gamma)
    soft_points = paths.points[:, :2] + soft.displacements
    refined.points[:, :2] += soft.weights[:, None] * (soft_points - refined.points[:, :2])
    confidence = np.maximum(confidence, soft.weights)
    return _EdgeMeasurements(refined, normals, confidence, soft.weights * soft.variances)


def _finalise_lines(
    measurements: _EdgeMeasurements, image: np.ndarray | None, smoothing_factor: float, gamma: float = 1.0
) -> PolylineArray:
    """Recover the corners, smooth the rest adaptively, and correct the blur's inward bias on curves."""
    paths, normals, confidence, variances = measurements
    lines, blur = paths.get_line_indices(), paths.compute_means(np.sqrt(variances))
    scatter = _compute_scatter(paths, smooth_polylines(paths, _SMOOTHING.scatter_sigma), normals)
    paths = smooth_polylines(paths, _SMOOTHING.corner_sigma_per_blur * blur)
    paths, is_corner = recover_corners(paths, confidence, image, blur, gamma)

    sigmas = np.minimum(_SMOOTHING.min_sigma + _SMOOTHING.sigma_per_scatter * scatter, _SMOOTHING.max_sigma)
    sigmas = np.maximum(smoothing_factor * sigmas, _SMOOTHING.sigma_per_blur * blur)
    smoothed, curvature = smooth_with_curvature(paths, sigmas, is_corner)
    noise = _compute_scatter(paths, smoothed, normals)  # the noise removed predicts the noise that remains

    loop_curvature = paths.closed * 2 * np.pi / np.diff(paths.offsets)
    relative_bias = (blur * loop_curvature) ** 2 / 2
    saturation = np.sqrt(1 + (relative_bias / _SMOOTHING.max_relative_bias) ** 2)
    effective_variances = np.maximum(variances / saturation[lines], _SAMPLING_VARIANCE)
    smoothed.points[:, :2] += effective_variances[:, None] / 2 * curvature

    max_displacements = (
        _SMOOTHING.base_displacement
        + _SMOOTHING.displacement_per_scatter * scatter[lines]
        + _SMOOTHING.uncertain_displacement * (1 - confidence)
    )
    paths = move_towards(paths, smoothed, np.maximum(max_displacements, np.sqrt(variances)))
    tolerances = (
        _SMOOTHING.tolerance_per_noise * noise
        + _SMOOTHING.uncertain_tolerance * paths.compute_means(1 - confidence)
        + _SMOOTHING.tolerance_per_blur * blur
    )
    return paths.with_columns(corner=is_corner, tolerance=np.maximum(tolerances, DEFAULT_TOLERANCE)[lines])


def _compute_averaging_sigma(scale: float) -> float:
    return min(scale, _LOCALISATION.max_averaging_scale) ** _LOCALISATION.averaging_exponent


def _compute_scatter(paths: PolylineArray, smoothed: PolylineArray, normals: np.ndarray) -> np.ndarray:
    """Return each line's geometric mean distance from `smoothed`, which is robust to a few corners."""
    distances = np.abs(np.einsum("pk,pk->p", (paths.points - smoothed.points)[:, :2], normals))
    return np.exp(paths.compute_means(np.log(distances + _SMOOTHING.min_scatter)))
