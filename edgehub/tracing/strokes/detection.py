"""Ink detection: from an image of a drawing to a map of its stroke centrelines.

1. A morphological closing estimates the paper. The black top-hat, relative to the paper, is the *darkness*.
2. Hysteresis and a local half-maximum threshold binarise the darkness.
3. Thinning reduces the mask to its skeleton. Solid areas are kept unthinned.

This module does not import numba, so the `ink` detector returns its map without compiling anything.
"""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from edgehub.imaging.classification import ImageClassifier
from edgehub.imaging.conversion import to_float
from edgehub.imaging.filters import compute_channel_maximum
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.imaging.ridges import find_axis_maxima
from edgehub.io.images import LoadedImage

Paper = Literal["auto", "light", "dark"]


class PaperParameters(NamedTuple):
    """Thresholds for estimating the paper and the polarity of the ink."""

    default_stroke_width: int = 15  # pixels; wider ink must be dark and sharp, or it counts as a shadow
    max_stroke_width: int = 200  # pixels
    closing_ratio: float = 1.7  # stroke widths; a crossing of two strokes contains no square of this side
    min_brightness: float = 0.25  # of white; a floor for the divisor, so that shadows do not amplify noise
    noise_factor: float = 2  # the contrast threshold is at least this multiple of the paper's noise
    min_light_skewness: float = 0.7  # the skewness of an image that is one third light strokes
    wide_ink_ratio: float = 0.75  # of the darkest ink; a wide stroke or a solid is at least this dark
    wide_ink_margin: float = 0.1  # darkness; an area that is this much lighter than the ink is a fill


class CartoonParameters(NamedTuple):
    """Thresholds for telling coloured pens from colour fills, and for the boundaries between fills."""

    min_colour_difference: float = 0.12  # of white, between two fills in any channel
    min_pen_darkness: float = 0.25  # the colour of a fainter stroke is unreliable
    min_pen_fraction: float = 0.001  # of the image area; the tips of filled shapes cover less
    max_coloured_pen_ratio: float = 0.75  # darkness in the brightest channel over darkness in grey
    min_boundary_length: int = 12  # pixels; a shorter boundary is a compression artefact


class MaskParameters(NamedTuple):
    """Thresholds for binarising the darkness."""

    side_ratio: float = 0.45  # of the local maximum darkness, at the side of a stroke
    window: int = 5  # pixels, over which that maximum is taken
    cartoon_side_ratio: float = 0.62  # a dark fill can be half as dark as its outline
    cartoon_window: int = 15  # pixels
    min_valley_depth: float = 0.25  # of the ink's darkness; a deeper valley separates two strokes
    max_valley_window: int = 30  # pixels
    min_uniformity: float = 0.9  # ratio of the darkness along a stroke to its peak; less is pencil texture
    min_textured_width: float = 3.5  # pixels; a finer stroke has no room for texture
    max_blur_passes: int = 4  # each blur of textured ink recovers more of its width
    max_blur_sigma: float = 3.0  # pixels
    min_hairline_length: int = 5  # pixels; the corner of a wide stroke gives a shorter ridge
    min_hole_area: int = 4  # pixels; holes up to this area are filled, whatever the stroke width


class CentrelineParameters(NamedTuple):
    """Thresholds for thinning the mask. A radius is a value of its distance transform."""

    max_spur_ratio: float = 1.5  # radii at the spur's junction; the corner of a square cap reaches 1.41
    min_dot_area: int = 3  # pixels; a smaller component is noise
    min_bulge_ratio: float = 1.5  # median radii; a thicker run of the skeleton is a candidate solid
    min_solid_ratio: float = 2.3  # median radii; two adjacent strokes reach 2
    ink_bleed: float = 0.9  # pixels by which small writing runs together
    max_solid_length: float = 9  # radii; a longer run is a bold stroke


_PAPER = PaperParameters()
_CARTOON = CartoonParameters()
_MASK = MaskParameters()
_CENTRELINE = CentrelineParameters()

_SUBSAMPLING = 4  # the paper varies slowly, so every fourth pixel represents it


