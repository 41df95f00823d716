"""The work that runs on a thread or on a cluster: decode images, run the task, and encode the results."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from edgehub.api.task import Task, TaskResult
from edgehub.detection.inputs import apply_read_options
from edgehub.errors import Diagnostic, InputError, format_error
from edgehub.imaging.conversion import to_uint8
from edgehub.imaging.intensity import IntensityRange
from edgehub.imaging.raw_image import RawImage
from edgehub.io.encoders import convert_bit_depth
from edgehub.io.errors import FileReadError
from edgehub.io.images import LoadedImage, build_loaded_image, load_image
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.drawing import Drawing, Raster, encode_result, get_format


def encode_video_frame(raster: Raster) -> Any:
    return to_uint8(raster.pixels)


def encode_tiff_page(raster: Raster) -> Any:
    from edgehub.io.tiff import compress_page

    return compress_page(convert_bit_depth(raster.pixels, raster.depth), raster.calibration)


def get_table_columns(drawing: Drawing) -> Any:
    return drawing.table


# Internal formats, whose outputs the client assembles into one file.
VIDEO_FRAME_FORMAT = FormatSpec("video", f"{__name__}:encode_video_frame", holds="pixels", takes=())
TIFF_PAGE_FORMAT = replace(get_format("tif"), target=f"{__name__}:encode_tiff_page")
TABLE_COLUMNS_FORMAT = replace(get_format("csv"), target=f"{__name__}:get_table_columns")


class ItemError(InputError):
    """The failure of one input, page or frame. Its message begins with that item's name."""


def attribute_error(name: str, error: Exception) -> ItemError:
    """Return `error` as a failure of the item `name`, without repeating that name in the message."""
    if isinstance(error, ItemError):
        return error
    if isinstance(error, FileReadError) and os.fspath(error.path) == name:
        reason = error.reason
    elif isinstance(error, OSError) and error.strerror and str(error.filename) == name:
        reason = error.strerror
    else:
        reason = format_error(error)
    failure = ItemError(f"{name}: {reason}")
    failure.__cause__ = error
    return failure


class WorkItem(NamedTuple):
    name: str
    source: Path | bytes | RawImage
    """A file, or one decoded page or frame."""

    def with_file_contents(self) -> "WorkItem":
        """Replace a path by the file's bytes, so that cluster workers need no shared file system."""
        if not isinstance(self.source, Path):
            return self
        try:
            return self._replace(source=self.source.read_bytes())
        except OSError:  # the worker reports it
            return self


Outcome = TaskResult[Any] | ItemError
"""A result whose value is the encoded output, or the item's failure."""


@dataclass(frozen=True)
class BatchWorker:
    """A picklable function from work items to their outcomes."""

    task: Task[Any]
    format_spec: FormatSpec
    intensity_range: IntensityRange | str
    """The task's `range` option, or the range that was resolved for a whole stack or video."""

    def __call__(self, items: Sequence[WorkItem]) -> list[Outcome]:
        try:
            images = [self._load_image(item.source) for item in items]
            return list(map(self._encode_result, self.task.export(images, self.format_spec), images))
        except Exception as error:  # one image's failure must not stop the others
            if len(items) > 1:  # retry singly, to find the item that failed
                return [outcome for item in items for outcome in self([item])]
            return [attribute_error(items[0].name, error)]

    def resolve_defaults(self, samples: Iterable[RawImage]) -> tuple["BatchWorker", tuple[Diagnostic, ...]]:
        task, diagnostics = self.task.resolve_defaults(map(self._load_image, samples))
        return replace(self, task=task), diagnostics

    def _load_image(self, source: Path | bytes | RawImage) -> LoadedImage:
        options = self.task.read_options
        if isinstance(source, RawImage):
            image = build_loaded_image(source, self.intensity_range)
        else:
            image = load_image(source, None, self.intensity_range, options.band, options.max_pixels)
        return apply_read_options(image, options, self.task.refines_edges(self.format_spec))

    def _encode_result(self, result: TaskResult[Any], image: LoadedImage) -> Outcome:
        content = encode_result(result.value, self.format_spec, self.task.file_options)
        read_diagnostics = (Diagnostic("image_reading", message) for message in image.diagnostics)
        return TaskResult(content, (*read_diagnostics, *result.diagnostics), result.hint)
