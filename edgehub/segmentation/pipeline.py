"""The `outline` pipeline: from an image to closed shapes, by the method that suits its kind."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from edgehub.errors import Diagnostic, InputError, format_parameter
from edgehub.geometry.polygons import PolygonArray
from edgehub.imaging.classification import ImageClassifier, ImageKind, compute_image_statistics
from edgehub.io.images import LoadedImage
from edgehub.options.lengths import parse_page_size
from edgehub.options.outline import OutlineOptions
from edgehub.segmentation.artwork.pipeline import segment_artwork
from edgehub.segmentation.hierarchy import RegionHierarchy
from edgehub.segmentation.label_reading import read_labels
from edgehub.segmentation.label_tracing import trace_labels, trace_mask
from edgehub.segmentation.masking import apply_mask
from edgehub.segmentation.objects import ObjectSegmentation
from edgehub.segmentation.polygonisation import convert_labels_to_polygons
from edgehub.segmentation.segmenter import DEFAULT_PROMPT_SEGMENTER, Segmenter, load_cached_segmenter
from edgehub.segmentation.sheet.rectification import SheetGeometry
from edgehub.segmentation.silhouette import has_silhouette, trace_silhouette
from edgehub.vector.measurements import compute_areas, touches_image_border
from edgehub.vector.shapes import Shapes

# Of the outlines on a sheet. Less than this without a visible edge is interpolated accurately.
_MAX_UNCERTAIN_LENGTH_MM = 10

# For each source that needs no segmentation: its description, and the option that reads it otherwise.
_PRESEGMENTED_SOURCES = {
    "labels": (
        "a label image, with a shape for each stored value",
        ("source", "artwork"),
        "traces flat colours",
    ),
    "mask": ("a mask, whose nonzero pixels are the objects", ("ground", "white"), "traces the black ones"),
    "silhouette": ("a silhouette on transparency", ("source", "photo"), "divides it into regions"),
}

_load_default_segmenter = partial(load_cached_segmenter, DEFAULT_PROMPT_SEGMENTER)


class DetectedEdges(NamedTuple):
    """A detector's output.

    Attributes:
        values: Float32 (H, W) edge strengths in [0, 1], at any size.
        threshold: The detector's default threshold.
        is_thin: Whether the edges are one pixel wide.
    """

    values: np.ndarray
    threshold: float
    is_thin: bool


class _Segmentation(NamedTuple):
    """Polygons before masking and filtering. For a sheet, `loaded_image` is the rectified image."""

    polygons: PolygonArray
    loaded_image: LoadedImage
    sheet: SheetGeometry | None = None
    background_name: str | None = None
    diagnostic: Diagnostic | None = None


class OutlinePipeline:
    """Extracts shapes from one image, and caches the stages that do not depend on the options.

    Args:
        loaded_image: The image.
        detect: Computes the image's edge map. It is called at most once, and only for a photo.
        band: The one-based band that the image was loaded from, if one was selected.
        get_sheet_segmenter: Loads the segmenter for the objects on a sheet.
    """

    def __init__(
        self,
        loaded_image: LoadedImage,
        detect: Callable[[], DetectedEdges],
        band: int | None = None,
        get_sheet_segmenter: Callable[[], Segmenter] = _load_default_segmenter,
    ) -> None:
        self.loaded_image = loaded_image
        self._band = band
        self._classifier = ImageClassifier(loaded_image)
        self._detect = detect
        self._get_sheet_segmenter = get_sheet_segmenter
        self._cache_entry: tuple[object, _Segmentation] | None = None

    def resolve_source(self, options: OutlineOptions) -> str:
        """Return the source that the options imply, or else the one that suits the image."""
        if options.explicit_source:
            return options.explicit_source
        kind = self._classifier.kind
        if kind is ImageKind.SILHOUETTE and options.detail is not None:
            return "photo"
        return "artwork" if kind is ImageKind.DRAWING else kind.value

    @cached_property
    def objects(self) -> ObjectSegmentation:
        """The objects of the image as a photo, at any detail."""
        edges, image = self._detect(), self.loaded_image.image
        hierarchy = RegionHierarchy.from_edge_map(edges.values, image, edges.is_thin)
        return ObjectSegmentation(hierarchy, edges.values, image, edges.threshold)

    def extract_shapes(
        self, options: OutlineOptions, mask: np.ndarray | None = None
    ) -> tuple[Shapes, Diagnostic | None]:
        """Segment the image, then apply the mask and the filters.

        Args:
            options: The source and its settings, and the filters.
            mask: Boolean (H, W) at the image's size, true where shapes are retained.

        Returns:
            The shapes, and a diagnostic if there are none or their outline is uncertain.

        Raises:
            InputError: `options.sheet` is set, and the image shows no such sheet.
        """
        source, detail = self.resolve_source(options), None
        if source == "photo":
            detail = self.objects.detail if options.detail is None else options.detail
        key = (source, detail, options.colours, options.ground, options.sheet)
        if (entry := self._cache_entry) is None or entry[0] != key:
            entry = self._cache_entry = key, self._segment_image(source, detail, options)
        segmentation = entry[1]

        polygons = segmentation.polygons
        if mask is not None:
            if segmentation.sheet:
                mask = segmentation.sheet.rectify_array(mask.astype(np.float32)) > 0.5
            polygons = apply_mask(polygons, mask)
        polygons = _filter_polygons(polygons, segmentation.loaded_image, options)
        shapes = Shapes(polygons, segmentation.loaded_image, source, detail, segmentation.background_name)
        if segmentation.sheet:
            shapes = replace(shapes, to_photo=np.linalg.inv(segmentation.sheet.homography))
        if len(polygons.colours):
            return shapes, segmentation.diagnostic
        if len(segmentation.polygons.colours):
            return shapes, _describe_removed_shapes(options, mask is not None)
        return shapes, _describe_empty_segmentation(source)

    def _segment_image(self, source: str, detail: float | None, options: OutlineOptions) -> _Segmentation:
        if options.sheet:
            return _segment_rectified_sheet(self.loaded_image, options.sheet, self._get_sheet_segmenter)
        if source == "labels":
            labels = self.loaded_image.labels
            labels = read_labels(self.loaded_image, self._band) if labels is None else labels
            return _Segmentation(
                trace_labels(labels, self.loaded_image), self.loaded_image._replace(labels=labels)
            )
        if source == "mask":
            return _Segmentation(trace_mask(self.loaded_image), self.loaded_image)
        if source == "silhouette":
            if not has_silhouette(self.loaded_image):
                raise InputError(
                    f"has no transparent pixels, which {format_parameter('source', source)} needs"
                )
            return _Segmentation(trace_silhouette(self.loaded_image), self.loaded_image)
        if source == "artwork":
            if options.colours:
                statistics = compute_image_statistics(self.loaded_image, options.colours)
            else:
                statistics = self._classifier.statistics
            polygons, background_name = segment_artwork(self.loaded_image, statistics, options.ground)
            return _Segmentation(polygons, self.loaded_image, background_name=background_name)
        labels = self.objects.compute_labels(detail)
        return _Segmentation(convert_labels_to_polygons(labels, self.loaded_image), self.loaded_image)


def _segment_rectified_sheet(
    loaded_image: LoadedImage, page: str, get_segmenter: Callable[[], Segmenter]
) -> _Segmentation:
    from edgehub.segmentation.sheet.pipeline import segment_sheet

    polygons, top_view, sheet, uncertain_mm = segment_sheet(
        loaded_image, parse_page_size(page), get_segmenter
    )
    if uncertain_mm <= _MAX_UNCERTAIN_LENGTH_MM:
        return _Segmentation(polygons, top_view, sheet)
    message = (
        f"{uncertain_mm:.0f} mm of the outline are indistinguishable from its shadow, and may be off by "
        f"millimetres; use diffuse lighting, and check the result with {format_parameter('overlay', True)}"
    )
    return _Segmentation(polygons, top_view, sheet, diagnostic=Diagnostic("uncertain_outline", message))


def filter_selection(
    polygons: PolygonArray, loaded_image: LoadedImage, options: OutlineOptions, mask: np.ndarray | None
) -> tuple[Shapes, Diagnostic | None]:
    """Apply the mask and the filters to selected objects. There is a diagnostic if none is left."""
    if mask is not None and len(polygons.colours):
        polygons = apply_mask(polygons, mask)
    shapes = Shapes(_filter_polygons(polygons, loaded_image, options), loaded_image, "subject")
    return shapes, None if shapes else _describe_removed_shapes(options, mask is not None)


def _filter_polygons(
    polygons: PolygonArray, loaded_image: LoadedImage, options: OutlineOptions
) -> PolygonArray:
    """Apply `exclude_frame`, and `min_area` and `max_area` in the calibrated unit."""
    if options.exclude_frame:
        polygons = polygons.select(~touches_image_border(polygons, loaded_image.image.shape))
    if options.min_area is None and options.max_area is None:
        return polygons
    areas = compute_areas(polygons, loaded_image.calibration)
    max_area = np.inf if options.max_area is None else options.max_area
    return polygons.select((areas >= (options.min_area or 0)) & (areas <= max_area))


def _describe_empty_segmentation(source: str) -> Diagnostic:
    if source == "sheet":
        hint = "the sheet is empty, or the object is as light as the paper"
    elif source in _PRESEGMENTED_SOURCES:
        hint = "every pixel is background"
    elif source == "artwork":
        hint = f"try setting {format_parameter('colours')}, or {format_parameter('source', 'photo')}"
    else:
        as_artwork = format_parameter("source", "artwork")
        hint = f"try a higher {format_parameter('detail')}, another detector, or {as_artwork}"
    return Diagnostic("no_shapes", f"no shapes were found; {hint}")


def _describe_removed_shapes(options: OutlineOptions, has_mask: bool) -> Diagnostic:
    filters = [format_parameter("mask")] if has_mask else []
    if options.exclude_frame:
        filters.append(format_parameter("exclude_frame", True))
    for name, area in (("min_area", options.min_area), ("max_area", options.max_area)):
        if area is not None:
            filters.append(format_parameter(name, area))
    return Diagnostic("all_shapes_removed", f"no shapes are left after applying {' and '.join(filters)}")


def describe_inferred_options(
    options: OutlineOptions, source: str, detail: float | None, ground: str | None
) -> tuple[Diagnostic, ...]:
    """Report the settings that were inferred rather than requested. Each message follows the input's name.

    Args:
        options: The requested options.
        source: The resolved source, or "sheet".
        detail: The resolved detail of a photo.
        ground: The resolved background colour of artwork, or "none".
    """
    if source == "artwork":
        return _describe_artwork_options(options, ground)
    if source in _PRESEGMENTED_SOURCES and not options.explicit_source:
        description, option, effect = _PRESEGMENTED_SOURCES[source]
        message = f"is read as {description}; {format_parameter(*option)} {effect}"
        return (Diagnostic(f"read_as_{source}", message),)
    if source != "photo" or (options.source and options.detail is not None):
        return ()
    message = "is read as a photo"
    if options.detail is None:
        message += f" with {format_parameter('detail', detail)}"
    if not options.source:
        message += f"; {format_parameter('source', 'artwork')} traces flat colours"
    return (Diagnostic("read_as_photo", message),)


def _describe_artwork_options(options: OutlineOptions, background_name: str | None) -> tuple[Diagnostic, ...]:
    if options.ground:
        if background_name != "none" or options.ground == "none":
            return ()
        requested = format_parameter("ground", options.ground)
        return (
            Diagnostic("background_not_found", f"has no colour near {requested}, so all colours give shapes"),
        )
    message = f"is read as flat artwork with a {background_name} background"
    if options.detail is not None:
        message += f", so {format_parameter('detail', options.detail)} has no effect"
    message += f"; set {format_parameter('ground')} to override"
    if not options.explicit_source:
        message += f", or {format_parameter('source', 'photo')} to use a detector"
    return (Diagnostic("read_as_artwork", message),)