class InkDetection(NamedTuple):
    """The result of `find_ink`.

    Attributes:
        edges: Float32, (H, W). It is 1 on stroke centrelines, inside solids and on the boundaries between
            colour fills, and 0 elsewhere.
        is_light_on_dark: Whether the ink is lighter than the paper.
        has_colour_fills: Whether the image has flat colour fills, as a cartoon does.
        has_wide_ink: Whether ink wider than the default stroke width was detected.
    """

    edges: np.ndarray
    is_light_on_dark: bool
    has_colour_fills: bool
    has_wide_ink: bool


def find_ink(
    picture: np.ndarray, widest: int | None = None, contrast: float = 0.15, paper: Paper = "auto"
) -> InkDetection:
    """Detect the stroke centrelines of a drawing.

    Args:
        picture: (H, W) or (H, W, 3) RGB; uint8, or float32 in [0, 1].
        widest: The maximum stroke width in pixels. Larger areas count as paper. By default it is inferred.
        contrast: The contrast of the faintest stroke, as a fraction of the paper's brightness.
        paper: Whether the paper is lighter or darker than the ink.

    Returns:
        The map, and the properties of the image that were inferred.
    """
    smoothed = cv2.GaussianBlur(to_float(picture), (3, 3), 0.6)
    is_light_on_dark = paper == "dark" or (paper == "auto" and _is_light_on_dark(smoothed))
    intensity = 1 - smoothed if is_light_on_dark else smoothed
    is_cartoon = ImageClassifier(LoadedImage(smoothed)).has_colour_fills and not _has_coloured_pen(intensity)
    if is_cartoon:
        intensity = compute_channel_maximum(intensity)  # a fill is bright in some channel, an outline in none
    closing_side = round(_PAPER.closing_ratio * (widest or _PAPER.default_stroke_width))
    darkness = _compute_darkness(intensity, _estimate_paper(intensity, closing_side))

    # The closing follows the peaks of the paper's noise, which biases the darkness by about its median.
    noise = _estimate_paper_noise(darkness)
    darkness -= noise
    threshold = max(contrast, _PAPER.noise_factor * noise)
    wide_darkness = None if widest else _find_wide_ink(darkness, intensity, threshold)
    if wide_darkness is not None:
        darkness = cv2.max(darkness, wide_darkness)

    ink_mask = _binarise_darkness(darkness, threshold, is_cartoon)
    edges = _thin_ink_mask(ink_mask)
    if is_cartoon:
        edges |= _find_fill_boundaries(smoothed, ink_mask)
    return InkDetection(edges.astype(np.float32), is_light_on_dark, is_cartoon, wide_darkness is not None)


def make_square_kernel(side: float) -> np.ndarray:
    """Return a square structuring element, with `side` truncated and then rounded up to an odd number."""
    return np.ones((int(side) | 1,) * 2, np.uint8)


def _select_seeded_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that contain a seed (morphological reconstruction)."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    has_seed = np.bincount(labels[seeds], minlength=count) > 0
    has_seed[0] = False
    return has_seed[labels]


def _remove_small_components(mask: np.ndarray, min_area: int) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    is_large = stats[:, cv2.CC_STAT_AREA] >= min_area
    is_large[0] = False
    return is_large[labels]


# Paper estimation


def _subsample_image(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image[::_SUBSAMPLING, ::_SUBSAMPLING])


def _estimate_paper(intensity: np.ndarray, side: float) -> np.ndarray:
    return cv2.morphologyEx(intensity, cv2.MORPH_CLOSE, make_square_kernel(side))


def _compute_darkness(intensity: np.ndarray, paper: np.ndarray) -> np.ndarray:
    return compute_channel_maximum((paper - intensity) / np.maximum(paper, _PAPER.min_brightness))


def _estimate_paper_noise(darkness: np.ndarray) -> float:
    """Return the paper's median darkness. Where hatching covers most of it, the lower quartile bounds it."""
    quartile, median = np.quantile(darkness[::3, ::3], (0.25, 0.5))
    return float(min(median, 2 * quartile))


def _is_light_on_dark(image: np.ndarray) -> bool:
    """Return whether the high-pass image is skewed towards light values.

    The ink is the rarer intensity under any illumination. If neither is rare, as in hatching, it is dark.
    """
    grey = np.atleast_3d(image[::3, ::3]).mean(2)
    high_pass = grey - cv2.blur(grey, (31, 31))
    std = float(high_pass.std())
    has_light_outliers = grey.max() - np.median(grey) > std > 1e-4
    return bool(has_light_outliers and (high_pass**3).mean() > _PAPER.min_light_skewness * std**3)


