"""Extracts the strokes of a drawing from edge maps.

1. Ridge following: a stroke starts at the strongest unvisited ridge pixel and follows the structure tensor,
   continuing straight through junctions and short gaps. No other gap is closed.
2. Smoothing: each stroke is smoothed at several scales, and a nearly straight one becomes a straight line.
3. Ranking: each stroke gets a saliency score, which `detail` thresholds, and a width at each point.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.corners import recover_corners
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray
from edgehub.geometry.smoothing import (
    compute_normals,
    resample_polylines,
    smooth_point_values,
    smooth_polylines,
)
from edgehub.imaging.conversion import resize
from edgehub.imaging.ridges import find_axis_maxima
from edgehub.imaging.sampling import sample_profiles
from edgehub.sketching.flow_field import (
    compute_rotation,
    compute_structure_tensor,
    gaussian_blur,
    get_pixel_indices,
    is_inside,
    sample_bilinear,
)

BORDER_FRACTION = 0.009
"""The greatest width of a scan's or a slide's border, as a fraction of the image's longer side."""


@dataclass(frozen=True)
class RidgeParameters:
    """Parameters of ridge following. One step is one pixel."""

    high_threshold: float = 0.3  # hysteresis: the strength at which a stroke starts
    low_threshold: float = 0.17  # hysteresis: the strength below which it ends
    ridge_sigma: float = 0.9  # pixels
    tensor_sigma: float = 1.8  # pixels
    max_turn: float = 24  # degrees in one step; a sharper turn is a corner or a junction
    max_turn_after_gap: float = 14  # degrees
    max_gap: int = 5  # steps
    centring_gain: float = 0.6  # fraction of the offset from the ridge that one step corrects
    visit_lag: int = 6  # steps behind a stroke's endpoint at which its pixels are marked as visited
    min_points: int = 4


@dataclass(frozen=True)
class ExtractionParameters:
    """Which parts of the followed ridges become strokes."""

    min_points: int = 5
    min_border_alignment: float = 0.97  # cosine of the angle to the image border, for a stroke along it
    min_coarse_strength: float = 0.8  # of a blurred outline, in a coarse map
    max_fine_strength: float = 0.55  # near that outline, in the fine map
    comparison_window: int = 11  # pixels
    min_coarse_points: int = 30
    coarse_weight: float = 0.6  # factor on the strength of a blurred outline


@dataclass(frozen=True)
class SmoothingParameters:
    """Parameters of stroke smoothing."""

    base_sigma: float = 1.5  # pixels; always applied
    # (sigma, displacement) in pixels. A scale is suppressed where it would move a stroke further than that.
    scales: tuple[tuple[float, float], ...] = ((4, 0.45), (11, 0.55))
    min_straight_length: int = 16  # pixels
    max_straight_residual: float = 0.55  # pixels RMS, for a stroke of at least four times that length


@dataclass(frozen=True)
class RankingParameters:
    """Parameters of the saliency score, and of its threshold."""

    details: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
    min_scores: tuple[float, ...] = (2.0, 1.1, 0.62, 0.38, 0.2)  # at those details
    fade_ratio: float = 0.6  # a selected stroke is trimmed where its strength is below this times min_score
    strength_sigma: float = 5.0  # pixels along the stroke
    reference_length: int = 30  # pixels; a stroke of this length scores its strength
    length_exponent: float = 0.2
    contrast_weight: float = 0.5
    contrast_sigma: float = 4  # pixels
    contrast_distance: float = 8  # pixels to each side of the stroke
    clutter_sigma: float = 22  # pixels
    clutter_density: float = 0.02  # fraction of pixels on short strokes that halves a short stroke's score
    max_clutter_strength: float = 1.8  # a stronger stroke is not penalised for clutter
    target_density: float = 0.03  # fraction of pixels on strokes, at detail=0.5
    density_gain_range: tuple[float, float] = (0.9, 1.4)  # limits of the factor that approaches that density


