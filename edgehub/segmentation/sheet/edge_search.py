"""The search for an object's outline along the normals of a coarse ring, in the presence of shadows.

Intensity cannot separate steel from its shadow, but an outline is sharp and a penumbra is smooth. The outline
is therefore the outermost sharp edge, and the Viterbi algorithm finds the offsets that follow it best.
Lengths are in pixels of the top view, and intensities in fractions of the lit paper's.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
from scipy.special import erf

from edgehub._utils.jit import compiled
from edgehub.geometry.corners import to_complex
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import compute_normals
from edgehub.imaging.sampling import sample_profiles
from edgehub.segmentation.sheet.detection import LUMA_WEIGHTS

_TO_YCRCB = np.column_stack([LUMA_WEIGHTS, (0.5, -0.419, -0.081), (-0.169, -0.331, 0.5)]).astype(np.float32)
_KERNEL_RADIUS, _SIDE_LOBE_RADIUS = 10, 6
_SIDE_LOBE_RATIO = 0.6  # of a step's response
_FINE_SIGMA, _COARSE_SIGMA = 2.5, 7.0  # of the smoothing along an edge
_SCORING_SIGMA = 1.2  # the same for a complete curve, whose corners must not be blurred
_MAX_COARSE_SNR = 3.0  # Coarse smoothing guides the search, but cannot locate an edge.
_MIN_NOISE = (0.004, 0.004, 0.006)  # for each kernel
# The responses of the first two kernels and of the chroma to a penumbra, as fractions of its slope.
_CUBIC_LEAKAGE, _LINEAR_LEAKAGE, _CHROMA_LEAKAGE = 0.02, 0.2, 0.04
_CHROMA_WEIGHT = 1.4  # of the chroma's logarithmic SNR. JPEG displaces chroma edges, so luma is preferred.
_CHROMA_PEAK_FRACTION = 0.8  # A lower chroma slope is the flank of a nearby peak.
_DOMINANT_LUMA_SNR = 10.0  # above which the chroma is ignored
_UNIT_SNR = 1.5  # where the score turns from quadratic to logarithmic

# Costs are in units of the score.
NOISE_SCORE = 0.5  # A point with a lower score is evidence against an edge.
_OUTER_EDGE_COST = 0.25  # for each unit of score farther out, where there should be only paper
_OFFSET_COST, _STEP_COST = 0.02, 0.5  # per pixel from the ring, and between consecutive points
_MEDIAL_AXIS_COST = 3.0  # for a point that is nearer to another part of the coarse outline
_MAX_STEP, _WRAP_LENGTH = 3, 60  # between consecutive points; points that are repeated to close a path


def _make_kernel(edge_sigma: float, window_sigma: float, degree: int) -> np.ndarray:
    """Return the least-squares estimator of a blurred step's height on a polynomial background."""
    x = np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1.0)
    step, weights = erf(x / (edge_sigma * np.sqrt(2))) / 2, np.exp(-0.5 * (x / window_sigma) ** 2)
    kernel = weights * (step - np.polyval(np.polyfit(x, step, degree, w=np.sqrt(weights)), x))
    return kernel / (kernel @ step)


# A cubic background absorbs a narrow penumbra, and a linear one amplifies less noise. The last is the slope.
_KERNELS = (_make_kernel(1.2, 4, 3), _make_kernel(1.2, 2.2, 1), _make_kernel(2, 2, 0))
_KERNEL_CHANNELS = (0, 0, 1)  # in which each kernel's noise is measured


