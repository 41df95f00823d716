"""Edge detection: `DetectTask` and `edgehub.detect`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from edgehub.api.cache import TaskCache
from edgehub.api.output_types import OutputType, check_gradients, convert_outputs, require_output_type
from edgehub.api.selection import Selection
from edgehub.api.task import DetectorSource, Task, TaskResult, split_options
from edgehub.detection.detector import is_downscaled
from edgehub.detection.inputs import load_inputs
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike
from edgehub.detection.maps import MapData, clear_pixels, copy_map, render_map, resolve_threshold, trace_lines
from edgehub.errors import Diagnostic, UnusedOptionError, UsageError, format_parameter
from edgehub.imaging.conversion import convert_image, resize, to_float, to_uint8
from edgehub.imaging.intensity import format_range_settings, parse_range
from edgehub.imaging.softening import soften_edges
from edgehub.io.images import LoadedImage, log_diagnostics
from edgehub.options.common import DetectorOptions, ReadOptions
from edgehub.options.detect import RasterOptions, TraceOptions
from edgehub.options.records import accepts_options
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.drawing import Raster

if TYPE_CHECKING:
    from edgehub.vector.lines import Lines

_OVERLAY_COLOUR = (0, 255, 255)  # cyan is rare in photos
_MIN_VISIBLE_STRENGTH = 1e-6
_SELECTION_MARGIN = 4  # pixels of the edge map; the edges of an object's outline straddle its boundary
_RECORDS = (TraceOptions, RasterOptions, SelectionOptions, ReadOptions, DetectorOptions)


@dataclass(frozen=True, kw_only=True)
class DetectTask(Task[Any]):
    """Computes an edge map, and returns it as a `Raster` or as unordered `Lines`."""

    name = "detect"

    trace_options: TraceOptions
    raster_options: RasterOptions
    returns_lines: bool = False
    steady: bool = False
    """The images are temporally denoised video frames. PNG metadata records it."""

    def __post_init__(self) -> None:
        if self.raster_options.regions and self.trace_options.min_length is not None:
            raise UnusedOptionError("min_length", "for regions; outline filters shapes by area")

    @property
    def output_tag(self) -> str:
        return self._detector_source.get_detector().name

    @property
    def batch_size(self) -> int:
        return self._detector_source.get_detector().batch_size

    @property
    def is_traced(self) -> bool:
        """Whether the raster shows traced lines or regions rather than the map itself."""
        options = self.raster_options
        has_min_length = self.trace_options.min_length is not None
        return options.thin or options.regions or options.width is not None or has_min_length

    @cached_property
    def map_settings(self) -> tuple[str, ...]:
        """The options that changed the detector's input, as PNG metadata stores them."""
        if isinstance(self.edge_source, MapData):
            return ()
        return (
            *DetectorOptions(max_side=self.edge_source.options.max_side).format_overrides(),
            *format_range_settings(parse_range(self.read_options.range), self.read_options.band),
            *ReadOptions(gamma=self.read_options.gamma).format_overrides(),
            *(["steady"] if self.steady else []),
        )

    def refines_edges(self, format_spec: FormatSpec | None) -> bool:
        return self.is_traced or (format_spec.holds == "lines" if format_spec else self.returns_lines)

    def compute_edge_map(self, image: LoadedImage, cache: TaskCache | None = None) -> MapData:
        """Return the graded map of the cropped image, with `map_settings` in its metadata."""
        edge_map = self._get_edge_map(self.roi.crop_image(image), (cache or TaskCache()).edge_maps)
        return copy_map(edge_map, metadata=edge_map.metadata.with_settings(*self.map_settings))

    def run_batch(self, images: Sequence[LoadedImage]) -> list[TaskResult[Any]]:
        """Like `run` for each image, but with batched inference and no cache."""
        rois = [self.select_roi(image) for image in images]
        cropped_images = [image for image, _ in rois]
        edge_maps = self._detector_source.compute_maps(cropped_images, self._needs_strength(cropped_images))
        return [
            self._convert_map(edge_map, mask, self.select_objects(image))
            for edge_map, (image, mask) in zip(edge_maps, rois, strict=True)
        ]

    def export(self, images: Sequence[LoadedImage], format_spec: FormatSpec) -> list[TaskResult[Any]]:
        if format_spec.holds == "pixels":
            return self.run_batch(images)
        results = replace(self, returns_lines=True).run_batch(images)
        return [
            TaskResult(result.value.ordered(), self._suggest_outline(image, format_spec), result.hint)
            for result, image in zip(results, images, strict=True)
        ]

    @property
    def _detector_source(self) -> DetectorSource:
        assert isinstance(self.edge_source, DetectorSource)
        return self.edge_source

    def _validate_format(self, format_spec: FormatSpec) -> None:
        self.raster_options.validate_format(format_spec)

    def _needs_strength(self, images: Sequence[LoadedImage]) -> bool:
        """Return False if a binary detector's own output, which can be faster, is the requested result."""
        if self.returns_lines or self.is_traced or self.raster_options.size:
            return True
        if self.trace_options.threshold not in (None, "auto"):
            return True
        source = self._detector_source
        return any(is_downscaled(source.get_detector(), image, source.options.max_side) for image in images)

    def _process_roi(self, image: LoadedImage, mask: np.ndarray | None, cache: TaskCache) -> TaskResult[Any]:
        return self._convert_map(
            self._get_edge_map(image, cache.edge_maps), mask, self.select_objects(image, cache)
        )

    def _convert_map(
        self, edge_map: MapData, mask: np.ndarray | None, selection: Selection | None
    ) -> TaskResult[Any]:
        if selection:
            map_scale = max(selection.shape) / max(edge_map.values.shape)
            mask = selection.restrict_mask(mask, _SELECTION_MARGIN * map_scale)
        if mask is not None:
            edge_map = copy_map(edge_map, values=clear_pixels(edge_map.values, ~mask))
        result = self._trace_map(edge_map) if self.returns_lines else self._render_raster(edge_map)
        return replace(result, hint=selection.hint) if selection and selection.hint else result

    def _trace_map(self, edge_map: MapData) -> TaskResult["Lines"]:
        lines = trace_lines(edge_map, self.trace_options)
        return TaskResult(lines, hint=None if lines else _make_no_edges_hint())

    def _render_raster(self, edge_map: MapData) -> TaskResult[Raster]:
        options = self.raster_options
        pixels, hint = self._render_pixels(edge_map)
        if options.soft:
            pixels = soften_edges(to_float(pixels), edge_map.threshold)
        if options.invert:
            pixels = (255 if pixels.dtype == np.uint8 else 1) - pixels
        elif options.overlay:
            pixels = _overlay_edges(edge_map.loaded_image.image, pixels)

        is_thin = options.width is None and not options.soft and (edge_map.thin or self.is_traced)
        metadata = replace(edge_map.metadata, thin=is_thin).with_settings(
            *options.format_overrides(),
            *self.trace_options.format_overrides(),
            *self.map_settings,
            *self.selector.format_settings(),
        )
        calibration = edge_map.loaded_image.calibration
        if calibration:
            height, width = edge_map.shape
            calibration = calibration.scale_pixels(width / pixels.shape[1], height / pixels.shape[0])
        return TaskResult(Raster(pixels, calibration, metadata), hint=hint)

    def _render_pixels(self, edge_map: MapData) -> tuple[np.ndarray, Diagnostic | None]:
        options = self.raster_options
        threshold = resolve_threshold(edge_map, self.trace_options.threshold)
        is_binary = edge_map.is_binary or self.trace_options.threshold is not None
        if options.regions:
            labels = _compute_region_labels(copy_map(edge_map, threshold=threshold))
            message = "no regions were found; try another detector, or outline with a higher detail"
            return labels, None if labels.any() else Diagnostic("no_regions", message)
        if self.is_traced:
            traced = self._trace_map(edge_map)
            graded = options.thin and not is_binary
            return traced.value.draw(options.width, options.size, graded=graded), traced.hint
        pixels = render_map(edge_map, options.size, threshold if is_binary else None)
        max_strength = to_float(edge_map.values.max(keepdims=True)).item()
        return pixels, _make_no_edges_hint() if max_strength < max(threshold, _MIN_VISIBLE_STRENGTH) else None

    def _suggest_outline(self, image: LoadedImage, format_spec: FormatSpec) -> tuple[Diagnostic, ...]:
        from edgehub.imaging.classification import ImageClassifier

        finds_steps = self._detector_source.get_detector().finds == "steps"
        if finds_steps and format_spec.place != "world" and ImageClassifier(image).is_artwork:
            message = (
                "is flat artwork, for which `edgehub outline` produces closed shapes, filled or for cutting"
            )
            return (Diagnostic("flat_artwork", message),)
        return ()