@dataclass(frozen=True)
class WidthParameters:
    """Parameters of stroke widths."""

    min_width: float = 0.6  # pixels
    max_width: float = 2.7  # pixels
    contrast_weight: float = 0.65  # fraction of the width range that requires different colours on each side
    length_exponent: float = 0.35
    taper_length: float = 9  # pixels
    endpoint_ratio: float = 0.3  # fraction of the width that remains at an endpoint


RIDGES = RidgeParameters()
EXTRACTION = ExtractionParameters()
SMOOTHING = SmoothingParameters()
RANKING = RankingParameters()
WIDTHS = WidthParameters()

_VISIT_RADIUS = 2  # pixels around a stroke in which no other stroke may run
_SEED_TEST_DISTANCE = 1.5  # pixels to each side of a seed
_PADDING = _VISIT_RADIUS + 1  # pixels; lets strokes reach the image border


class RankedStrokes(NamedTuple):
    """All strokes that can be drawn at some detail.

    Attributes:
        paths: The strokes, with their strengths and untapered widths.
        scores: The saliency of each stroke.
    """

    paths: PolylineArray
    scores: np.ndarray

    @classmethod
    def from_edge_maps(cls, edge_maps: Sequence[np.ndarray], image: np.ndarray) -> Self:
        """Extract, smooth and rank strokes.

        Args:
            edge_maps: Edge strengths at any sizes, the finest first.
            image: Uint8, at the working size.
        """
        shape = image.shape[:2]
        fine_map, *coarse_maps = edge_maps
        blurred_outlines = [_extract_blurred_outlines(coarse, fine_map, shape) for coarse in coarse_maps]
        paths = PolylineArray.concatenate([_extract_strokes(fine_map, shape), *blurred_outlines])
        if not len(paths.closed):
            return cls(EMPTY_POLYLINES, np.zeros(0))
        paths, is_corner = _smooth_strokes(paths)
        paths.points[:, :2] = paths.points[:, :2].clip(-0.5, np.subtract(shape[::-1], 0.5))
        values = np.column_stack([paths.get_column("strength"), _measure_side_contrast(paths, image)])
        strengths, contrasts = smooth_point_values(values, paths, RANKING.strength_sigma).T.copy()
        scores = _compute_scores(paths, strengths, contrasts, shape)
        widths = _compute_widths(paths, strengths, contrasts)
        return cls(paths.with_columns(strength=strengths, width=widths, corner=is_corner), scores)

    def select_strokes(self, detail: float, pen_scale: float, mask: np.ndarray | None) -> PolylineArray:
        """Return the strokes for `detail`, clipped to `mask`, widened by `pen_scale` and tapered."""
        min_score = _compute_min_score(detail)
        # A wider pen leaves space for fewer strokes.
        paths = self.paths.select(self.scores >= min_score * pen_scale**0.5)
        paths.get_column("width")[:] *= pen_scale
        is_strong = paths.get_column("strength") >= min(RANKING.fade_ratio * min_score, 1)
        paths = paths.select_points(is_strong & sample_mask(paths, mask), EXTRACTION.min_points)
        _taper_ends(paths)
        return paths


def sample_mask(paths: PolylineArray, mask: np.ndarray | None) -> np.ndarray:
    """Return the value of a boolean `mask` at each point; True everywhere if `mask` is None."""
    return np.ones(len(paths.points), bool) if mask is None else mask[get_pixel_indices(paths, mask.shape)]


