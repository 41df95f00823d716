"""Line drawings: `SketchTask` and `edgehub.sketch`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any, Self

import numpy as np

from edgehub.api.cache import LruCache, TaskCache
from edgehub.api.output_types import OutputType, convert_outputs, require_output_type
from edgehub.api.selection import Selection
from edgehub.api.task import DetectorSource, Task, TaskResult, split_options
from edgehub.detection.inputs import get_source_id, is_batch, is_list, load_inputs
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike
from edgehub.detection.maps import MapData, render_map
from edgehub.errors import Diagnostic, UsageError, format_parameter
from edgehub.imaging.conversion import fit_shape, resize, to_float
from edgehub.io.images import LoadedImage
from edgehub.options.common import DetectorOptions, FileOptions, ReadOptions, RoiOptions
from edgehub.options.prompts import Prompts
from edgehub.options.records import accepts_options
from edgehub.options.selection import SelectionOptions
from edgehub.options.sketch import MediumOptions, SketchOptions, validate_sketch_format
from edgehub.plugins.specs import FormatSpec
from edgehub.segmentation.silhouette import has_silhouette
from edgehub.sketching.pipeline import Sketcher, Window, describe_inferred_source, preprocess_image
from edgehub.sketching.sketch import Sketch

DETECTORS_BY_STYLE = {"colouring": "fdc-open"}
"""The defaults that replace `DEFAULT_DETECTOR`. A colouring page needs weights that allow commercial use."""

_MIN_THRESHOLD = 1e-3
_RECORDS = (
    SketchOptions,
    MediumOptions,
    FileOptions,
    SelectionOptions,
    RoiOptions,
    ReadOptions,
    DetectorOptions,
)


@dataclass(frozen=True, kw_only=True)
class SketchTask(Task[Sketch]):
    """Draws an image with weighted strokes and hatching."""

    name = "sketch"
    format_independent_options = ("page", "margin", "pen")

    sketch_options: SketchOptions
    medium_options: MediumOptions

    def __post_init__(self) -> None:
        if self._has_image:
            return
        options = self.sketch_options
        if options.shade or options.source == "artwork":
            name = "shade" if options.shade else "source"
            raise UsageError(
                f"{format_parameter(name, getattr(options, name))} needs the image: pass picture to EdgeMap"
            )
        object.__setattr__(self, "sketch_options", replace(options, shade=0, source="photo"))

    @classmethod
    def from_options(
        cls,
        detector: DetectorLike | MapData | None,
        options: Mapping[str, Any],
        detector_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Build the task as `Task.from_options` does. If `detector` is None, the style selects it."""
        if detector is None:
            detector = get_default_detector(options)
        return super().from_options(detector, options, detector_options)

    def refines_edges(self, format_spec: FormatSpec | None) -> bool:
        return False

    def resolve_defaults(self, samples: Iterable[LoadedImage]) -> tuple[Self, tuple[Diagnostic, ...]]:
        """Choose the source by majority vote."""
        if self.sketch_options.source != "auto":
            return self, ()
        source: Any = mode(self._create_sketcher(self.roi.crop_image(sample)).source for sample in samples)
        resolved = replace(self, sketch_options=replace(self.sketch_options, source=source))
        return resolved, describe_inferred_source(self.sketch_options, source)

    def export(self, images: Sequence[LoadedImage], format_spec: FormatSpec) -> list[TaskResult[Any]]:
        results: list[TaskResult[Any]] = []
        for result in map(self.run, images):
            output, messages = result.value.prepare_output(
                format_spec, self.medium_options, self.file_options
            )
            statistics = (Diagnostic("plot_statistics", message) for message in messages)
            results.append(TaskResult(output, (*result.diagnostics, *statistics), result.hint))
        return results

    def _validate_format(self, format_spec: FormatSpec) -> None:
        validate_sketch_format(format_spec, self.medium_options, self.file_options)

    def _process_roi(
        self, image: LoadedImage, mask: np.ndarray | None, cache: TaskCache
    ) -> TaskResult[Sketch]:
        with cache.sketchers.lock_value(self.edge_map_key, lambda: self._create_sketcher(image)) as sketcher:
            selection = self._select_subject(sketcher, cache)
            subject, selection_hint = (selection.polygons, selection.hint) if selection else (None, None)
            if selection_hint and not self.selector:  # Without an implied subject, the whole image is drawn.
                subject = None
            drawing, hint, diagnostics = sketcher.create_sketch(
                self.sketch_options, self.medium_options, self.file_options, mask, subject
            )
        drawing.inputs = self.roi.mask_files
        return TaskResult(drawing, diagnostics, selection_hint or hint)

    def _select_subject(self, sketcher: Sketcher, cache: TaskCache) -> Selection | None:
        """Return the selected objects. A photo's transparency implies a subject, as does a colouring page."""
        image, options, task = sketcher.loaded_image, self.sketch_options, self
        if not self.selector and self._has_image:
            is_cutout = has_silhouette(image) and sketcher.resolve_source(options) == "photo"
            if is_cutout or (options.style == "colouring" and self.roi.mask is None):
                task = replace(self, selector=replace(self.selector, prompts=Prompts(subject=True)))
        return task.select_objects(image, cache)

    def _create_sketcher(self, cropped_image: LoadedImage) -> Sketcher:
        def compute_strengths(window: Window, sides: list[int]) -> list[np.ndarray]:
            """Return the edge maps divided by their threshold."""
            if not isinstance(self.edge_source, DetectorSource):
                edge_map = self._get_edge_map(cropped_image, LruCache(1))
                values = edge_map.values if window == np.s_[:, :] else render_map(edge_map)[window]
                return [_normalise_strengths(values, edge_map.threshold)]
            fine = preprocess_image(cropped_image.image[window], sides[0])
            images = [LoadedImage(resize(fine, fit_shape(fine.shape, side))) for side in sides]
            edge_maps = self.edge_source.compute_maps(images)
            return [_normalise_strengths(edge_map.values, edge_map.threshold) for edge_map in edge_maps]

        return Sketcher(cropped_image, compute_strengths)