def _find_wide_ink(darkness: np.ndarray, intensity: np.ndarray, threshold: float) -> np.ndarray | None:
    """Return the darkness of ink that is too wide for the default closing, or None if there is none.

    An area qualifies if it is as dark as the darkest ink and has sharp sides, which excludes shadows.
    """
    side = round(_PAPER.closing_ratio * _PAPER.max_stroke_width / _SUBSAMPLING)
    # Replicating the border turns an area along it, such as the table under a page, into paper.
    padded = cv2.copyMakeBorder(_subsample_image(intensity), *[side] * 4, cv2.BORDER_REPLICATE)
    paper = _estimate_paper(padded, side)[side:-side, side:-side]
    coarse = _compute_darkness(_subsample_image(intensity), paper)
    dark_values = coarse[coarse > 2 * threshold]
    if not dark_values.size:
        return None

    ink_level, ratio = float(np.quantile(dark_values, 0.95)), _PAPER.wide_ink_ratio
    side_level = ratio**2 * ink_level
    black = (coarse > max(ratio * ink_level, ink_level - _PAPER.wide_ink_margin)).view(np.uint8)
    count, labels = cv2.connectedComponents(black)
    # A component is sharp if most of a ring just outside it is lighter than side_level.
    dilated = cv2.dilate(labels.astype(np.float32), make_square_kernel(5)).astype(np.int32)
    ring = (dilated > 0) & (cv2.erode((dilated > 0).view(np.uint8), make_square_kernel(3)) == 0)
    is_sharp = np.bincount(dilated[ring], np.sign(side_level - coarse[ring]), count) > 0
    is_interior = cv2.erode(black, make_square_kernel(3)) > 0
    is_missed = is_interior & is_sharp[labels] & (_subsample_image(darkness) < ratio * coarse)
    if not is_missed.any():
        return None

    paper, near_missed = (
        cv2.resize(image, darkness.shape[::-1], interpolation=cv2.INTER_NEAREST)
        for image in (paper, cv2.dilate(is_missed.view(np.uint8), make_square_kernel(7)))
    )
    wide_darkness = _compute_darkness(intensity, paper)
    return wide_darkness * near_missed * (wide_darkness > side_level)


# Cartoons


def _has_coloured_pen(image: np.ndarray) -> bool:
    """Return whether the thin strokes are mostly bright in some channel, as red ink on coloured paper is."""
    grey_darkness, max_channel_darkness = (
        _compute_darkness(intensity, _estimate_paper(intensity, _PAPER.default_stroke_width / 2))
        for intensity in (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), compute_channel_maximum(image))
    )
    is_stroke = grey_darkness > _CARTOON.min_pen_darkness
    if is_stroke.mean() <= _CARTOON.min_pen_fraction:
        return False
    limit = _CARTOON.max_coloured_pen_ratio * grey_darkness[is_stroke].sum()
    return bool(max_channel_darkness[is_stroke].sum() < limit)