def follow_ridges(strengths: np.ndarray) -> PolylineArray:
    """Return the ridges of a float32 edge map as open polylines, with x, y and strength columns."""
    padded = cv2.copyMakeBorder(strengths, *[_PADDING] * 4, cv2.BORDER_REPLICATE)
    smoothed = gaussian_blur(padded, RIDGES.ridge_sigma)
    local_maxima = cv2.dilate(padded, None)
    flow = gaussian_blur(compute_structure_tensor(smoothed), RIDGES.tensor_sigma)

    is_ridge = find_axis_maxima(smoothed, axis=0) | find_axis_maxima(smoothed, axis=1)
    seeds = np.flatnonzero(is_ridge & (padded > RIDGES.high_threshold))
    seeds = seeds[np.argsort(-smoothed.flat[seeds], kind="stable")]
    rows, columns = np.divmod(seeds, smoothed.shape[1])
    directions = np.exp(0.5j * np.angle(flow.flat[seeds].astype(complex)))
    # The flank of a wide line has maxima along the line, so a seed must also be a maximum across it.
    steps = _SEED_TEST_DISTANCE * np.column_stack([-directions.imag, directions.real])
    profiles = sample_profiles(smoothed, np.column_stack([columns, rows]), steps, 1)[..., 0]
    is_seed = profiles[:, 1] >= profiles.max(1)

    points, offsets = np.empty(smoothed.size, complex), np.zeros(len(seeds) + 1, np.int64)
    count = _follow_from_seeds(
        smoothed,
        local_maxima,
        flow,
        seeds=(columns + 1j * rows)[is_seed],
        seed_directions=directions[is_seed],
        low_threshold=RIDGES.low_threshold,
        min_cosine=np.cos(np.radians(RIDGES.max_turn)),
        min_cosine_after_gap=np.cos(np.radians(RIDGES.max_turn_after_gap)),
        max_gap=RIDGES.max_gap,
        centring_gain=RIDGES.centring_gain,
        visit_lag=RIDGES.visit_lag,
        min_points=RIDGES.min_points,
        visited=np.zeros(smoothed.shape, np.int32),
        points=points,
        offsets=offsets,
    )
    x, y = points[: offsets[count]].real, points[: offsets[count]].imag
    point_strengths = local_maxima[np.intp(y + 0.5), np.intp(x + 0.5)]
    return PolylineArray(
        np.column_stack([x - _PADDING, y - _PADDING, point_strengths]),
        offsets[: count + 1],
        np.zeros(count, bool),
    )


