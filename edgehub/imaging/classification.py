"""The classifier that decides how `outline`, `sketch` and the `ink` detector read an image.

`ImageClassifier.kind` applies its tests from the most specific to the least. No compiled code is used, so
none waits for numba. A level is one step of an 8-bit intensity.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from edgehub.imaging.blobs import has_imaged_blobs
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import convert_image, fit_shape, resize, to_float
from edgehub.imaging.degradation import estimate_degradation
from edgehub.imaging.filters import compute_channel_maximum, compute_local_range
from edgehub.imaging.gamma import apply_gamma, build_gamma_table, round_to_uint8
from edgehub.imaging.illumination import correct_illumination
from edgehub.imaging.label_images import is_binary, is_ink_on_paper, is_label_image
from edgehub.imaging.palette import (
    DEFAULT_PALETTE_PARAMETERS,
    PixelSamples,
    add_missing_colours,
    compute_colour_distances,
    compute_mixture_residuals,
    estimate_palette,
    sample_pixels,
)

_MIN_TRANSPARENT_FRACTION = 0.1  # of a cut-out's area; rounded corners cover less
_MAX_CLEAN_NOISE = 0.1  # levels of standard deviation
_MIN_PAPER_LEVEL = 128


class ImageKind(StrEnum):
    """What an image contains."""

    LABELS = "labels"
    """An integer for each object, and 0 for the background."""
    MASK = "mask"
    """Two values, of which the nonzero one marks the objects."""
    DRAWING = "drawing"
    """Dark or light lines on paper or on flat fills."""
    ARTWORK = "artwork"
    """A few flat colours, such as a logo."""
    SILHOUETTE = "silhouette"
    """A photo that is cut out on transparency."""
    PHOTO = "photo"
    """Anything else, including micrographs."""


class ImageData(Protocol):
    """The fields of `edgehub.io.images.LoadedImage` that the classifier reads."""

    @property
    def image(self) -> np.ndarray: ...
    @property
    def alpha(self) -> np.ndarray | None: ...
    @property
    def raw_bands(self) -> np.ndarray | None: ...
    @property
    def gamma(self) -> float | None: ...
    @property
    def calibration(self) -> Calibration | None: ...


@dataclass(frozen=True)
class FlatArtworkParameters:
    """Thresholds of `analyse_pixels` and `is_flat_artwork`."""

    working_blur: float = 1.8
    """Sigma in pixels. A more blurred image is downscaled until it has this blur."""
    min_downscale_factor: float = 1.1
    """A smaller factor is not worth the resampling."""
    max_colour_count: int = 24
    """Palette size of artwork."""
    min_flat_fraction: float = 0.5
    """Fraction of the samples. With fewer flat ones, the whole image is not searched for more colours."""
    max_unexplained_fraction: float = 0.18
    """Fraction of the foreground samples. Artwork has under 0.1, and photographs rarely under 0.25."""
    sample_count: int = 6000
    """Maximum number of samples to test."""
    colour_tolerance: float = 4
    """Levels by which a noise-free sample may differ from its palette colour."""
    ink_tolerance: float = 0.1
    """The same for ink on paper, which is mottled, as a fraction of the contrast."""
    min_ink_contrast: float = 128
    """Levels between two colours for them to be ink and paper."""
    min_contrast_to_noise: float = 11
    """Noise beyond this ratio is not tolerated, because it is more likely to be texture."""


@dataclass(frozen=True)
class LineArtParameters:
    """Thresholds of `is_line_art`."""

    max_side: int = 800
    """Pixels. A larger image is downscaled first."""
    min_edge_range: int = 40
    """Levels that the 3 x 3 neighbourhood of an edge pixel spans."""
    max_flat_range: int = 7
    """Levels that the 3 x 3 neighbourhood of a flat pixel spans."""
    max_line_width: int = 13
    """Pixels."""
    min_line_darkness: float = 0.4
    """Fraction of the surrounding intensity that a line absorbs."""
    min_line_contrast: int = 75
    """Levels. It excludes thin dark features in dim photographs."""
    band_distances: tuple[int, int] = (2, 7)
    """Pixels from an edge between which flatness is tested."""
    min_flat_fraction: float = 0.88
    """Fraction of that band."""
    min_band_area: int = 800
    """Pixels. A very small photograph is nearly all edges, which leaves too small a band to test."""
    min_line_fraction: float = 0.7
    """Fraction of the edge pixels that must be the side of a line."""


@dataclass(frozen=True)
class ColourFillParameters:
    """Thresholds of `ImageClassifier.has_colour_fills`. Intensities are in [0, 1]."""

    stride: int = 4
    """Pixels between samples."""
    max_flat_range: float = 0.02
    """Intensity that the 3 x 3 neighbourhood of a flat sample spans."""
    min_flat_fraction: float = 0.5
    """Fraction of the samples."""
    min_brightness: float = 0.25
    """Lower bound on the divisor that normalises a colour, so that noise in shadows is not amplified."""
    min_hue_difference: float = 0.12
    """Difference from the median normalised colour, in any channel."""
    min_fill_fraction: float = 0.08
    """Fraction of the flat samples that must differ by that much."""


_FLAT_ARTWORK_PARAMETERS = FlatArtworkParameters()
_LINE_ART_PARAMETERS = LineArtParameters()
_FINE_LINE_PARAMETERS = LineArtParameters(max_line_width=5)
_COLOUR_FILL_PARAMETERS = ColourFillParameters()


class ImageStatistics(NamedTuple):
    """The global properties of an image under the flat-colour model.

    Attributes:
        pixels: Uint8 (H, W, C) image after illumination correction, downscaled if it is very blurred.
        gamma: Exponent that converts `pixels` to linear light.
        noise_std: Standard deviation of the noise in levels, where illumination correction amplified it most.
        blur_sigma: Standard deviation of the blur in pixels of `pixels`, or 0 for plain anti-aliasing.
        samples: The samples from which the palette was estimated.
        palette: Float (K, C) colours, with the most frequent first.
        has_uneven_illumination: Whether the illumination was corrected.
    """

    pixels: np.ndarray
    gamma: float
    noise_std: float
    blur_sigma: float
    samples: PixelSamples
    palette: np.ndarray
    has_uneven_illumination: bool


class ImageClassifier:
    """Classifies one image. Each property is computed on first use."""

    def __init__(self, data: ImageData) -> None:
        self._data = data

    @cached_property
    def kind(self) -> ImageKind:
        """What the image contains."""
        values = self._stored_values
        if values is not None and is_label_image(values):
            return ImageKind.LABELS
        if values is not None and is_binary(values):
            if not is_ink_on_paper(values):
                return ImageKind.MASK
            return ImageKind.DRAWING if self._has_lines else ImageKind.ARTWORK
        # Mottled paper is not flat. Only fine lines then tell a drawing from a small object against the sky.
        is_drawn = is_flat_artwork(self.statistics) or is_line_art(self._data.image, _FINE_LINE_PARAMETERS)
        if is_drawn and not self._is_micrograph():
            return ImageKind.DRAWING if self._has_lines else ImageKind.ARTWORK
        return ImageKind.SILHOUETTE if self._is_cut_out() else ImageKind.PHOTO

    @property
    def is_artwork(self) -> bool:
        """Whether it has flat colours, which can be outlined without a detector."""
        return self.kind in (ImageKind.ARTWORK, ImageKind.DRAWING, ImageKind.MASK)

    @property
    def is_line_drawing(self) -> bool:
        """Whether its marks are strokes. Those of a mask or of a shaded cartoon can be."""
        return self._has_lines and not self._is_micrograph()

    @cached_property
    def has_colour_fills(self) -> bool:
        """Whether it has flat areas of different hues, as a cartoon does."""
        return _has_colour_fills(to_float(self._data.image))

    @cached_property
    def statistics(self) -> ImageStatistics:
        """The noise, blur, illumination and palette."""
        return compute_image_statistics(self._data)

    @cached_property
    def _has_lines(self) -> bool:
        return is_line_art(self._data.image)

    @property
    def _stored_values(self) -> np.ndarray | None:
        """The (H, W) values of an opaque grey image, before normalisation; None for any other image."""
        data = self._data
        bands = np.atleast_3d(data.image if data.raw_bands is None else data.raw_bands)
        if data.alpha is not None:
            return None
        if bands.shape[2] > 2:
            for rows in (bands[::16], bands):  # a sample rejects most colour images sooner
                if not all(np.array_equal(rows[..., 0], rows[..., band]) for band in (1, 2)):
                    return None
        return bands[..., 0]

    def _is_micrograph(self) -> bool:
        """Return whether an image with few intensities shows specimens, whose count artwork gets wrong."""
        data, statistics = self._data, self.statistics
        if statistics.noise_std > _MAX_CLEAN_NOISE and _is_instrument_image(data):
            return not (self._has_lines and statistics.palette[0].mean() > _MIN_PAPER_LEVEL)
        return data.alpha is None and has_imaged_blobs(
            statistics.pixels, statistics.palette, statistics.blur_sigma
        )

    def _is_cut_out(self) -> bool:
        """Return whether transparency delimits a subject. On a map it marks missing data instead."""
        alpha, calibration = self._data.alpha, self._data.calibration
        if alpha is None or (calibration and calibration.geo):
            return False
        return bool(_MIN_TRANSPARENT_FRACTION <= (alpha <= alpha.max() / 2).mean() < 1)


def _is_instrument_image(data: ImageData) -> bool:
    """Return whether it has a microscope's calibration, or a high bit depth without a scanner's."""
    unit, bands = data.calibration and data.calibration.unit, data.raw_bands
    has_high_bit_depth = bands is not None and bands.itemsize > 1 and np.nanmax(bands) > 1
    return unit in ("um", "nm") or (bool(has_high_bit_depth) and unit != "mm")


def compute_image_statistics(data: ImageData, colour_count: int | None = None) -> ImageStatistics:
    """Estimate an image's noise, blur, illumination and palette. Alpha is treated as a channel.

    Args:
        data: The image.
        colour_count: Maximum size of the palette. By default it is inferred.
    """
    is_opaque = data.alpha is None
    gamma = data.gamma if data.gamma and is_opaque else 1.0
    return analyse_pixels(_to_premultiplied_uint8(data), gamma, is_opaque, colour_count)


def _to_premultiplied_uint8(data: ImageData) -> np.ndarray:
    """Return uint8 (H, W, C) pixels. Any alpha is the last channel, and is premultiplied."""
    image, alpha, bands = data.image, data.alpha, data.raw_bands
    if alpha is not None and bands is not None and bands.dtype == np.uint8 and bands.shape[2] in (2, 4):
        image = bands[..., :-1]  # `image` has already been composited onto a background
    image = np.atleast_3d(image if image.dtype == np.uint8 else round_to_uint8(255 * image))
    if alpha is None:
        return np.ascontiguousarray(image)
    alpha = alpha if alpha.dtype == np.uint8 else round_to_uint8(255 * alpha)
    return cv2.merge([*(cv2.multiply(band, alpha, scale=1 / 255) for band in cv2.split(image)), alpha])


def analyse_pixels(
    pixels: np.ndarray,
    gamma: float = 1.0,
    is_opaque: bool = True,
    colour_count: int | None = None,
    parameters: FlatArtworkParameters = _FLAT_ARTWORK_PARAMETERS,
) -> ImageStatistics:
    """Estimate an image's noise, blur, illumination and palette.

    Args:
        pixels: Uint8 (H, W, C) image. If it has alpha, that is the last channel and is premultiplied.
        gamma: Exponent that converts `pixels` to linear light.
        is_opaque: False if the image has alpha, which rules out illumination correction.
        colour_count: Maximum size of the palette. By default it is inferred.
        parameters: Thresholds.
    """
    linear_table = build_gamma_table(gamma)
    noise_std, blur_sigma = estimate_degradation(pixels, linear_table)
    if (factor := blur_sigma / parameters.working_blur) > parameters.min_downscale_factor:
        height, width = (max(round(size / factor), 1) for size in pixels.shape[:2])
        linear = cv2.resize(cv2.LUT(pixels, linear_table), (width, height), interpolation=cv2.INTER_AREA)
        pixels = round_to_uint8(apply_gamma(linear, 1 / gamma)).reshape(height, width, -1)
        noise_std, blur_sigma = noise_std / factor, parameters.working_blur
    correction = correct_illumination(pixels, noise_std) if is_opaque else None
    pixels, max_gain = correction or (pixels, 1.0)
    samples = sample_pixels(pixels, noise_std)
    palette = estimate_palette(samples, colour_count)
    if samples.is_flat.mean() > parameters.min_flat_fraction:
        max_count = colour_count or parameters.max_colour_count
        palette = add_missing_colours(pixels, palette, noise_std * max_gain, blur_sigma, max_count)
    return ImageStatistics(
        pixels, gamma, noise_std * max_gain, blur_sigma, samples, palette, correction is not None
    )


def is_flat_artwork(
    statistics: ImageStatistics, parameters: FlatArtworkParameters = _FLAT_ARTWORK_PARAMETERS
) -> bool:
    """Return whether an image is a few flat colours with step edges between them, at any blur or noise."""
    colour_count = len(statistics.palette)
    is_smooth_gradient = colour_count == 1 and statistics.has_uneven_illumination
    if colour_count > parameters.max_colour_count or is_smooth_gradient:
        return False
    return _compute_unexplained_fraction(statistics, parameters) < parameters.max_unexplained_fraction


def _compute_unexplained_fraction(statistics: ImageStatistics, parameters: FlatArtworkParameters) -> float:
    """Return the fraction of the samples that are neither a palette colour nor on an edge between two.

    Samples of the most frequent colour are not counted, or a small photograph on a plain background would
    be classified as artwork.
    """
    samples, palette = statistics.samples, statistics.palette
    stride = len(samples.values) // parameters.sample_count + 1
    values, local_ranges = samples.values[::stride], samples.local_ranges[::stride]
    contrast = compute_colour_distances(palette, palette).max()
    noise_std = min(samples.noise_std, contrast / parameters.min_contrast_to_noise)
    tolerance = parameters.colour_tolerance + 1.1 * noise_std
    if len(palette) == 2 and contrast > parameters.min_ink_contrast:
        tolerance = max(tolerance, parameters.ink_tolerance * contrast)

    distances = compute_colour_distances(values, palette)
    min_distances = distances.min(1)
    is_impure = min_distances > tolerance
    # On a step edge, the local range is at least the distance to the nearer colour, divided by the blur.
    min_ranges = (1.2 * min_distances[is_impure] + 3 * noise_std) / max(1, 1.2 * statistics.blur_sigma)
    is_on_edge = local_ranges[is_impure] > min_ranges
    max_residual = DEFAULT_PALETTE_PARAMETERS.max_mixture_residual + noise_std
    is_mixture = compute_mixture_residuals(values[is_impure], palette) < max_residual
    foreground_count = (distances[:, 0] > tolerance).sum()
    return float((~(is_on_edge & is_mixture)).sum() / max(foreground_count, 1))


def is_line_art(image: np.ndarray, parameters: LineArtParameters = _LINE_ART_PARAMETERS) -> bool:
    """Return whether an image is flat next to its edges, and most edges are the sides of lines.

    The lines may be dark or light: an image and its inverse give the same result.

    Args:
        image: Grey (H, W) or RGB (H, W, 3), as uint8 or as float32 in [0, 1].
        parameters: Thresholds.
    """
    grey = convert_image(resize(image, fit_shape(image.shape, parameters.max_side)), "grey8")
    is_edge = compute_local_range(grey) > parameters.min_edge_range
    if not is_edge.any():
        return False

    # Only a band along the edges is tested: a product photograph on white is flat elsewhere too.
    inner, outer = (
        cv2.dilate(is_edge.view(np.uint8), None, iterations=distance)
        for distance in parameters.band_distances
    )
    is_in_band = outer > inner
    is_flat = _find_flat_pixels(cv2.GaussianBlur(grey, (0, 0), 0.8), parameters.max_flat_range)
    band_area = max(int(np.count_nonzero(is_in_band)), parameters.min_band_area)
    if np.count_nonzero(is_flat[is_in_band]) < parameters.min_flat_fraction * band_area:
        return False

    return any(
        _find_dark_line_neighbourhoods(intensity, parameters)[is_edge].mean() > parameters.min_line_fraction
        for intensity in (grey, 255 - grey)
    )


def _find_dark_line_neighbourhoods(grey: np.ndarray, parameters: LineArtParameters) -> np.ndarray:
    """Return a uint8 mask of the pixels within 2 pixels of a thin dark line."""
    fills = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((parameters.max_line_width,) * 2, np.uint8))
    is_line = fills - grey > np.maximum(parameters.min_line_darkness * fills, parameters.min_line_contrast)
    return cv2.dilate(is_line.view(np.uint8), None, iterations=2)


def _has_colour_fills(image: np.ndarray, parameters: ColourFillParameters = _COLOUR_FILL_PARAMETERS) -> bool:
    """Return whether an image has flat areas that differ in hue. Shading on one paper does not count.

    Args:
        image: Grey (H, W) or RGB (H, W, 3), as float32 in [0, 1].
        parameters: Thresholds.
    """
    if image.ndim == 2:
        return False
    samples = np.ascontiguousarray(image[:: parameters.stride, :: parameters.stride])
    is_flat = _find_flat_pixels(samples, parameters.max_flat_range)
    if is_flat.mean() < parameters.min_flat_fraction:
        return False
    brightness = np.maximum(compute_channel_maximum(samples)[is_flat], parameters.min_brightness)
    hues = samples[is_flat] / brightness[:, None]
    hues -= hues.mean(1, keepdims=True)
    is_other_hue = np.abs(hues - np.median(hues, 0)).max(1) > parameters.min_hue_difference
    return bool(is_other_hue.mean() > parameters.min_fill_fraction)


def _find_flat_pixels(image: np.ndarray, max_range: float) -> np.ndarray:
    """Return a mask of the pixels whose 3 x 3 neighbourhood spans less than `max_range` in every channel."""
    return compute_channel_maximum(compute_local_range(image)) < max_range
