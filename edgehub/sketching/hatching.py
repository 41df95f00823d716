"""Shading: hatching for dark regions, and solid fills for accents, which are small isolated dark features.

Tone mapping makes the darkness independent of the exposure. Hatching consists of evenly spaced streamlines
of an orientation field that follows the nearby edges: B. Jobard and W. Lefer, "Creating evenly-spaced
streamlines of arbitrary density", 1997.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import compute_distance_transform, trace_concentric_rings
from edgehub.imaging.conversion import convert_image, resize, to_float
from edgehub.sketching.flow_field import (
    compute_rotation,
    compute_structure_tensor,
    gaussian_blur,
    get_pixel_indices,
    is_inside,
    sample_bilinear,
)
from edgehub.sketching.strokes import BORDER_FRACTION


@dataclass(frozen=True)
class ToneParameters:
    """Parameters of tone mapping. Intensities and darkness are in [0, 1]."""

    adaptation_weight: float = 0.45  # fraction of the local mean intensity that is subtracted
    adaptation_sigma: float = 0.07  # fraction of the longer side
    unsharp_amount: float = 0.28  # the most darkness that unsharp masking adds
    unsharp_sigma: float = 0.014  # fraction of the longer side
    equalisation_weight: float = 0.55  # of histogram equalisation, against a linear stretch
    min_range: float = 0.25  # an image with a smaller intensity range is not stretched further
    paper_percentile: int = 97
    edgeless_factor: float = 0.72  # on the darkness far from edges, so a sky is lighter than the subject
    edge_density_sigma: float = 35  # pixels
    full_edge_density: float = 0.12  # mean strength from which `edgeless_factor` has no effect


@dataclass(frozen=True)
class AccentParameters:
    """Parameters of accents, such as pupils and letters."""

    window: int = 35  # pixels; an accent cannot contain a square of this side
    max_surrounding_darkness: float = 0.7
    full_edge_density: float = 0.25  # mean strength near an accent, below which its score is reduced
    texture_energy: float = 0.035  # local mean squared contrast above which accents count as texture
    min_thickness: int = 3  # pixels; a thinner feature is left to the strokes
    line_width: float = 1.45  # pixels


@dataclass(frozen=True)
class HatchingParameters:
    """Parameters of the orientation field and of its streamlines."""

    default_angle: float = 50  # degrees, where no edge gives an orientation
    default_angle_weight: float = 0.16  # relative to edges that are fully coherent
    cross_angle: float = 55  # degrees between the two layers
    cross_darkness: float = 0.5  # normalised darkness at which cross-hatching starts
    tensor_sigma: float = 7  # pixels
    flow_sigma: float = 14  # pixels
    min_spacing: float = 3.3  # pixels; two layers at this spacing leave 40% of the paper white
    max_spacing: float = 6.5  # pixels
    min_separation: float = 0.62  # fraction of the spacing; a streamline ends this near to another
    max_turn: float = 9  # degrees in one step
    step: float = 2.0  # pixels
    seed_interval: int = 3  # points along a streamline
    min_length: float = 8  # pixels
    max_length: float = 90  # pixels in each direction from the seed
    min_region_thickness: int = 5  # pixels
    min_edgeless_thickness: int = 9  # pixels, for a region with no edge near it
    min_width: float = 0.5  # pixels
    max_width: float = 1.1  # pixels


TONES = ToneParameters()
ACCENTS = AccentParameters()
HATCHING = HatchingParameters()


class Shading(NamedTuple):
    """The (H, W) maps from which shading is drawn at any `shade`.

    Attributes:
        darkness: From 0, for the paper, to 1.
        accent_scores: How much each pixel stands out as part of an accent, up to 1.
        flow: The orientation field of the hatching.
        is_near_edge: A boolean mask.
    """

    darkness: np.ndarray
    accent_scores: np.ndarray
    flow: np.ndarray
    is_near_edge: np.ndarray

    @classmethod
    def from_edge_map(cls, strengths: np.ndarray, image: np.ndarray) -> Self:
        """Compute the maps from edge strengths and an image, both at the working size."""
        grey = cv2.normalize(_replace_border(convert_image(image, "grey8")), None, 255, 0, cv2.NORM_INF)
        edges = _replace_border(strengths.clip(0, 2))
        edge_density = (gaussian_blur(edges, TONES.edge_density_sigma) / TONES.full_edge_density).clip(0, 1)
        darkness = _compute_darkness(grey)
        return cls(
            darkness=darkness * (TONES.edgeless_factor + (1 - TONES.edgeless_factor) * edge_density),
            accent_scores=_score_accents(grey, darkness, edges),
            flow=_compute_flow(edges),
            is_near_edge=gaussian_blur(edges, 4) > 0.25,
        )

    def create_strokes(self, shade: float, pen_scale: float, mask: np.ndarray | None) -> PolylineArray:
        """Return the hatching and the accents' fills inside `mask`, for a `shade` in [0, 1]."""
        in_mask = True if mask is None else mask
        is_filled = _open_mask((self.accent_scores > 0.58 - 0.2 * shade) & in_mask, ACCENTS.min_thickness)
        distances = compute_distance_transform(is_filled)
        levels = np.arange(0.5, distances.max(), int(pen_scale))
        fills = trace_concentric_rings(distances, levels, ACCENTS.line_width * pen_scale)

        min_darkness = 0.85 - 0.64 * shade
        gain = (0.45 + 0.9 * shade) / (1 - min_darkness) / HATCHING.cross_darkness
        coverage = (self.darkness - min_darkness) * gain  # in layers of hatching
        coverage[is_filled | np.logical_not(in_mask)] = 0
        cross_flow = self.flow * np.complex64(np.exp(2j * np.radians(HATCHING.cross_angle)))
        hatching = self._hatch_layer(self.flow, coverage, pen_scale)
        cross_hatching = self._hatch_layer(cross_flow, coverage - 1, pen_scale)
        return PolylineArray.concatenate([hatching, cross_hatching, fills])

    def _hatch_layer(self, flow: np.ndarray, coverage: np.ndarray, pen_scale: float) -> PolylineArray:
        """Hatch where `coverage` is positive. The spacing reaches its minimum where `coverage` is 1."""
        is_hatched = _open_mask(coverage > 0, HATCHING.min_region_thickness)
        thick_regions = _open_mask(is_hatched, HATCHING.min_edgeless_thickness).view(np.uint8)
        is_hatched &= self.is_near_edge | (cv2.dilate(thick_regions, None, iterations=3) > 0)
        min_density, max_density = 1 / HATCHING.max_spacing, 1 / HATCHING.min_spacing
        density = (min_density + (max_density - min_density) * coverage.clip(0, 1)) / pen_scale
        spacing = np.divide(is_hatched, density, dtype=np.float32)
        paths = trace_streamlines(
            flow, spacing, HATCHING.step, HATCHING.min_length * pen_scale, HATCHING.max_length
        )
        weights = paths.compute_means(self.darkness[get_pixel_indices(paths, coverage.shape)] ** 2)
        widths = pen_scale * (HATCHING.min_width + (HATCHING.max_width - HATCHING.min_width) * weights)
        return paths.with_columns(width=np.repeat(widths, np.diff(paths.offsets)))