@compiled_with(sample_bilinear)
def _follow_from_seeds(
    smoothed: np.ndarray,
    local_maxima: np.ndarray,
    flow: np.ndarray,
    seeds: np.ndarray,
    seed_directions: np.ndarray,
    low_threshold: float,
    min_cosine: float,
    min_cosine_after_gap: float,
    max_gap: int,
    centring_gain: float,
    visit_lag: int,
    min_points: int,
    visited: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Fill `points` and `offsets`, and return the number of strokes.

    The current stroke is `points[first:end]`. The points from `end` to `cursor` cross a gap, and are
    discarded unless the ridge resumes.
    """
    count = 0
    for n in range(len(seeds)):
        if visited[int(seeds[n].imag), int(seeds[n].real)]:
            continue
        first = end = offsets[count]
        for sign in (1, -1):
            point, gap, half_start = seeds[n], 0, end
            direction = mean_direction = sign * seed_directions[n]
            if (
                sign < 0 and end > first
            ):  # Reverse the first half, so that the second continues from the seed.
                for k in range((end - first) // 2):
                    points[first + k], points[end - 1 - k] = points[end - 1 - k], points[first + k]
                point = points[end - 1] + direction
            cursor, is_extending = end, True
            while gap <= max_gap and is_inside(smoothed, point, _VISIT_RADIUS) and cursor < len(points):
                rotation = compute_rotation(sample_bilinear(flow, point), direction)
                normal = 1j * direction * rotation
                # The vertex of a parabola through three samples gives the offset to the ridge.
                left = sample_bilinear(smoothed, point - normal)
                right = sample_bilinear(smoothed, point + normal)
                curvature = 2 * sample_bilinear(smoothed, point) - left - right
                ridge_offset = (right - left) / max(2 * curvature, 1e-6)
                row, column = int(point.imag + 0.5), int(point.real + 0.5)
                is_strong = local_maxima[row, column] >= low_threshold
                is_aligned = rotation.real > (min_cosine_after_gap if gap else min_cosine)
                is_centred = abs(ridge_offset) < (1 if gap or cursor == first else 3)
                if is_strong and visited[row, column] == 0 and is_aligned and is_centred:
                    point += centring_gain * min(max(ridge_offset, -0.6), 0.6) * normal
                    direction *= rotation
                    mean_direction += 0.3 * (direction - mean_direction)
                    gap, is_extending, end = 0, True, cursor + 1
                else:
                    direction = mean_direction * (1 / abs(mean_direction))
                    gap += 1
                    # Extend into a corner, or up to the centreline of a stroke that blocks this one.
                    is_extending &= is_strong and gap <= _VISIT_RADIUS
                    end += is_extending
                points[cursor] = point
                cursor += 1
                point += direction
                if end - half_start > visit_lag and not gap:  # This stops a loop after one lap.
                    trailing = points[end - visit_lag]
                    visited[int(trailing.imag + 0.5), int(trailing.real + 0.5)] = 1
        if end - first < min_points:
            continue
        count += 1
        offsets[count] = end
        for k in range(first, end):
            x, y = points[k].real, points[k].imag
            for row in range(int(y) - _VISIT_RADIUS + 1, int(y) + _VISIT_RADIUS + 1):
                for column in range(int(x) - _VISIT_RADIUS + 1, int(x) + _VISIT_RADIUS + 1):
                    if (row - y) ** 2 + (column - x) ** 2 < _VISIT_RADIUS**2:
                        visited[row, column] = 1
    return count


def _extract_strokes(strengths: np.ndarray, shape: tuple[int, ...]) -> PolylineArray:
    """Return the ridges of an edge map, rescaled to `shape`, with points one pixel apart."""
    paths = follow_ridges(strengths).rescale(strengths.shape, shape)
    if not len(paths.closed):
        return paths
    paths = resample_polylines(paths)
    return paths.select_points(~_is_along_image_border(paths, shape), EXTRACTION.min_points)


def _extract_blurred_outlines(
    coarse_map: np.ndarray, fine_map: np.ndarray, shape: tuple[int, ...]
) -> PolylineArray:
    """Return the strokes of `coarse_map` that `fine_map` lacks, such as defocused or furry outlines."""
    paths = _extract_strokes(coarse_map, shape)
    window = np.ones((EXTRACTION.comparison_window,) * 2, np.uint8)
    fine_strengths = cv2.dilate(resize(fine_map, shape), window)[get_pixel_indices(paths, shape)]
    fine_strengths = smooth_point_values(fine_strengths[:, None].astype(float), paths, 3.0)[:, 0]
    is_missing = fine_strengths < EXTRACTION.max_fine_strength
    is_strong = paths.get_column("strength") > EXTRACTION.min_coarse_strength
    paths = paths.select_points(is_missing & is_strong, EXTRACTION.min_coarse_points)
    paths.get_column("strength")[:] *= EXTRACTION.coarse_weight
    return paths


def _is_along_image_border(paths: PolylineArray, shape: tuple[int, ...]) -> np.ndarray:
    """Return whether each point runs along the image border, as the edge of a scan or a slide does."""
    distances = np.minimum(paths.points[:, :2], np.subtract(shape[::-1], 1) - paths.points[:, :2])
    is_near = distances < BORDER_FRACTION * max(shape)
    is_entirely_near = np.repeat(paths.compute_means(is_near.any(1)) == 1, np.diff(paths.offsets))
    is_parallel = abs(compute_normals(paths)) > EXTRACTION.min_border_alignment
    return is_entirely_near | (is_near & is_parallel).any(1)


def _smooth_strokes(paths: PolylineArray) -> tuple[PolylineArray, np.ndarray]:
    """Return the smoothed strokes, and a boolean mask of their corner points."""
    paths, is_corner = recover_corners(smooth_polylines(paths, 1.0), np.ones(len(paths.points)), None)
    paths = smooth_polylines(paths, SMOOTHING.base_sigma, is_corner)
    for sigma, max_displacement in SMOOTHING.scales:
        displacements = smooth_polylines(paths, sigma, is_corner).points - paths.points
        mean_squares = smooth_point_values((displacements**2).sum(1, keepdims=True), paths, sigma)
        attenuation = 1 + (mean_squares / max_displacement**2) ** 3
        paths = paths._replace(points=paths.points + displacements / attenuation)
    return _straighten_strokes(paths), is_corner


def _straighten_strokes(paths: PolylineArray) -> PolylineArray:
    """Project each nearly straight stroke onto its total least-squares line."""
    points, counts = paths.points[:, 0] + 1j * paths.points[:, 1], np.diff(paths.offsets)
    centred = points - np.repeat(paths.compute_means(points), counts)
    normals = np.repeat(1j * np.sqrt(np.sign(paths.compute_means(centred**2))), counts)
    residuals = (centred * normals.conj()).real
    length_factors = (counts / (4 * SMOOTHING.min_straight_length)).clip(None, 1) ** 0.5
    is_straight = paths.compute_means(residuals**2) < (SMOOTHING.max_straight_residual * length_factors) ** 2
    is_straight &= counts >= SMOOTHING.min_straight_length
    points -= normals * residuals * np.repeat(is_straight, counts)
    return paths._replace(points=np.column_stack([points.real, points.imag, paths.points[:, 2]]))


def _measure_side_contrast(paths: PolylineArray, image: np.ndarray) -> np.ndarray:
    """Return the colour difference across each point, in [0, 1]: high on an outline, low on a crease."""
    steps = RANKING.contrast_distance * compute_normals(paths)
    profiles = sample_profiles(gaussian_blur(image, RANKING.contrast_sigma), paths.points, steps, 1)
    differences = np.sqrt(profiles[:, 0]) - np.sqrt(profiles[:, 2])
    return np.tanh(np.sqrt((differences**2).mean(1)) / 0.16)


def _measure_clutter(paths: PolylineArray, strengths: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the fraction of the pixels around each point that short strokes cover."""
    counts, pixels = np.diff(paths.offsets), get_pixel_indices(paths, shape)
    coverage = np.zeros(shape, np.float32)
    coverage[pixels] = np.repeat(np.exp(-counts / RANKING.reference_length), counts) * strengths.clip(0, 1)
    return gaussian_blur(coverage, RANKING.clutter_sigma)[pixels]


def _compute_min_score(detail: float) -> float:
    return np.exp(np.interp(detail, RANKING.details, np.log(RANKING.min_scores)))


def _compute_scores(
    paths: PolylineArray, strengths: np.ndarray, contrasts: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return each stroke's saliency, from its strength, side contrast, length and surrounding clutter."""
    counts = np.diff(paths.offsets)
    lengths = (counts / RANKING.reference_length).clip(None, 5)
    weakness = (1 - strengths / RANKING.max_clutter_strength).clip(0)
    clutter = paths.compute_means(_measure_clutter(paths, strengths, shape) * weakness)
    scores = paths.compute_means(strengths * (0.8 + RANKING.contrast_weight * contrasts))
    scores *= lengths**RANKING.length_exponent
    scores /= 1 + clutter / RANKING.clutter_density / (1 + lengths**2)

    # Raise the scores of a sparse scene, and lower those of a dense one.
    density = counts[scores >= _compute_min_score(0.5)].sum() / (shape[0] * shape[1])
    return scores * np.clip((RANKING.target_density / max(density, 1e-9)) ** 0.5, *RANKING.density_gain_range)


def _compute_widths(paths: PolylineArray, strengths: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Return the width at each point, which rises with strength, contrast and the stroke's length."""
    counts = np.diff(paths.offsets)
    lengths = (counts / RANKING.reference_length).clip(0, 2.5) / 2.5
    weights = (strengths / 2).clip(0, 1)
    weights *= 1 - WIDTHS.contrast_weight + WIDTHS.contrast_weight * contrasts
    weights *= np.repeat(lengths, counts) ** WIDTHS.length_exponent
    return WIDTHS.min_width + (WIDTHS.max_width - WIDTHS.min_width) * weights


def _taper_ends(paths: PolylineArray) -> None:
    """Narrow both ends of each stroke, in place."""
    counts = np.diff(paths.offsets)
    indices = np.arange(len(paths.points)) - np.repeat(paths.offsets[:-1], counts)
    lengths = np.repeat(counts, counts)
    end_distances = np.minimum(indices, lengths - 1 - indices)
    t = (end_distances / np.minimum(WIDTHS.taper_length, lengths / 3)).clip(None, 1)
    paths.get_column("width")[:] *= WIDTHS.endpoint_ratio + (1 - WIDTHS.endpoint_ratio) * t * (2 - t)
