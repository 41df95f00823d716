"""Subpixel vectorisation of flat artwork, such as logos, text and scans, from its anti-aliasing.

The stages are palette estimation, deconvolution, labelling, subpixel boundary refinement and regularisation.
See docs/artwork.md.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub.geometry.contours import Boundaries, build_polygons
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray
from edgehub.imaging.classification import ImageStatistics, compute_image_statistics
from edgehub.imaging.gamma import apply_gamma, build_gamma_table, round_to_uint8
from edgehub.imaging.palette import compute_colour_distances
from edgehub.io.images import LoadedImage
from edgehub.segmentation.artwork.background import find_named_colour, format_colour, infer_background
from edgehub.segmentation.artwork.boundaries import (
    estimate_point_noise,
    insert_corners,
    refine_boundaries,
    smooth_boundaries,
    snap_to_circles,
    subdivide_boundaries,
)
from edgehub.segmentation.artwork.deconvolution import deconvolve_artwork
from edgehub.segmentation.artwork.digital_polygons import snap_to_polygons
from edgehub.segmentation.artwork.labelling import label_pixels, remove_spurious_components

_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11])


@dataclass(frozen=True)
class ArtworkParameters:
    """Thresholds of the pipeline itself. Each stage's module has a record for that stage."""

    max_clean_noise: float = 1
    """Levels. With a higher standard deviation of noise, chroma is attenuated."""
    chroma_weight: float = 0.4
    """Weight of chroma relative to luma in a noisy image, because JPEG stores it at half the resolution."""
    deconvolution_ripple: float = 0.025
    """Standard deviation that deconvolution leaves in a boundary's position, in multiples of sigma."""
    corner_rounding: float = 0.15
    """Distance by which a corner is still rounded after deconvolution, in multiples of sigma."""
    min_circle_points: int = 32
    """A polygon with fewer vertices lacks over 0.6% of its circle's area."""


_DEFAULT_PARAMETERS = ArtworkParameters()


def segment_artwork(
    loaded_image: LoadedImage,
    statistics: ImageStatistics | None = None,
    background_name: str | None = None,
    parameters: ArtworkParameters = _DEFAULT_PARAMETERS,
) -> tuple[PolygonArray, str]:
    """Vectorise every colour of flat artwork except the background.

    Args:
        loaded_image: The image.
        statistics: The result of `compute_image_statistics`, if it is already known.
        background_name: A CSS colour, "transparent" or "none". By default it is inferred.
        parameters: Thresholds.

    Returns:
        The polygons in image pixels, and the name of the background colour, or "none".
    """
    statistics = statistics or compute_image_statistics(loaded_image)
    noise_std, blur_sigma = statistics.noise_std, statistics.blur_sigma
    rgba = _convert_palette_to_rgba(statistics.palette, loaded_image.alpha is not None)
    if len(rgba) == 1:
        return EMPTY_POLYGONS, format_colour(rgba[0])
    pixels, palette, gamma = _restore_image(statistics, parameters)
    labels = label_pixels(pixels, palette, noise_std)

    if background_name:
        background = find_named_colour(background_name, rgba)
    else:
        background = infer_background(labels, statistics.palette, rgba)
    background_name = "none" if background is None else format_colour(rgba[background])
    if background is None:  # no-data pixels still need a label that produces no shapes
        background = len(rgba)
        palette, rgba = np.vstack([palette, palette[0]]), np.vstack([rgba, rgba[0]])
    if loaded_image.nodata_mask is not None:
        is_nodata = cv2.resize(loaded_image.nodata_mask.astype(np.float32), labels.shape[::-1]) > 0.5
        pixels = np.where(is_nodata[..., None], round_to_uint8(palette[background]), pixels)
        labels[is_nodata] = background

    labels, boundaries = remove_spurious_components(labels, palette, noise_std, blur_sigma)
    paths, point_noise = refine_boundaries(
        boundaries, labels, pixels, apply_gamma(palette, gamma), build_gamma_table(gamma), noise_std
    )
    height, width = loaded_image.image.shape[:2]
    paths = _regularise_boundaries(
        boundaries, paths, point_noise, blur_sigma, height / len(labels), parameters
    )
    polygons = build_polygons(boundaries, paths, rgba, np.arange(len(palette)) != background)
    if labels.shape != (height, width):  # dividing first keeps the image border exact
        points = polygons.rings.points[:, :2]
        points[:] = (points + 0.5) / labels.shape[::-1] * (width, height) - 0.5
    return polygons, background_name


def _convert_palette_to_rgba(palette: np.ndarray, has_alpha: bool) -> np.ndarray:
    """Return uint8 (K, 4) colours with straight alpha."""
    rgba = np.full((len(palette), 4), 255.0)
    if has_alpha:
        rgba[:, 3] = palette[:, -1]
        palette = 255 * palette[:, :-1] / palette[:, -1:].clip(1)
    rgba[:, :3] = palette
    return round_to_uint8(rgba)


def _restore_image(
    statistics: ImageStatistics, parameters: ArtworkParameters
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the deblurred pixels, their palette, and the gamma of both."""
    pixels, palette = statistics.pixels, statistics.palette
    gamma, noise_std, blur_sigma = statistics.gamma, statistics.noise_std, statistics.blur_sigma
    if noise_std > parameters.max_clean_noise and pixels.shape[2] == 3:
        desaturation = parameters.chroma_weight * np.eye(3) + (1 - parameters.chroma_weight) * _LUMA_WEIGHTS
        pixels, palette = cv2.transform(pixels, desaturation), palette @ desaturation.T
    if not blur_sigma:
        return pixels, palette, gamma
    linear_palette = apply_gamma(palette, gamma)
    # Linearisation amplifies the noise of the highlights by gamma.
    relative_noise = gamma * noise_std / compute_colour_distances(palette, palette).max()
    labels = label_pixels(pixels, palette, noise_std)
    pixels = deconvolve_artwork(
        pixels, build_gamma_table(gamma), linear_palette, labels, blur_sigma, relative_noise
    )
    return pixels, round_to_uint8(linear_palette).astype(float), 1.0


def _regularise_boundaries(
    boundaries: Boundaries,
    paths: PolylineArray,
    point_noise: np.ndarray,
    blur_sigma: float,
    scale: float,
    parameters: ArtworkParameters,
) -> PolylineArray:
    """Recover polygons, circles and corners, smooth the rest, and set tolerances for output at `scale`."""
    is_interior = ~boundaries.on_image_border
    min_point_noise = max(estimate_point_noise(paths), parameters.deconvolution_ripple * blur_sigma)
    paths, is_polygon = snap_to_polygons(paths)
    point_noise = np.maximum(point_noise, min_point_noise) * (is_interior & ~is_polygon)
    paths, is_circle = snap_to_circles(paths, point_noise, ~is_polygon)
    is_free = is_interior & ~is_circle & ~is_polygon
    paths = insert_corners(paths, point_noise, parameters.corner_rounding * blur_sigma, is_free)
    paths = smooth_boundaries(paths, point_noise * is_free)
    for _ in range(round(np.log2(scale))):
        paths = subdivide_boundaries(paths, is_interior)
    while (is_coarse := is_circle & (np.diff(paths.offsets) < parameters.min_circle_points)).any():
        paths = subdivide_boundaries(paths, is_coarse)
    paths.get_column("tolerance")[:] *= scale**0.5
    return paths