class EdgeImage(NamedTuple):
    """An image with what is needed to measure the signal-to-noise ratio (SNR) of its sharp edges.

    Attributes:
        channels: Float32 (H, W, 3), as luma and two chroma channels.
        noise: The standard deviation of each kernel's response, for each sigma of smoothing along an edge.
        validity: Float32 (H, W): 0 where edges are ignored, and 1 elsewhere.
    """

    channels: np.ndarray
    noise: dict[float, np.ndarray]
    validity: np.ndarray

    @classmethod
    def from_rgb(cls, normalised: np.ndarray, is_paper: np.ndarray, is_valid: np.ndarray) -> Self:
        """Convert a flat-field corrected image, and measure its noise where `is_paper` is true."""
        channels, noise = normalised @ _TO_YCRCB, {}
        for sigma in (_FINE_SIGMA, _COARSE_SIGMA):
            smoothed = cv2.GaussianBlur(channels, (1, 0), 0, sigmaY=sigma)[::4]
            stds = []
            for kernel, channel in zip(_KERNELS, _KERNEL_CHANNELS, strict=True):
                responses = cv2.filter2D(smoothed[..., channel], -1, kernel[None])[is_paper[::4]]
                stds.append(1.48 * np.median(abs(responses)) if responses.size else 0)
            noise[sigma] = np.hypot(stds, _MIN_NOISE)
        noise[_SCORING_SIGMA] = noise[_FINE_SIGMA]
        return cls(channels, noise, is_valid.astype(np.float32))

    def score_curve(self, curve: PolylineArray) -> np.ndarray:
        """Return the evidence that each point of one curve lies on a sharp edge, and not beside it."""
        (snr,) = self._measure_snr(curve, compute_normals(curve), 1, (_SCORING_SIGMA,))
        return _to_score(snr[:, 1]) * (snr[:, 1] / snr.max(1).clip(1e-3)) ** 3 - NOISE_SCORE

    def search_edge(
        self, ring: PolylineArray, inward: int, outward: int, distances: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move each point of one ring along its normal, which points to the background, onto the outline.

        Args:
            ring: Points about a pixel apart.
            inward: The largest move into the object.
            outward: The largest move into the background.
            distances: The coarse mask's signed distance transform, which is positive in the background.

        Returns:
            The complex points, and the edge's SNR at each.
        """
        normals, radius = compute_normals(ring), max(inward, outward) + 5
        fine, coarse = self._measure_snr(ring, normals, radius, (_FINE_SIGMA, _COARSE_SIGMA))
        snr, offsets = np.maximum(fine, coarse.clip(0, _MAX_COARSE_SNR)), np.arange(-radius, radius + 1)
        scores, is_nearest = _to_score(snr), np.ones(snr.shape, bool)
        if distances is not None:
            depths = sample_profiles(distances, ring.points[:, :2], normals, radius)[..., 0]
            is_nearest = depths * np.sign(offsets) > 0.6 * abs(offsets) - 2
        roughness = (scores - NOISE_SCORE).clip(0) * is_nearest * (offsets <= outward + 3)
        outer_roughness = np.pad(np.cumsum(roughness[:, :3:-1], 1)[:, ::-1], ((0, 0), (0, 4)))
        scores -= _OUTER_EDGE_COST * outer_roughness + _OFFSET_COST * abs(offsets)
        scores -= _MEDIAL_AXIS_COST * ~is_nearest
        scores[:, (offsets < -inward) | (offsets > outward)] = -np.inf

        rows = np.arange(len(scores))
        columns = _find_best_path(_wrap_rows(scores, _WRAP_LENGTH), _STEP_COST)[_WRAP_LENGTH:-_WRAP_LENGTH]
        columns += np.argmax([snr[rows, columns + step] for step in (-1, 0, 1)], 0) - 1
        left, peak, right = (snr[rows, columns + step] for step in (-1, 0, 1))
        fractions = ((right - left) / (2 * (2 * peak - left - right).clip(1e-9))).clip(-0.5, 0.5)
        return to_complex(ring.points) + (offsets[columns] + fractions) * to_complex(normals), peak

    def _measure_snr(
        self, path: PolylineArray, normals: np.ndarray, radius: int, sigmas: tuple[float, ...]
    ) -> list[np.ndarray]:
        """Return for each sigma the (N, 2 * radius + 1) SNR of a sharp edge that is parallel to `path`."""
        points, sample_radius = path.points[:, :2], radius + _KERNEL_RADIUS + _SIDE_LOBE_RADIUS
        profiles = sample_profiles(self.channels, points, normals, sample_radius).astype(np.float32)
        inputs = zip((profiles[..., 0], profiles[..., 0], profiles), _KERNELS, strict=True)
        responses = np.dstack([cv2.filter2D(values, -1, kernel[None]) for values, kernel in inputs])
        padding = round(3 * max(sigmas)) if path.closed[0] else 0
        responses = _wrap_rows(responses[:, _KERNEL_RADIUS:-_KERNEL_RADIUS], padding)
        validity = sample_profiles(self.validity, points, normals, radius)[..., 0]
        return [
            _combine_responses(cv2.GaussianBlur(responses, (1, 0), 0, sigmaY=sigma), self.noise[sigma])[
                padding : padding + len(points), _SIDE_LOBE_RADIUS:-_SIDE_LOBE_RADIUS
            ]
            * validity
            for sigma in sigmas
        ]


def _combine_responses(responses: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return one SNR from the two step responses and the slopes of the three channels."""
    cubic, linear, slope, *chroma_slopes = cv2.split(responses)
    linear = np.minimum(
        _suppress_side_lobes(linear), abs(linear) - _LINEAR_LEAKAGE * _dilate_rows(abs(slope))
    )
    luma = np.maximum(
        _suppress_side_lobes(cubic) / np.hypot(noise[0], _CUBIC_LEAKAGE * slope), linear / noise[1]
    )
    chroma = np.hypot(*chroma_slopes) / np.hypot(noise[2], _CHROMA_LEAKAGE * slope)
    luma += np.minimum(luma, np.log1p(chroma**2 / 4))  # a change of colour confirms a faint edge
    chroma = (chroma - _CHROMA_PEAK_FRACTION * _dilate_rows(chroma)).clip(0) / (1 - _CHROMA_PEAK_FRACTION)
    chroma_weight = _CHROMA_WEIGHT / (1 + (_dilate_rows(luma) / _DOMINANT_LUMA_SNR) ** 4)
    return np.hypot(luma, chroma_weight * np.log1p(chroma**2 / 4))


def _suppress_side_lobes(response: np.ndarray) -> np.ndarray:
    """Return the magnitude of a response, less what a nearby peak of the opposite sign explains."""
    opposite = np.where(response > 0, _dilate_rows(-response), _dilate_rows(response))
    return (abs(response) - _SIDE_LOBE_RATIO * opposite.clip(0)).clip(0)


def _dilate_rows(values: np.ndarray) -> np.ndarray:
    return cv2.dilate(values, np.ones((1, 2 * _SIDE_LOBE_RADIUS + 1), np.uint8))


def _wrap_rows(values: np.ndarray, padding: int) -> np.ndarray:
    return values[np.arange(-padding, len(values) + padding) % len(values)]


def _to_score(snr: np.ndarray) -> np.ndarray:
    return np.log1p((snr / _UNIT_SNR) ** 2) / 2


@compiled
def _find_best_path(scores: np.ndarray, step_cost: float) -> np.ndarray:
    """Return the column in each row that maximises the total score, less the cost of changing columns."""
    row_count, column_count = scores.shape
    totals, predecessors = scores.copy(), np.zeros(scores.shape, np.int64)
    for row in range(1, row_count):
        for column in range(column_count):
            best = -np.inf
            for previous in range(max(column - _MAX_STEP, 0), min(column + _MAX_STEP + 1, column_count)):
                total = totals[row - 1, previous] - step_cost * abs(column - previous)
                if total > best:
                    best, predecessors[row, column] = total, previous
            totals[row, column] += best
    path = np.empty(row_count, np.int64)
    path[-1] = totals[-1].argmax()
    for row in range(row_count - 1, 0, -1):
        path[row - 1] = predecessors[row, path[row]]
    return path
