"""Segmentation into closed shapes: `OutlineTask` and `edgehub.outline`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any, Self

import numpy as np

from edgehub.api.cache import LruCache, TaskCache
from edgehub.api.label_input import LabelInput
from edgehub.api.task import DetectorSource, Task, TaskResult, split_options
from edgehub.detection.inputs import get_source_id, load_input_copy
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike
from edgehub.errors import Diagnostic, UnusedOptionError, UsageError, format_parameter
from edgehub.imaging.conversion import to_float
from edgehub.io.images import LoadedImage
from edgehub.options.common import DetectorOptions, ReadOptions, RoiOptions
from edgehub.options.outline import OutlineOptions, ShapeFileOptions
from edgehub.options.prompts import Prompts
from edgehub.options.records import accepts_options
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec
from edgehub.segmentation.detail import DEFAULT_DETAIL
from edgehub.segmentation.pipeline import (
    DetectedEdges,
    OutlinePipeline,
    describe_inferred_options,
    filter_selection,
)
from edgehub.segmentation.segmenter import DEFAULT_PROMPT_SEGMENTER
from edgehub.vector.shapes import Shapes

_RECORDS = (OutlineOptions, SelectionOptions, RoiOptions, ReadOptions, DetectorOptions)


@dataclass(frozen=True, kw_only=True)
class OutlineTask(Task[Shapes]):
    """Segments an image into closed shapes. Only photos need the detector."""

    name = "outline"
    default_format = "svg"
    has_table = True
    always_needs_detector = False

    outline_options: OutlineOptions
    shape_file_options: ShapeFileOptions
    label_input: LabelInput | None = None

    def __post_init__(self) -> None:
        sheet, pixel_size = self.outline_options.sheet, self.read_options.pixel_size
        if sheet and pixel_size:
            raise UsageError(
                f"{format_parameter('pixel_size', pixel_size)} conflicts with "
                f"{format_parameter('sheet', sheet)}, which sets the scale; omit one of them"
            )
        if self.shape_file_options.cutout and not self.selector and not self.outline_options.selects_regions:
            object.__setattr__(self, "selector", replace(self.selector, prompts=Prompts(subject=True)))
        if self.outline_options.label_image is not None and not self.label_input:
            object.__setattr__(self, "label_input", LabelInput.load(self.outline_options.label_image))
        if not (self._has_image or self.outline_options.explicit_source):
            object.__setattr__(self, "outline_options", replace(self.outline_options, source="photo"))

    @property
    def returns_selection(self) -> bool:
        """Whether the selected objects are the shapes. With a source or a detail, they mask its shapes."""
        return bool(self.selector) and not self.outline_options.selects_regions

    @property
    def option_files(self) -> tuple[Path, ...]:
        return (*self.roi.mask_files, *(self.label_input.files if self.label_input else ()))

    def get_settings(self) -> dict[str, object]:
        settings = super().get_settings()
        if self.outline_options.sheet:
            settings["segmenter"] = self.selector.segmenter or DEFAULT_PROMPT_SEGMENTER
        return settings | {"label_image": self.label_input.compute_key()} if self.label_input else settings

    def select_roi(self, image: LoadedImage) -> tuple[LoadedImage, np.ndarray | None]:
        return super().select_roi(self.label_input.attach_to(image) if self.label_input else image)

    def refines_edges(self, format_spec: FormatSpec | None) -> bool:
        return True

    def resolve_defaults(self, samples: Iterable[LoadedImage]) -> tuple[Self, tuple[Diagnostic, ...]]:
        """Choose the source and the background colour by majority vote. Constant images abstain."""
        options = self.outline_options
        source: Any = options.explicit_source
        if self.returns_selection or source not in (None, "artwork", "photo") or options.ground:
            return self, ()
        detail, ground = None, None
        if source != "photo":
            images = [self.roi.crop_image(sample) for sample in samples]
            images = [image for image in images if image.image.min() < image.image.max()] or images
            pipelines = [self._create_pipeline(image, LruCache(1)) for image in images]
            sources = [pipeline.resolve_source(options) for pipeline in pipelines]
            # A page of a label stack looks like a mask if it has only one label.
            source = "labels" if {*sources} == {"labels", "mask"} else mode(sources)
        if source == "photo":
            detail = DEFAULT_DETAIL if options.detail is None else options.detail
        elif source == "artwork":
            artwork_options = OutlineOptions(source="artwork", colours=options.colours)
            ground = mode(pipeline.extract_shapes(artwork_options)[0].ground for pipeline in pipelines)
        resolved = replace(options, source=source, detail=detail, ground=ground)
        return replace(self, outline_options=resolved), describe_inferred_options(
            options, source, detail, ground
        )

    def export(self, images: Sequence[LoadedImage], format_spec: FormatSpec) -> list[TaskResult[Any]]:
        results: list[TaskResult[Any]] = []
        for result in map(self.run, images):
            output = result.value.prepare_output(format_spec, self.shape_file_options, self.file_options)
            results.append(TaskResult(output, result.diagnostics, result.hint))
        return results

    def _validate_format(self, format_spec: FormatSpec) -> None:
        source, edge_source = self.outline_options.explicit_source, self.edge_source
        if (
            self.returns_selection
            and isinstance(edge_source, DetectorSource)
            and (edge_source.detector != DEFAULT_DETECTOR or edge_source.options.max_side is not None)
        ):
            context = f"for whole objects; set {format_parameter('detail')} to divide them into regions"
            raise UnusedOptionError(("detector", "max_side"), context)
        configures_detector = isinstance(edge_source, DetectorSource) and (
            not edge_source.is_lazy_default or edge_source.options.get_overrides()
        )
        if configures_detector and source not in (None, "photo"):
            raise UnusedOptionError(("detector", "device", "max_side"), f"for {source}")
        self.shape_file_options.validate_format(format_spec, self.file_options)

    def _process_roi(
        self, image: LoadedImage, mask: np.ndarray | None, cache: TaskCache
    ) -> TaskResult[Shapes]:
        # Without prompts, the segmenter of a sheet is applied to its top view instead.
        selects_objects = self.selector.prompts or not self.outline_options.sheet
        if selects_objects and (selection := self.select_objects(image, cache)):
            if self.returns_selection or selection.hint:
                shapes, hint = filter_selection(selection.polygons, image, self.outline_options, mask)
                return TaskResult(replace(shapes, inputs=self.option_files), hint=selection.hint or hint)
            mask = selection.restrict_mask(mask)
        key = (
            *self.edge_map_key,
            self.read_options.pixel_size,
            self.label_input,
            repr(self.selector.segmenter),
        )
        with cache.outline_pipelines.lock_value(
            key, lambda: self._create_pipeline(image, cache.edge_maps)
        ) as pipeline:
            shapes, hint = pipeline.extract_shapes(self.outline_options, mask)
        diagnostics = describe_inferred_options(
            self.outline_options, shapes.read_as, shapes.detail, shapes.ground
        )
        return TaskResult(replace(shapes, inputs=self.option_files), diagnostics, hint)

    def _create_pipeline(self, cropped_image: LoadedImage, edge_maps: LruCache) -> OutlinePipeline:
        def detect_edges() -> DetectedEdges:
            edge_map = self._get_edge_map(cropped_image, edge_maps)
            return DetectedEdges(to_float(edge_map.values), edge_map.threshold, edge_map.thin)

        return OutlinePipeline(
            cropped_image, detect_edges, self.read_options.band, self.selector.get_segmenter
        )


@accepts_options(*_RECORDS, allow_extra=True)
def outline(
    picture: Any, detector: DetectorLike = DEFAULT_DETECTOR, *, frame: int | None = None, **options: Any
) -> Shapes:
    """Segment an image into closed shapes with holes, to cut, count or measure them.

    Args:
        picture: A path, a file's bytes, a PIL image, an RGB array or a tensor.
        detector: Anything that `edgehub.load` accepts. It is not loaded for flat artwork.
        frame: The index of a TIFF's page, counted from 0.
        **options: The detector's options, and the following.

    Returns:
        The shapes, without the background.

    Raises:
        UsageError: An option is invalid, or conflicts with another.
        InputError: The image cannot be read, or does not match `crop`, `mask` or `sheet`.
        DetectorError: The detector failed or returned an invalid map.

    Examples:
        >>> (ring,) = edgehub.outline(np.pad(np.pad(np.zeros((9, 9)), 10, constant_values=1), 20))
        >>> len(ring.holes), ring.touches_frame
        (1, False)
    """
    task = OutlineTask.from_options(detector, *split_options(options, _RECORDS))
    task.validate()
    image = load_input_copy(picture, task.read_options, frame)
    result = task.run(image)
    result.log_diagnostics(picture)
    return replace(result.value, source=get_source_id(picture, image))