def _make_no_edges_hint() -> Diagnostic:
    return Diagnostic(
        "no_edges",
        f"no edge reaches the threshold, so the result is blank or faint; try a lower "
        f"{format_parameter('threshold')} or another detector, or set {format_parameter('range')} "
        "to normalise a low-contrast image",
    )


def _overlay_edges(image: np.ndarray, edges: np.ndarray) -> np.ndarray:
    background = convert_image(resize(image, edges.shape), "rgb8")
    opacity = to_float(to_uint8(edges))
    return cv2.blendLinear(np.full_like(background, _OVERLAY_COLOUR), background, opacity, 1 - opacity)


def _compute_region_labels(edge_map: MapData) -> np.ndarray:
    from edgehub.api.outline import OutlineTask

    return OutlineTask.from_options(edge_map, {"source": "photo"}).run(edge_map.loaded_image).value.labels()


@accepts_options(*_RECORDS, allow_extra=True)
def detect(
    picture: Any,
    detector: DetectorLike = DEFAULT_DETECTOR,
    *,
    output_type: OutputType = "numpy",
    frame: int | None = None,
    **options: Any,
) -> Any:
    """Compute the edge map of an image.

    Args:
        picture: A path, a file's bytes, a PIL image, an RGB array or a tensor; or a list of these; or a
            batch, shaped (B, H, W, C) or (B, C, H, W).
        detector: Anything that `edgehub.load` accepts.
        output_type: "numpy"; "pil" for an RGB image, as diffusers expects; or "torch" for a tensor.
        frame: The index of a TIFF's page, counted from 0.
        **options: The detector's options, and the following.

    Returns:
        The map as float32 (H, W) in [0, 1]; (H, W, 3) with `overlay`; or int32 labels with `regions`.
        A list returns a list. A batch returns (B, H, W), or a list of PIL images.

    Raises:
        UsageError: An option is invalid or has no effect, or `output_type` is "torch" and the input
            requires gradients, which only `edgehub.nn` computes.
        InputError: The image cannot be read.
        DetectorError: The detector failed or returned an invalid map.

    Examples:
        >>> edgehub.detect("photo.jpg", "canny", sigma=2).dtype
        dtype('float32')
        >>> edgehub.detect(["photo.jpg"], "fdc-tiny", width=2, size=512, output_type="pil")[0].mode
        'RGB'
    """
    require_output_type(output_type)
    check_gradients(picture, output_type)
    task = DetectTask.from_options(detector, *split_options(options, _RECORDS))
    task.validate()
    if task.read_options.pixel_size:
        raise UnusedOptionError("pixel_size", "for an array, which stores no calibration")
    if task.raster_options.regions and output_type == "pil":
        raise UsageError("output_type='pil' cannot store the label image of regions=True")
    results = task.run_batch(load_inputs(picture, task.read_options, frame, task.refines_edges(None)))
    log_diagnostics(picture, *{result.hint.message for result in results if result.hint})
    return convert_outputs([result.value.pixels for result in results], picture, output_type)
