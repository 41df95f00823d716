"""The base class of `DetectTask`, `SketchTask` and `OutlineTask`.

A task is a command's validated options together with its source of edge maps. The Python functions, the
methods of `EdgeMap`, the batch runner and the studio all use one in the same steps: `from_options`,
`validate`, `resolve_defaults` for a stack or a video, and `run` or `export` for each image.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from edgehub.api.cache import LruCache, TaskCache
from edgehub.api.roi import Roi
from edgehub.api.selection import Selection, Selector
from edgehub.detection.detector import Detector, compute_maps
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike, load_cached
from edgehub.detection.maps import MapData, copy_map, render_map
from edgehub.errors import Diagnostic, UnusedOptionError, UsageError, make_unknown_name_error
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.intensity import parse_range
from edgehub.io.images import LoadedImage, log_diagnostics
from edgehub.models.serialisation import PortableModel
from edgehub.options.common import DetectorOptions, FileOptions, ReadOptions, RoiOptions
from edgehub.options.records import OptionRecord
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.drawing import check_format_options

T = TypeVar("T")


@dataclass(frozen=True)
class TaskResult(Generic[T]):
    value: T
    diagnostics: tuple[Diagnostic, ...] = ()
    """The options that were inferred, and other notes on this image."""
    hint: Diagnostic | None = None
    """What to try if the result is empty or unreliable. Batches count hints over pages and frames."""

    def log_diagnostics(self, source: object) -> None:
        """Log the diagnostics and the hint as warnings about the image `source`."""
        diagnostics = (*self.diagnostics, self.hint) if self.hint else self.diagnostics
        log_diagnostics(source, *(diagnostic.message for diagnostic in diagnostics))


@dataclass(frozen=True)
class DetectorSource:
    """A detector and the options for running it. A name or a path is loaded only when a map is needed."""

    detector: PortableModel | str | Path
    options: DetectorOptions

    @property
    def is_lazy_default(self) -> bool:
        return self.detector == DEFAULT_DETECTOR and self.options.device == "cpu"

    def get_detector(self) -> Detector:
        if isinstance(self.detector, PortableModel):
            return self.detector.model
        return load_cached(self.detector, self.options.device, {})

    def compute_maps(self, images: Sequence[LoadedImage], strength: bool = True) -> list[MapData]:
        return compute_maps(self.get_detector(), images, self.options.max_side, strength)


@dataclass(frozen=True, kw_only=True)
class Task(ABC, Generic[T]):
    """An operation from an image to a result of type `T`. Tasks are immutable and can be pickled.

    `from_options` fills every field whose type is an `OptionRecord`, so a new group of options needs only
    a new field. Fields of this class apply to all three tasks.
    """

    name: ClassVar[str]
    """The command."""
    default_format: ClassVar[str] = "png"
    has_table: ClassVar[bool] = False
    """Its drawings have a `table`, so one CSV file can collect any number of inputs."""
    always_needs_detector: ClassVar[bool] = True
    """`from_options` loads the detector at once."""
    format_independent_options: ClassVar[tuple[str, ...]] = ()
    """The file options that affect its result in every format."""

    edge_source: DetectorSource | MapData
    """The detector, or the precomputed map of the one image that the task will run on."""
    roi: Roi
    selector: Selector
    read_options: ReadOptions
    file_options: FileOptions

    @classmethod
    def from_options(
        cls,
        detector: DetectorLike | MapData,
        options: Mapping[str, Any],
        detector_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Build the task from the command's options.

        Args:
            detector: Anything that `edgehub.load` accepts, or a precomputed map.
            options: The task's options, by their Python keywords.
            detector_options: Keywords for the detector's constructor.

        Raises:
            UsageError: An option is unknown or invalid, or conflicts with another.
        """
        remaining = dict(options)
        records = {name: record.pop_from(remaining) for name, record in cls._get_record_types().items()}
        roi = Roi.from_options(RoiOptions.pop_from(remaining))
        selection_options = SelectionOptions.pop_from(remaining)
        inference_options = DetectorOptions.pop_from(remaining)
        for name in remaining:
            record_types: list[type[OptionRecord]] = [
                *cls._get_record_types().values(),
                SelectionOptions,
                RoiOptions,
                DetectorOptions,
            ]
            valid_names = [option.name for record in record_types for option in record.get_options()]
            raise make_unknown_name_error(f"{cls.name} option", name, valid_names)

        selector = Selector.from_options(selection_options, inference_options.device)
        if selector and isinstance(detector, MapData) and not detector.has_image:
            raise UsageError("selecting objects needs the image: pass picture to EdgeMap")
        edge_source: DetectorSource | MapData
        if isinstance(detector, MapData):
            edge_source = detector
        elif isinstance(detector, str | Path) and not (cls.always_needs_detector or detector_options):
            edge_source = DetectorSource(detector, inference_options)
        else:
            instance = load_cached(detector, inference_options.device, detector_options or {})
            edge_source = DetectorSource(PortableModel(instance), inference_options)
        return cls(edge_source=edge_source, roi=roi, selector=selector, **records)  # type: ignore[arg-type]

    def validate(self, format_spec: FormatSpec | None = None) -> None:
        """Check the options against the output format, or with None against an in-memory result.

        Raises:
            UnusedOptionError: An option has no effect on this output.
            UsageError: An option is invalid for it.
        """
        parse_range(self.read_options.range)
        if self.read_options.pixel_size:
            Calibration.parse(self.read_options.pixel_size)
        if format_spec:
            self._validate_format(format_spec)
            names = list(self.file_options.get_overrides())
            if self.read_options.pixel_size:
                names.append("pixel_size")
            check_format_options(
                format_spec, [name for name in names if name not in self.format_independent_options]
            )
        if self.read_options.gamma and not self.refines_edges(format_spec):
            raise UnusedOptionError("gamma", "here; it applies to traced lines and outlines")

    def resolve_defaults(self, samples: Iterable[LoadedImage]) -> tuple[Self, tuple[Diagnostic, ...]]:
        """Infer the automatic options once for a whole stack or video, from a few of its images.

        Returns:
            The task with those options set, and diagnostics that report them.
        """
        return self, ()

    def run(self, image: LoadedImage, cache: TaskCache | None = None) -> TaskResult[T]:
        """Run the task on an uncropped image.

        Args:
            image: The image, with the read options already applied.
            cache: Intermediate results of earlier runs on this same image. It is updated.
        """
        return self._process_roi(*self.select_roi(image), cache or TaskCache())

    @abstractmethod
    def export(self, images: Sequence[LoadedImage], format_spec: FormatSpec) -> list[TaskResult[Any]]:
        """Run the task on each image, and return what the format encodes: a Raster, Lines or a Drawing."""

    @abstractmethod
    def refines_edges(self, format_spec: FormatSpec | None) -> bool:
        """Return whether the output is refined onto the image's edges, and thus depends on its gamma."""

    def select_roi(self, image: LoadedImage) -> tuple[LoadedImage, np.ndarray | None]:
        """Return the cropped image and the boolean mask of its pixels to keep, or None to keep all."""
        self.selector.prompts.check_box_format(image.image.shape)
        return self.roi.crop_image(image), self.roi.crop_mask(image.image.shape)

    def select_objects(self, cropped_image: LoadedImage, cache: TaskCache | None = None) -> Selection | None:
        """Return the objects that the selection options select, or None if none of those options is set."""
        if not self.selector:
            return None
        return (cache or TaskCache()).selections.get_or_compute(
            (self.selector, self.roi.crop), lambda: self.selector.select_objects(cropped_image, self.roi.crop)
        )

    @property
    def output_tag(self) -> str:
        """The middle of an output's name, as in `photo.sketch.png`."""
        return self.name

    @property
    def option_files(self) -> tuple[Path, ...]:
        """The images that options name. They are neither processed as inputs nor overwritten."""
        return self.roi.mask_files

    @property
    def batch_size(self) -> int:
        """The preferred number of images for `export`."""
        return 1

    @property
    def edge_map_key(self) -> tuple[object, ...]:
        """What identifies this task's edge map among those of one image."""
        return self.edge_source, self.roi.crop

    def without_mask(self) -> Self:
        return replace(self, roi=Roi(self.roi.crop))

    def with_loaded_detector(self) -> Self:
        """Load a lazy detector now, unless it is the default, so that a batch fails early and hashes it."""
        source = self.edge_source
        if (
            isinstance(source, MapData)
            or source.is_lazy_default
            or not isinstance(source.detector, str | Path)
        ):
            return self
        return replace(self, edge_source=replace(source, detector=PortableModel(source.get_detector())))

    def get_settings(self) -> dict[str, object]:
        """Return everything that affects the output, by option name: the key of `skip_existing`."""
        assert isinstance(self.edge_source, DetectorSource)
        settings: dict[str, object] = {"command": self.name, "detector": self.edge_source.detector}
        for name in self._get_record_types():
            settings |= getattr(self, name).get_overrides()
        settings.pop("max_megapixels", None)
        # Different spellings of these two mean the same.
        pixel_size = self.read_options.pixel_size
        settings["pixel_size"] = pixel_size and Calibration.parse(pixel_size)
        settings["range"] = parse_range(self.read_options.range)
        settings["max_side"] = self.edge_source.options.max_side
        return dict(sorted((settings | self.roi.get_settings() | self.selector.get_settings()).items()))

    @classmethod
    def _get_record_types(cls) -> dict[str, type[OptionRecord]]:
        return {
            field.name: field.type
            for field in fields(cls)
            if isinstance(field.type, type) and issubclass(field.type, OptionRecord)
        }

    @abstractmethod
    def _validate_format(self, format_spec: FormatSpec) -> None:
        """Check the subclass's own options against the format."""

    @abstractmethod
    def _process_roi(self, image: LoadedImage, mask: np.ndarray | None, cache: TaskCache) -> TaskResult[T]:
        """Compute the result from the output of `select_roi`."""

    def _get_edge_map(self, cropped_image: LoadedImage, edge_maps: LruCache) -> MapData:
        source = self.edge_source
        if isinstance(source, DetectorSource):
            return edge_maps.get_or_compute(
                self.edge_map_key, lambda: source.compute_maps([cropped_image])[0]
            )
        if self.roi.crop is None:
            return source
        values = np.ascontiguousarray(render_map(source)[self.roi.get_slices(source.shape)])
        return copy_map(source, values=values, loaded_image=cropped_image)

    @property
    def _has_image(self) -> bool:
        """False for a precomputed map that came without its image."""
        return not isinstance(self.edge_source, MapData) or self.edge_source.has_image


def split_options(
    options: Mapping[str, Any], records: Iterable[type[OptionRecord]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split keywords into those that the `records` declare and the rest, which are the detector's."""
    names = {option.name for record in records for option in record.get_options()}
    return (
        {name: value for name, value in options.items() if name in names},
        {name: value for name, value in options.items() if name not in names},
    )