def get_default_detector(options: Mapping[str, Any]) -> str:
    """Return the detector that a command with `options` uses if none is specified."""
    return DETECTORS_BY_STYLE.get(str(options.get("style")), DEFAULT_DETECTOR)


def _normalise_strengths(values: np.ndarray, threshold: float) -> np.ndarray:
    return to_float(values) / np.float32(max(threshold, _MIN_THRESHOLD))


@accepts_options(*_RECORDS, allow_extra=True)
def sketch(
    picture: Any,
    detector: DetectorLike | None = None,
    *,
    output_type: OutputType | None = None,
    frame: int | None = None,
    **options: Any,
) -> Any:
    """Draw an image with weighted strokes and hatching. `page` and `pen`, or `size`, set the scale.

    Args:
        picture: A path, a file's bytes, a PIL image, an RGB array or a tensor; or a list or a batch of them.
        detector: Anything that `edgehub.load` accepts. Default: "fdc", or open weights for a colouring page.
        output_type: "numpy", "pil" or "torch" returns the rendered drawing, in the form of `edgehub.detect`.
        frame: The index of a TIFF's page, counted from 0.
        **options: The detector's options, and the following.

    Returns:
        A `Sketch`, or a list of them; with `output_type`, the pixels.

    Raises:
        UsageError: An option is invalid, or has no effect.
        InputError: The image cannot be read, or does not match `crop` or `mask`.
        DetectorError: The detector failed or returned an invalid map.

    Examples:
        >>> edgehub.sketch("photo.jpg", "fdc-tiny", page="a5", pen="0.5mm").save("plot.svg")
        >>> edgehub.sketch("photo.jpg", "fdc-tiny", style="lineart", size="768x512", output_type="pil").size
        (768, 512)
    """
    require_output_type(output_type)
    task = SketchTask.from_options(detector, *split_options(options, _RECORDS))
    task.validate()
    images = load_inputs(picture, task.read_options, frame, refines_edges=False)
    is_single = not (is_list(picture) or is_batch(picture))
    sketches = []
    for source, image in zip([picture] if is_single else picture, images, strict=True):
        result = task.run(image)
        result.log_diagnostics(source)
        result.value.source = get_source_id(source, image)
        sketches.append(result.value)
    if output_type:
        return convert_outputs([drawing.draw() for drawing in sketches], picture, output_type)
    return sketches[0] if is_single else sketches