def _find_fill_boundaries(image: np.ndarray, ink_mask: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the Canny edges between fills that have no outline."""
    # The Sobel response to a smoothed step is 2.5 times its height.
    high = round(255 * _CARTOON.min_colour_difference * 2.5)
    # YCrCb weights chroma less than luma, and JPEG artefacts are strongest in chroma.
    ycrcb = cv2.cvtColor(cv2.convertScaleAbs(image, alpha=255), cv2.COLOR_RGB2YCrCb)
    boundaries = cv2.Canny(ycrcb, high / 2, high, L2gradient=True)
    boundaries[cv2.dilate(ink_mask, make_square_kernel(7)) > 0] = 0
    return _remove_small_components(boundaries > 0, _CARTOON.min_boundary_length)


# Binarisation


def _binarise_darkness(darkness: np.ndarray, threshold: float, is_cartoon: bool) -> np.ndarray:
    """Return a uint8 mask of the pixels that are about half as dark as their local maximum, or darker.

    `threshold` is the high threshold of the hysteresis, and half of it is the low threshold.
    """
    side_ratio = _MASK.cartoon_side_ratio if is_cartoon else _MASK.side_ratio
    window = make_square_kernel(_MASK.cartoon_window if is_cartoon else _MASK.window)
    blur_count = 0
    while True:
        mask = darkness > np.maximum(threshold / 2, side_ratio * cv2.dilate(darkness, window))
        mask = _select_seeded_components(mask, darkness > threshold)
        width = _estimate_stroke_width(mask)
        if blur_count == _MASK.max_blur_passes or not _is_textured(darkness, mask, width):
            break
        darkness = cv2.GaussianBlur(darkness, (0, 0), min(width / 5, _MASK.max_blur_sigma))
        blur_count += 1

    if not blur_count:  # in textured ink, a valley does not separate strokes
        mask &= ~_select_seeded_components(_find_valleys(darkness, width) | ~mask, ~mask)
    hairlines = _find_hairlines(darkness, threshold)
    mask = _select_seeded_components(mask | hairlines, mask & (darkness > threshold))
    return _fill_small_holes(mask, min(max(_MASK.min_hole_area, width**2 / 8), mask.size // 100))


def _estimate_stroke_width(mask: np.ndarray) -> float:
    outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, make_square_kernel(3))
    # A stroke has two sides, and the outline of each is a little over two pixels thick.
    return 4.5 * np.count_nonzero(mask) / max(cv2.countNonZero(outline), 1)


def _is_textured(darkness: np.ndarray, mask: np.ndarray, width: float) -> bool:
    """Return whether the darkness falls in every direction from its local maxima, as pencil does."""
    rows, columns = np.nonzero(mask & (darkness >= cv2.dilate(darkness, make_square_kernel(3))))
    if width < _MASK.min_textured_width or not rows.size:
        return False
    angles, radius = np.linspace(0, 2 * np.pi, 16, endpoint=False)[:, None], max(width / 3, 2)
    ring_rows = (rows + np.rint(radius * np.sin(angles)).astype(int)).clip(0, darkness.shape[0] - 1)
    ring_columns = (columns + np.rint(radius * np.cos(angles)).astype(int)).clip(0, darkness.shape[1] - 1)
    ring = darkness[ring_rows, ring_columns]
    along_stroke = np.minimum(ring[:8], ring[8:]).max(0)  # the darkest pair of opposite samples
    return bool(np.median(along_stroke / darkness[rows, columns]) < _MASK.min_uniformity)


def _find_valleys(darkness: np.ndarray, width: float) -> np.ndarray:
    """Return a boolean mask of the lighter lines between close, blurred strokes."""
    smoothed = cv2.GaussianBlur(darkness, (0, 0), np.clip(width / 12, 0.3, _MASK.max_blur_sigma))
    kernel = make_square_kernel(min(4 * width + 3, _MASK.max_valley_window))
    closed = cv2.morphologyEx(smoothed, cv2.MORPH_CLOSE, kernel)
    depth = closed - smoothed
    is_near_floor = depth > 0.7 * cv2.dilate(depth, make_square_kernel(3))
    return (depth > _MASK.min_valley_depth * closed) & is_near_floor


def _find_hairlines(darkness: np.ndarray, threshold: float) -> np.ndarray:
    """Return the ridges of thin lines, which the local threshold misses beside a darker stroke."""
    ridges = np.zeros(darkness.shape, bool)
    flanks = np.array([[1, 0, 0, 0, 1]], np.uint8)
    for axis, kernel in enumerate((flanks.T, flanks)):
        is_prominent = darkness - cv2.dilate(darkness, kernel) > threshold
        ridges |= find_axis_maxima(darkness, axis, radius=2) & is_prominent
    return _remove_small_components(ridges, _MASK.min_hairline_length)


def _fill_small_holes(mask: np.ndarray, max_area: float) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8), connectivity=4)
    is_filled = stats[:, cv2.CC_STAT_AREA] <= max_area
    is_filled[0] = True  # label 0 is the mask itself
    return is_filled[labels].view(np.uint8)


# Thinning


def _thin_ink_mask(ink_mask: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the skeleton of the strokes and the full area of the solids."""
    # Thinning shortens lines, so those that touch the image border are first extended beyond it.
    padding = 2 * int(min(cv2.distanceTransform(ink_mask, cv2.DIST_L2, 3).max(), max(ink_mask.shape))) + 2
    padded = cv2.copyMakeBorder(ink_mask, *[padding] * 4, cv2.BORDER_REPLICATE)
    radii = cv2.distanceTransform(np.pad(padded, 1), cv2.DIST_L2, 5)[1:-1, 1:-1] - 0.5
    skeleton = _prune_spurs(skeletonise_mask(padded), radii)
    crop = np.s_[padding:-padding, padding:-padding]
    return skeleton[crop] | _find_solids(ink_mask, skeleton[crop], radii[crop])


def _prune_spurs(skeleton: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Remove the branches whose ink barely protrudes from the stroke that they leave."""
    mask = np.ascontiguousarray(skeleton).view(np.uint8)
    degrees = cv2.boxFilter(mask, -1, (3, 3), normalize=False) * mask - mask
    is_junction, is_endpoint = degrees > 2, degrees == 1
    count, labels = cv2.connectedComponents(mask & ~is_junction)
    lengths = np.bincount(labels[skeleton], minlength=count)
    endpoint_radii = np.bincount(labels[is_endpoint], radii[is_endpoint], count)
    junction_radii = np.zeros(count, np.float32)
    np.maximum.at(junction_radii, labels[skeleton], cv2.dilate(radii * is_junction, None)[skeleton])
    is_short = lengths + endpoint_radii < _CENTRELINE.max_spur_ratio * junction_radii + 1
    is_spur = (endpoint_radii > 0) & (junction_radii > 0) & is_short
    is_spur[0] = False
    # A dot thins to one pixel, which cannot be traced, so it is widened to a dash.
    ink_areas = cv2.boxFilter((radii > 0).view(np.uint8), -1, (3, 3), normalize=False)
    dots = (skeleton & (degrees == 0) & (ink_areas >= _CENTRELINE.min_dot_area)).view(np.uint8)
    return skeletonise_mask(skeleton & ~is_spur[labels]) | (cv2.dilate(dots, np.ones((1, 3), np.uint8)) > 0)


def _find_solids(ink_mask: np.ndarray, skeleton: np.ndarray, radius_map: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the ink that is much wider than the pen and too short for a bold stroke."""
    solids = np.zeros(ink_mask.shape, np.uint8)
    if not skeleton.any():
        return solids > 0
    rows, columns = np.nonzero(skeleton)
    radii, components = radius_map[rows, columns], cv2.connectedComponents(ink_mask)[1][rows, columns]
    # The pen's radius is the median over the image, or over the connected component if that is smaller.
    sizes = np.bincount(components)
    median_indices = sizes.cumsum() - (sizes + 1) // 2
    component_medians = radii[np.lexsort((radii, components))][median_indices[components]]
    pen_radii = np.minimum(component_medians, np.median(radii))

    is_bulge = radii > _CENTRELINE.min_bulge_ratio * pen_radii + 0.5
    rows, columns, radii, pen_radii = (array[is_bulge] for array in (rows, columns, radii, pen_radii))
    bulge_mask = np.zeros_like(ink_mask)
    bulge_mask[rows, columns] = 1
    count, labels = cv2.connectedComponents(bulge_mask)
    bulges, max_radii = labels[rows, columns], np.zeros(count, np.float32)
    np.maximum.at(max_radii, bulges, radii)
    # A bold stroke keeps its radius along its length, and a junction of two is not much wider.
    lengths = np.bincount(bulges, radii * _CENTRELINE.min_solid_ratio > max_radii[bulges], count)
    is_wide = max_radii[bulges] > _CENTRELINE.min_solid_ratio * (pen_radii + _CENTRELINE.ink_bleed)
    is_solid = is_wide & (lengths < _CENTRELINE.max_solid_length * max_radii)[bulges]
    if not is_solid.any():
        return solids > 0
    for x, y, radius in np.column_stack([columns, rows, radii])[is_solid]:
        cv2.circle(solids, (int(x), int(y)), int(1.2 * radius + 2), 1, cv2.FILLED)
    # The discs miss a solid's corners, so all ink that is not connected to a centreline is included.
    return (ink_mask > 0) & ~_select_seeded_components(ink_mask > solids, skeleton & (solids == 0))
