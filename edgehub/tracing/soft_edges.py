"""Subpixel localisation and blur estimation for soft edges.

The gradient across a blurred step is a Gaussian, whose logarithm is a parabola, so weighted least squares
gives its centre and sigma in closed form. The image is sampled at half resolution, which averages its noise.
"""

from typing import NamedTuple

import numpy as np

from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import smooth_point_values
from edgehub.imaging.sampling import sample_profiles


class SoftEdgeParameters(NamedTuple):
    """Thresholds for fitting soft edges. A sample is two image pixels."""

    stride: int = 3  # points between measurements; a soft edge has no fine detail
    radius: int = 15  # samples; covers 2.5 sigmas of a blur of 8 pixels, from a start 10 pixels off
    fit_radius: float = 1.9  # sigmas; further out, the logarithm is mostly noise
    iterations: int = 3  # each fit sets the window of the next
    max_sigma: float = 11.0  # pixels; a wider blur does not fit in the radius
    max_offset: float = 2.0  # sigmas; a point further from the centre belongs to another edge
    min_contrast: float = 0.06  # of white; a fainter ramp is shading
    max_residual: float = 0.09  # RMS, of the peak gradient; more indicates texture or several edges
    min_zero_distance: float = 1.0  # sigmas to a zero crossing; less indicates a thin line or a halo
    sigma_margin: float = 0.9  # of `min_sigma`; the tests of single points admit slightly sharper edges
    # Alternating between the soft and the sharp estimator would make a line wavy, so the points of a long
    # run vote, and the weight changes gradually.
    vote_sigma: float = 7.0  # measured points
    min_vote: float = 0.6  # the fraction of votes at which the weight is 0
    full_vote: float = 0.8  # the fraction at which it is 1
    fill_sigma: float = 3.0  # measured points, over which a failed fit is interpolated


_SOFT_EDGE = SoftEdgeParameters()

# Variances that the measurement adds to the image's blur, in pixels squared.
_DOWNSCALE_VARIANCE = 1 + 4 / 6  # the pyramid kernel, and bilinear interpolation
_DIFFERENCE_VARIANCE = 4 / 12  # a finite difference over two pixels
_EPSILON = 1e-9


class SoftEdges(NamedTuple):
    """Measurements with a row for each point.

    Attributes:
        displacements: (N, 2) x and y in pixels to the centre of the edge.
        weights: 1 on a soft edge and 0 elsewhere. The other fields are valid only where it is positive.
        variances: The total blur in pixels squared. It biases a curve inward by half of this variance times
            the curvature.
    """

    displacements: np.ndarray
    weights: np.ndarray
    variances: np.ndarray


def find_soft_edges(
    paths: PolylineArray,
    half_image: np.ndarray,
    min_sigma: float,
    normals: np.ndarray | None = None,
    gamma: float = 1.0,
) -> SoftEdges:
    """Measure the blurred steps on or beside which the lines run.

    Args:
        paths: Lines with points about a pixel apart.
        half_image: The image after `cv2.pyrDown`: uint8 or float32, grey or colour.
        min_sigma: The minimum Gaussian blur in pixels of a soft edge.
        normals: (N, 2) the unit vector along which each point may move. The default is the gradient.
        gamma: The exponent with which `half_image` was linearised.
    """
    indices = np.arange(len(paths.points))
    is_measured = (indices - paths.offsets[paths.get_line_indices()]) % _SOFT_EDGE.stride == 0
    is_measured[paths.offsets[1:] - 1] = True
    measured = indices[is_measured]
    sparse = PolylineArray(paths.points[measured, :2], np.searchsorted(measured, paths.offsets), paths.closed)
    points = sparse.points / 2
    directions = _compute_gradient_directions(half_image, points) if normals is None else normals[measured]

    # A cheap test on short profiles selects the points that get the full fit.
    is_wide = _has_wide_gradient(sample_profiles(half_image, points, directions, 3, gamma), min_sigma)
    candidates = np.flatnonzero(_compute_votes(is_wide, sparse) > _SOFT_EDGE.min_vote)
    offsets, sigmas = np.zeros((2, len(measured)))
    is_soft = np.zeros(len(measured), bool)
    if candidates.size:
        gradients = _compute_gradients(
            sample_profiles(half_image, points[candidates], directions[candidates], _SOFT_EDGE.radius, gamma)
        )
        if normals is not None:  # neighbouring profiles then have one orientation, and can be averaged
            gradients = smooth_point_values(gradients, _split_into_runs(sparse, candidates), 1.0)
        offsets[candidates], sigmas[candidates], is_valid = _fit_gaussians(gradients.astype(np.float32))
        is_soft[candidates] = is_valid & (sigmas[candidates] >= _SOFT_EDGE.sigma_margin * min_sigma)

    # Normalised convolution fills in failed fits within a soft run. The vote discards isolated successes.
    displacements = offsets[:, None] * directions
    terms = np.column_stack([displacements, sigmas, np.ones(len(sigmas))]) * is_soft[:, None]
    sums = smooth_point_values(terms, sparse, _SOFT_EDGE.fill_sigma)
    support = sums[:, 3]
    means = sums[:, :3] / np.maximum(support, _EPSILON)[:, None]
    displacements, sigmas = np.where(is_soft[:, None], displacements, means[:, :2]), means[:, 2]
    votes = _compute_votes(is_soft & (sigmas >= min_sigma), sparse)
    weights = ((votes - _SOFT_EDGE.min_vote) / (_SOFT_EDGE.full_vote - _SOFT_EDGE.min_vote)).clip(0, 1)
    x, y, weights, sigmas = (
        np.interp(indices, measured, column) for column in (*displacements.T, weights * (support > 0), sigmas)
    )
    return SoftEdges(np.column_stack([x, y]), weights, sigmas**2 + _DOWNSCALE_VARIANCE)


