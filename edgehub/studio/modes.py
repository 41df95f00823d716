"""The studio's three modes, each of which exposes one task."""

import mimetypes
from collections.abc import Callable
from typing import Any, NamedTuple

from edgehub.api.detect import DetectTask
from edgehub.api.outline import OutlineTask
from edgehub.api.sketch import SketchTask
from edgehub.api.task import Task
from edgehub.batch.api import detect_files, outline_files, sketch_files
from edgehub.batch.execution import BatchResult
from edgehub.errors import UsageError
from edgehub.options.common import BatchOptions, FileOptions
from edgehub.options.detect import DETECT_RECORDS
from edgehub.options.outline import OUTLINE_RECORDS, ShapeFileOptions
from edgehub.options.records import Option, OptionRecord
from edgehub.options.selection import SelectionOptions
from edgehub.options.sketch import SKETCH_RECORDS
from edgehub.plugins.registry import get_registry
from edgehub.plugins.specs import FormatSpec

# A request must not name a file or raise the limit on image size. `cutout` needs a selection.
_FORBIDDEN_OPTIONS = ("mask", "label_image", "max_megapixels", "cutout")
_HIDDEN_RECORDS = (BatchOptions, SelectionOptions)  # `segmenter` can name a file of code


class Mode(NamedTuple):
    task_class: type[Task[Any]]
    write_files: Callable[..., BatchResult]
    records: tuple[type[OptionRecord], ...]
    primary_options: tuple[str, ...]
    """The options whose controls are always visible."""

    def get_option_groups(self) -> dict[str, list[Option]]:
        """Return the options that the client may set, under their records' titles."""
        return {
            record.title: [option for option in record.get_options() if option.name not in _FORBIDDEN_OPTIONS]
            for record in self.records
            if record not in _HIDDEN_RECORDS
        }

    def get_options(self) -> dict[str, Option]:
        return {option.name: option for group in self.get_option_groups().values() for option in group}

    def list_formats(self) -> list[FormatSpec]:
        """Return the formats that need no options, without aliases such as jpeg for jpg."""
        formats: dict[tuple[str, str], FormatSpec] = {}
        for spec in filter(self._supports_format, get_registry().formats.values()):
            formats.setdefault((spec.target, mimetypes.types_map.get(f".{spec.name}", spec.name)), spec)
        return list(formats.values())

    def _supports_format(self, spec: FormatSpec) -> bool:
        try:
            if ShapeFileOptions in self.records:
                ShapeFileOptions().validate_format(spec, FileOptions())
        except UsageError:
            return False
        return True


MODES = {
    "edges": Mode(DetectTask, detect_files, DETECT_RECORDS, ("threshold", "thin", "invert")),
    "sketch": Mode(
        SketchTask, sketch_files, SKETCH_RECORDS, ("detail", "shade", "style", "page", "pen", "pens")
    ),
    "outline": Mode(OutlineTask, outline_files, OUTLINE_RECORDS, ("detail", "colours", "min_area")),
}
"""By the value of "job" in requests."""