def trace_streamlines(
    flow: np.ndarray, spacing: np.ndarray, step: float, min_length: float, max_length: float
) -> PolylineArray:
    """Trace evenly spaced streamlines of an orientation field.

    Args:
        flow: Complex64, (H, W), in the double-angle representation.
        spacing: Float32, (H, W): the distance between streamlines in pixels, or 0 where none may run.
        step: The distance between consecutive points, in pixels.
        min_length: Shorter streamlines are dropped.
        max_length: The limit in each direction from a streamline's seed.

    Returns:
        Open polylines with x and y columns.
    """
    capacity = int(np.count_nonzero(spacing) * 2 / step) + 1
    points, offsets = np.empty(capacity, complex), np.zeros(capacity + 1, np.int64)
    count = _integrate_streamlines(
        flow,
        spacing,
        step,
        min_points=int(min_length / step) + 1,
        max_steps=int(max_length / step),
        min_separation=HATCHING.min_separation,
        min_cosine=np.cos(np.radians(HATCHING.max_turn)),
        seed_interval=HATCHING.seed_interval,
        clearance=np.full(spacing.shape, np.inf, np.float32),
        points=points,
        offsets=offsets,
    )
    points = points[: offsets[count]]
    return PolylineArray(
        np.column_stack([points.real, points.imag]), offsets[: count + 1], np.zeros(count, bool)
    )