def _compute_votes(mask: np.ndarray, paths: PolylineArray) -> np.ndarray:
    return smooth_point_values(mask[:, None], paths, _SOFT_EDGE.vote_sigma)[:, 0]


def _split_into_runs(paths: PolylineArray, indices: np.ndarray) -> PolylineArray:
    """Return the points at `indices`, as an open line for each run of consecutive points."""
    starts = np.flatnonzero(np.diff(indices + paths.get_line_indices()[indices], prepend=-2) > 1)
    return PolylineArray(paths.points[indices], np.append(starts, len(indices)), np.zeros(len(starts), bool))


def _compute_gradient_directions(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the principal axis of the colour structure tensor at each point."""
    profiles = (sample_profiles(image, points, np.tile(axis, (len(points), 1)), 1) for axis in np.eye(2))
    dx, dy = (profile[:, 2] - profile[:, 0] for profile in profiles)
    angles = np.arctan2(2 * np.einsum("pc,pc->p", dx, dy), np.einsum("pc,pc->p", dx + dy, dx - dy)) / 2
    return np.column_stack([np.cos(angles), np.sin(angles)]).astype(float)


def _compute_gradients(profiles: np.ndarray) -> np.ndarray:
    """Differentiate each profile, projected on the colour change at its centre, so that it rises there."""
    centre, channel_count = profiles.shape[1] // 2, profiles.shape[2]
    change = profiles[:, centre + 1] - profiles[:, centre - 1]
    change /= np.sqrt(channel_count * np.einsum("pc,pc->p", change, change) + _EPSILON)[:, None]
    return np.diff((profiles @ change[:, :, None])[..., 0])


def _has_wide_gradient(profiles: np.ndarray, min_sigma: float) -> np.ndarray:
    """Return whether the gradient decays from its peak as slowly as a Gaussian of `min_sigma` does."""
    gradients = _compute_gradients(profiles)
    around_peaks = gradients[:, 1:-1].argmax(1)[:, None] + np.arange(3)
    before, peak, after = np.take_along_axis(gradients, around_peaks, 1).T
    decay = np.exp(-2 / (min_sigma**2 + _DOWNSCALE_VARIANCE + _DIFFERENCE_VARIANCE))
    return before + after > 2 * _SOFT_EDGE.sigma_margin * decay * peak


def _fit_gaussians(gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit a Gaussian to the positive lobe at the centre of each row.

    Returns its offset in pixels, the image's blur in pixels, and whether the fit is valid.
    """
    x = np.arange(0.5 - _SOFT_EDGE.radius, _SOFT_EDGE.radius, dtype=np.float32)
    left_zero, right_zero = _find_zero_crossings(gradients, x)
    lobe = gradients * ((x > left_zero) & (x < right_zero))

    # Initialise from the peak nearest the centre and its full width at half maximum.
    peak = (lobe * np.exp(-0.5 * (2 * x / _SOFT_EDGE.radius) ** 2)).argmax(1)[:, None]
    centre, height = x[peak], np.maximum(np.take_along_axis(lobe, peak, 1), _EPSILON)
    below_half = np.where(lobe < height / 2, x - centre, np.nan)
    full_width = _find_min_positive(below_half) + _find_min_positive(-below_half) - 1
    sigma = np.maximum(full_width / np.float32(np.sqrt(8 * np.log(2))), 1)

    for _ in range(_SOFT_EDGE.iterations):
        z = (x - centre) / sigma
        # At a zero crossing an opposite edge cancels this one. It has the same blur, so it is modelled as
        # this edge's mirror image about the crossing (the method of images).
        attenuation = np.ones_like(z)
        for zero in (left_zero, right_zero):
            attenuation -= np.exp(np.minimum(-2 * (zero - centre) * (zero - x) / sigma**2, 0).clip(-30))
        window = (_SOFT_EDGE.fit_radius - np.abs(z) + 0.5).clip(0, 1)
        weights = (_evaluate_gaussian(z) * attenuation) ** 2 * window * (lobe > 0)
        logs = np.log(np.maximum(lobe / height / np.maximum(attenuation, 0.01), 0.01))
        constant, linear, quadratic = _fit_parabolas(z, logs, weights)
        quadratic = quadratic.clip(-2, -1 / 8)  # sigma at most halves or doubles in one iteration
        shift = (linear / (-2 * quadratic)).clip(-1, 1)
        centre, height = centre + shift * sigma, height * np.exp((constant + linear * shift / 2).clip(-1, 1))
        sigma = sigma / np.sqrt(-2 * quadratic)

    z = (x - centre) / sigma
    in_window = (np.abs(z) < _SOFT_EDGE.fit_radius + 0.5) & (attenuation > 0)
    errors = (gradients / height - attenuation * _evaluate_gaussian(z)) * in_window
    residual = np.sqrt(np.einsum("pk,pk->p", errors, errors) / np.maximum(in_window.sum(1), 1))
    zero_distance = np.minimum(centre - left_zero, right_zero - centre)[:, 0]
    centre, sigma, height = centre[:, 0], sigma[:, 0], height[:, 0]
    blur = np.sqrt(np.maximum((2 * sigma) ** 2 - _DOWNSCALE_VARIANCE - _DIFFERENCE_VARIANCE, 0))
    is_valid = (
        (residual < _SOFT_EDGE.max_residual)
        & (height * sigma * np.sqrt(2 * np.pi) > _SOFT_EDGE.min_contrast)
        & (np.abs(centre) < _SOFT_EDGE.max_offset * sigma)
        & (zero_distance > _SOFT_EDGE.min_zero_distance * sigma)
        & (blur < _SOFT_EDGE.max_sigma)
    )
    return 2 * centre, blur, is_valid


def _evaluate_gaussian(z: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum(z * z, 60))  # the bound avoids slow subnormal numbers


def _find_min_positive(distances: np.ndarray) -> np.ndarray:
    return np.where(distances > 0, distances, np.float32(_SOFT_EDGE.radius)).min(1, keepdims=True)


def _find_zero_crossings(gradients: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    """Return the interpolated zero crossings to the left and right of the centre, or a distant position."""
    radius, crossings = _SOFT_EDGE.radius, []
    for sign, outward in ((-1, gradients[:, radius::-1]), (1, gradients[:, radius - 1 :])):
        has_ended = outward[:, 1:] <= 0
        index = has_ended.argmax(1)[:, None]
        before, after = (np.take_along_axis(outward, index + k, 1) for k in range(2))
        position = x[radius - 1 + index] + (before / np.maximum(before - after, _EPSILON)).clip(0, 1)
        crossings.append(sign * np.where(has_ended.any(1, keepdims=True), position, 4 * radius))
    return crossings


def _fit_parabolas(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the weighted least-squares coefficients of 1, x and x squared for each row (Gram-Schmidt)."""

    def project_values(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        weighted = weights * basis
        return (np.vecdot(weighted, values) / (np.vecdot(weighted, basis) + _EPSILON))[:, None]

    ones = np.ones_like(x[0])
    mean, mean_square = project_values(x, ones), project_values(x * x, ones)
    skew = project_values(x * x, x - mean)
    quadratic = project_values(y, x * x - mean_square - skew * (x - mean))
    linear = project_values(y, x - mean) - quadratic * skew
    return project_values(y, ones) - linear * mean - quadratic * mean_square, linear, quadratic
