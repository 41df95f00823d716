"""The sketch pipeline: preprocessing, cached features, and the drawing for a set of options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.errors import Diagnostic, format_parameter
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray
from edgehub.geometry.rasterising import draw_antialiased_lines
from edgehub.geometry.transform import Transform
from edgehub.imaging.classification import ImageClassifier
from edgehub.imaging.conversion import fit_shape, resize, scale_shape_to_side, to_float, to_uint8
from edgehub.io.images import LoadedImage
from edgehub.options.common import FileOptions
from edgehub.options.sketch import MediumOptions, SketchOptions
from edgehub.segmentation.masking import apply_mask
from edgehub.sketching.artwork import compute_line_art_strengths, select_line_art, trace_line_art
from edgehub.sketching.colouring import PAGE, ColouringFeatures, compute_subject_window
from edgehub.sketching.hatching import Shading
from edgehub.sketching.rendering import PEN_WIDTH, apply_style, assign_pen_layers, compute_working_scale
from edgehub.sketching.silhouette import SILHOUETTE, Silhouette, convert_mask_to_polygons
from edgehub.sketching.sketch import Sketch
from edgehub.sketching.strokes import RankedStrokes, sample_mask

LINE_ART_CODE = "read_as_line_art"
"""The code of the diagnostic for `source="auto"` resolving to "artwork"."""

_COARSE_SCALE = 1 / 3  # blurred contours are detected on a copy that is downscaled by this factor
_DEFAULT_SHADE = 0.5  # for a photo in the style "pen"; otherwise 0


@dataclass(frozen=True)
class ExposureParameters:
    """Parameters of the exposure correction that precedes edge detection."""

    white_percentile: float = 99.5
    max_gain: float = 4
    target_median: float = 0.42  # intensity in [0, 1]; gamma correction raises a darker median towards it
    min_gamma: float = 0.55


EXPOSURE = ExposureParameters()


def preprocess_image(image: np.ndarray, side: int) -> np.ndarray:
    """Return `image` as uint8, resized to a longer side of `side` pixels, with its exposure corrected."""
    shape = scale_shape_to_side(image.shape, side)
    if side > max(image.shape[:2]):  # Detectors respond to the gradient discontinuities of linear upscaling.
        image = cv2.resize(to_uint8(image), shape[::-1], interpolation=cv2.INTER_CUBIC)
    image = to_uint8(resize(image, shape))
    brightness = np.atleast_3d(image[::4, ::4]).max(2)
    median, white_point = np.percentile(brightness, (50, EXPOSURE.white_percentile))
    white_point = max(white_point, 255 / EXPOSURE.max_gain)
    gamma = np.log(EXPOSURE.target_median) / np.log(np.clip(median / white_point, 0.01, 0.99))
    levels = (np.arange(256, dtype=np.float32) / np.float32(white_point)).clip(0, 1)
    return cv2.LUT(image, to_uint8(levels ** np.clip(gamma, EXPOSURE.min_gamma, 1)))


class SketchFeatures:
    """The strokes and shading maps of an image, computed lazily and reused for any detail and shade.

    Args:
        image: The image, at any size.
        side: The longer side of the working size, in pixels.
        edge_maps: Edge strengths at any sizes, the finest first. Empty for line art.
        is_opaque: A boolean mask, at any size, of the pixels that may be shaded. By default, all.
    """

    def __init__(
        self,
        image: np.ndarray,
        side: int,
        edge_maps: Sequence[np.ndarray],
        is_opaque: np.ndarray | None = None,
    ) -> None:
        self.image = image
        self.shape = scale_shape_to_side(image.shape, side)
        self.edge_maps = [_downscale_edge_map(strengths, side) for strengths in edge_maps]
        self.is_artwork = not edge_maps
        self.is_opaque = _resize_mask(is_opaque, self.shape)

    def create_strokes(
        self, options: SketchOptions, pen_scale: float, mask: np.ndarray | None, subject: PolygonArray | None
    ) -> PolylineArray:
        """Return the strokes and the shading inside `mask` and `subject`, in pixels at the working size."""
        mask = _resize_mask(mask, self.shape)
        if self.is_artwork:
            strokes = select_line_art(self._line_art[0], options.detail)
            strokes = strokes.select_points(sample_mask(strokes, mask))
        else:
            strokes = self._ranked_strokes.select_strokes(options.detail, pen_scale, mask)
        if subject is not None:
            rings = subject.rings.rescale(self.image.shape, self.shape)
            silhouette = Silhouette.from_rings(
                rings, self.shape, SILHOUETTE.width * pen_scale, SILHOUETTE.sigma
            )
            if self.is_artwork:  # Its solids are filled by rings, which must reach the outline.
                strokes = strokes.select_points(silhouette.sample_depths(strokes) > 0)
            else:
                strokes = silhouette.clip_strokes(strokes)
            strokes = PolylineArray.concatenate([silhouette.outline, strokes])
            mask = _intersect_masks(mask, silhouette.depths > SILHOUETTE.width * pen_scale / 2)
        strokes = apply_style(strokes, options.style, max(self.shape))

        shade = options.shade
        if shade is None:
            shade = _DEFAULT_SHADE if options.style == "pen" and not self.is_artwork else 0
        if not shade:
            return strokes
        mask = _intersect_masks(mask, self.is_opaque)
        return PolylineArray.concatenate([strokes, self._shading.create_strokes(shade, pen_scale, mask)])

    @cached_property
    def _working_image(self) -> np.ndarray:
        return to_uint8(resize(self.image, self.shape))

    @cached_property
    def _line_art(self) -> tuple[PolylineArray, bool]:
        return trace_line_art(self.image, self.shape)

    @cached_property
    def _ranked_strokes(self) -> RankedStrokes:
        return RankedStrokes.from_edge_maps(self.edge_maps, self._working_image)

    @cached_property
    def _shading(self) -> Shading:
        if not self.is_artwork:
            return Shading.from_edge_map(resize(self.edge_maps[0], self.shape), self._working_image)
        lines, is_light_on_dark = self._line_art
        image = 255 - self._working_image if is_light_on_dark else self._working_image
        return Shading.from_edge_map(2 * draw_antialiased_lines(lines, self.shape, 3), image)


def _resize_mask(mask: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    return None if mask is None else resize(mask.view(np.uint8), shape, nearest=True).view(bool)


def _intersect_masks(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return the intersection of two boolean masks, where None selects every pixel."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _downscale_edge_map(strengths: np.ndarray, max_side: int) -> np.ndarray:
    """Limit the longer side to `max_side`. The edges are dilated first, as averaging would weaken them."""
    factor = max(strengths.shape) / max_side
    if factor <= 1:
        return strengths
    dilated = cv2.dilate(strengths, np.ones((2 * round(factor / 2 - 0.25) + 1,) * 2, np.uint8))
    return to_float(resize(dilated, fit_shape(strengths.shape, max_side)))


class SketchResult(NamedTuple):
    """A sketch, a hint if it is empty, and messages about the options that were inferred."""

    sketch: Sketch
    hint: Diagnostic | None
    diagnostics: tuple[Diagnostic, ...]


Window = tuple[slice, slice]
"""The rows and the columns of a part of an image."""


class Sketcher:
    """Creates sketches of one image, and caches the features for the latest working size and source.

    Args:
        loaded_image: The image.
        compute_edge_maps: Returns the edge strengths of a window, given a longer side for each map, the
            finest first. A precomputed map is returned alone, at its own size.
    """

    def __init__(
        self, loaded_image: LoadedImage, compute_edge_maps: Callable[[Window, list[int]], list[np.ndarray]]
    ) -> None:
        self.loaded_image = loaded_image
        self._compute_edge_maps = compute_edge_maps
        self._cache: tuple[tuple[int, str], SketchFeatures] | None = None
        self._colouring_cache: tuple[tuple[bytes, str], ColouringFeatures] | None = None

    @cached_property
    def source(self) -> str:
        """The value that `source="auto"` resolves to: "artwork" or "photo"."""
        return "artwork" if ImageClassifier(self.loaded_image).is_line_drawing else "photo"

    def resolve_source(self, options: SketchOptions) -> str:
        """Return `options.source`, or the inferred source if that is "auto"."""
        return self.source if options.source == "auto" else options.source

    def create_sketch(
        self,
        options: SketchOptions,
        medium: MediumOptions,
        file_options: FileOptions,
        mask: np.ndarray | None,
        subject: PolygonArray | None = None,
    ) -> SketchResult:
        """Draw the image.

        Args:
            options: The drawing's style.
            medium: Its output medium.
            file_options: Its page and pen.
            mask: A boolean mask at which strokes are cut, or None to draw everywhere.
            subject: The objects to draw with an outline, without their background. A colouring page without
                any outlines `mask`, or else the whole image.
        """
        shape, nodata_mask = self.loaded_image.image.shape[:2], self.loaded_image.nodata_mask
        mask = _intersect_masks(mask, None if nodata_mask is None else ~nodata_mask)
        if subject is not None and len(subject.colours) and mask is not None:
            subject = apply_mask(subject, mask)
        source = self.resolve_source(options)
        side, pen_scale = compute_working_scale(shape, file_options, medium.size)
        pen_width = PEN_WIDTH * pen_scale * max(shape) / side
        if options.style == "colouring":
            paths = self._create_colouring_page(options.detail, source, mask, subject)
        else:
            features = self._get_features(side, source)
            paths = features.create_strokes(options, pen_scale, mask, subject).rescale(features.shape, shape)
        paths = assign_pen_layers(paths, pen_width, medium.pens or 1)

        sketch = Sketch.from_paths(paths, shape, self.loaded_image.calibration, "")
        sketch.set_render_settings(options.style, pen_width, medium, replace(file_options, depth=8))
        hint = None
        if not sketch:
            detail = format_parameter("detail", options.detail)
            hint = Diagnostic(
                "empty_sketch", f"nothing is drawn at {detail}; try a higher value, or another detector"
            )
        return SketchResult(sketch, hint, describe_inferred_source(options, source))

    def _get_features(self, side: int, source: str) -> SketchFeatures:
        key = side, source
        if self._cache is None or self._cache[0] != key:
            alpha = self.loaded_image.alpha
            sides = [side, round(_COARSE_SCALE * side)]
            edge_maps = self._compute_edge_maps(np.s_[:, :], sides) if source == "photo" else []
            is_opaque = None if alpha is None else alpha > 0
            self._cache = key, SketchFeatures(self.loaded_image.image, side, edge_maps, is_opaque)
        return self._cache[1]

    def _create_colouring_page(
        self, detail: float, source: str, mask: np.ndarray | None, subject: PolygonArray | None
    ) -> PolylineArray:
        """Return the lines in image pixels. They are computed at the subject's scale, not the image's."""
        image = self.loaded_image.image
        if subject is None:
            subject = convert_mask_to_polygons(np.ones(image.shape[:2], bool) if mask is None else mask)
        if not len(subject.colours):
            return EMPTY_POLYLINES
        window = compute_subject_window(subject.rings, image.shape)
        image, origin = image[window], (window[1].start, window[0].start)
        shape = scale_shape_to_side(image.shape, PAGE.side)

        key = subject.rings.points.tobytes(), source
        if self._colouring_cache is None or self._colouring_cache[0] != key:
            working_image = preprocess_image(image, PAGE.side)
            if source == "artwork":
                strengths = compute_line_art_strengths(working_image)
            else:
                strengths = _downscale_edge_map(self._compute_edge_maps(window, [PAGE.side])[0], PAGE.side)
            rings = subject.rings.apply_transform(Transform.from_scale(1, 1, (-origin[0], -origin[1])))
            rings = rings.rescale(image.shape, shape)
            self._colouring_cache = key, ColouringFeatures.from_edge_map(strengths, working_image, rings)
        mask = None if mask is None else _resize_mask(mask[window], shape)
        paths = self._colouring_cache[1].create_strokes(detail, mask).rescale(shape, image.shape)
        return paths.apply_transform(Transform.from_scale(1, 1, origin))


def describe_inferred_source(options: SketchOptions, source: str) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if `source="auto"` resolved to "artwork"."""
    if options.source != "auto" or source != "artwork":
        return ()
    alternative = format_parameter("source", "photo")
    message = f"has drawn lines, so each becomes one stroke; {alternative} draws its edges instead"
    return (Diagnostic(LINE_ART_CODE, message),)