@compiled_with(sample_bilinear)
def _integrate_streamlines(
    flow: np.ndarray,
    spacing: np.ndarray,
    step: float,
    min_points: int,
    max_steps: int,
    min_separation: float,
    min_cosine: float,
    seed_interval: int,
    clearance: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Fill `points` and `offsets`, and return the number of streamlines.

    `clearance` records each pixel's distance to the nearest streamline. `candidate` enumerates the seeds
    beside existing points: 2k is on one side of point k, and 2k + 1 on the other. When those run out,
    a raster scan supplies seeds.
    """
    height, width = spacing.shape
    count = scan_index = candidate = line = 0
    while scan_index < height * width and offsets[count] + 2 * max_steps < len(points):
        if candidate // 2 < offsets[count]:
            k = candidate // 2
            while offsets[line + 1] <= k:
                line += 1
            tangent = points[k + 1] - points[k] if k + 1 < offsets[line + 1] else points[k] - points[k - 1]
            distance = spacing[int(points[k].imag + 0.5), int(points[k].real + 0.5)]
            seed = points[k] + tangent * 1j * (distance / step) * (1 - 2 * (candidate & 1))
            candidate += 2 * seed_interval - 1 if candidate & 1 else 1
        else:
            seed = complex(scan_index % width, scan_index // width)
            scan_index += 1
        if not is_inside(spacing, seed, 0):
            continue
        row, column = int(seed.imag + 0.5), int(seed.real + 0.5)
        if not 0 < spacing[row, column] <= clearance[row, column] + 0.75:  # Allow for rounding to pixels.
            continue
        first = end = offsets[count]
        for sign in (1, -1):
            point, direction = seed, sign * compute_rotation(sample_bilinear(flow, seed), 1 + 0j)
            if sign < 0:  # Reverse the first half, so that the second continues from the seed.
                for k in range((end - first) // 2):
                    points[first + k], points[end - 1 - k] = points[end - 1 - k], points[first + k]
                point += step * direction
            for _ in range(max_steps):
                if not is_inside(spacing, point, 0):
                    break
                row, column = int(point.imag + 0.5), int(point.real + 0.5)
                rotation = compute_rotation(sample_bilinear(flow, point), direction)
                is_clear = 0 < min_separation * spacing[row, column] <= clearance[row, column] + 0.4
                if not is_clear or rotation.real < min_cosine:
                    break
                points[end] = point
                end += 1
                direction *= rotation
                point += step * direction
        if end - first >= max(min_points, 2):
            count += 1
            offsets[count] = end
            for k in range(first, end):
                x, y = points[k].real, points[k].imag
                radius = spacing[int(y + 0.5), int(x + 0.5)] + 1
                for row in range(max(int(y - radius) + 1, 0), min(int(y + radius) + 1, height)):
                    for column in range(max(int(x - radius) + 1, 0), min(int(x + radius) + 1, width)):
                        clearance[row, column] = min(
                            clearance[row, column], np.sqrt((row - y) ** 2 + (column - x) ** 2)
                        )
    return count


def _compute_darkness(grey: np.ndarray) -> np.ndarray:
    """Tone-map a uint8 image by local adaptation, partial histogram equalisation and unsharp masking."""
    intensities = np.sqrt(to_float(_downscale_by_two(grey)))
    denoised = cv2.bilateralFilter(cv2.bilateralFilter(intensities, 7, 0.12, 3), 7, 0.07, 3)
    side = max(denoised.shape)
    local_mean = gaussian_blur(denoised, TONES.adaptation_sigma * side)
    adapted = denoised - TONES.adaptation_weight * (local_mean - local_mean.mean())

    ranks = np.linspace(0, 1, 101)
    percentiles = np.quantile(adapted[::3, ::3], ranks)
    paper_intensity = percentiles[TONES.paper_percentile]
    intensity_range = max(paper_intensity - percentiles[1], TONES.min_range)
    stretched = (paper_intensity - percentiles) / intensity_range
    equalised = np.minimum(1 - ranks, 3 * stretched)  # The limit keeps noise in the paper from darkening it.
    tone_curve = TONES.equalisation_weight * equalised + (1 - TONES.equalisation_weight) * stretched
    darkness = np.interp(adapted, percentiles, tone_curve.clip(0, 1)).astype(np.float32)

    high_pass = gaussian_blur(denoised, TONES.unsharp_sigma * side) - denoised
    darkness += TONES.unsharp_amount * np.tanh(5 * high_pass / intensity_range)
    return resize(darkness.clip(0, 1), grey.shape)


def _score_accents(grey: np.ndarray, darkness: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each pixel's black top-hat contrast, reduced in dark, edgeless or textured surroundings.

    The reductions are gradual, so that two similar features, such as a pair of eyes, are drawn alike.
    """
    window = ACCENTS.window
    denoised = gaussian_blur(grey, 1.3)
    background = cv2.morphologyEx(denoised, cv2.MORPH_CLOSE, np.ones((window,) * 2, np.uint8))
    # The erosion keeps the corners of a large dark region from scoring.
    background = to_float(gaussian_blur(cv2.erode(background, np.ones((window // 2,) * 2, np.uint8)), 4))
    contrast = (background - to_float(denoised)) / (background + 0.06)
    lightness = ((ACCENTS.max_surrounding_darkness - gaussian_blur(darkness, window * 0.7)) / 0.3).clip(0, 1)
    sharpness = (gaussian_blur(edges, 8) / ACCENTS.full_edge_density).clip(0, 1)
    energy = gaussian_blur(contrast.clip(0) ** 2, 1.5 * window).clip(ACCENTS.texture_energy)
    return contrast * np.sqrt(lightness) * (ACCENTS.texture_energy / energy) ** 0.5 * sharpness


def _compute_flow(edges: np.ndarray) -> np.ndarray:
    """Return an orientation field along the nearby edges where they are coherent, and diagonal elsewhere."""
    tensor = compute_structure_tensor(gaussian_blur(_downscale_by_two(edges), 0.7))
    sigma = HATCHING.tensor_sigma / 2
    coherent = gaussian_blur(tensor, sigma) / (gaussian_blur(abs(tensor), sigma) + 4e-3)
    default = np.complex64(HATCHING.default_angle_weight * np.exp(-2j * np.radians(HATCHING.default_angle)))
    flow = gaussian_blur(coherent * abs(coherent) ** 2, HATCHING.flow_sigma / 2) + default
    return resize(flow[..., None].view(np.float32), edges.shape).view(np.complex64)[..., 0]


def _downscale_by_two(values: np.ndarray) -> np.ndarray:
    return resize(values, tuple(-(-side // 2) for side in values.shape))


def _open_mask(mask: np.ndarray, diameter: int) -> np.ndarray:
    """Return the morphological opening of `mask` by a disc, which removes all that is thinner."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc).view(bool)


def _replace_border(values: np.ndarray) -> np.ndarray:
    """Replace the outermost pixels, which may show the border of a scan or a slide, by replication."""
    width = min(round(BORDER_FRACTION * max(values.shape)), (min(values.shape) - 1) // 2)
    return np.pad(values[width:-width, width:-width], width, "edge") if width else values
