"""Parsing and validation of the client's requests, and the equivalent command line."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from edgehub._utils.downloads import forbid_downloads
from edgehub._utils.validation import format_type
from edgehub.api.cache import LruCache
from edgehub.api.sketch import get_default_detector
from edgehub.api.task import Task
from edgehub.batch.inputs import get_mask_name, sanitise_stem
from edgehub.detection.detector import Detector
from edgehub.detection.loading import DEFAULT_DETECTOR, load
from edgehub.errors import UnusedOptionError, UsageError, make_unknown_name_error
from edgehub.options.common import DetectorOptions
from edgehub.options.records import Option, format_flag
from edgehub.options.text import CONVERSION_ERRORS, format_option_value, parse_flag_value
from edgehub.plugins.specs import FormatSpec
from edgehub.studio.controls import get_detector_options
from edgehub.studio.modes import MODES, Mode
from edgehub.vector.drawing import get_format

_TYPE_DESCRIPTIONS = {"float": "a number such as 0.5", "int": "an integer"}
_detector_cache = LruCache(4)


@dataclass(frozen=True)
class TaskRequest:
    """A request for a preview or a file, validated as the command line would validate it."""

    source: Path
    mode: Mode
    format_spec: FormatSpec
    detector: str
    """The name with its options, as `--detector` accepts it."""
    options: dict[str, Any]
    edits: str
    """The mask's brush strokes and polygons as JSON; empty if there are none."""
    task: Task[Any]
    unused_options: dict[str, str]
    """The options that were dropped because they have no effect, each with the reason."""

    @classmethod
    def from_json(cls, payload: Mapping[str, Any], source: Path) -> Self:
        mode = MODES[payload["job"]]
        detector = _parse_detector(payload["detector"])
        options = parse_option_values(payload["options"], mode.get_options())
        format_spec = get_format(payload["format"])
        edits = json.dumps(payload["edits"]) if payload["edits"] and "crop" in mode.get_options() else ""

        unused_options: dict[str, str] = {}
        while True:
            try:
                instance = (
                    DEFAULT_DETECTOR if "detector" in unused_options else _load_detector(detector, options)
                )
                task = mode.task_class.from_options(instance, options)
                task.validate(format_spec)
                return cls(source, mode, format_spec, detector, options, edits, task, unused_options)
            except UnusedOptionError as error:
                names = set(error.names) & ({"detector", *options} - unused_options.keys())
                if not names:
                    raise
                unused_options |= dict.fromkeys(sorted(names), str(error))
                options = {name: value for name, value in options.items() if name not in names}
                if "detector" in names:
                    detector = DEFAULT_DETECTOR

    @property
    def output_name(self) -> str:
        return f"{sanitise_stem(self.source)}.{self.task.output_tag}.{self.format_spec.name}"

    @property
    def mask_name(self) -> str | None:
        return get_mask_name(self.source) if self.edits else None

    @property
    def command(self) -> str:
        """The equivalent command for a POSIX shell, to run in the image's directory."""
        arguments = ["edgehub", self.task.name, _escape_file_name(self.source.name)]
        if self.detector != get_default_detector(self.options):
            arguments += ["-d", self.detector]
        for name, value in self.options.items():
            arguments += (
                [format_flag(name)] if value is True else [format_flag(name), format_option_value(value)]
            )
        if self.mask_name:
            arguments += ["--mask", _escape_file_name(self.mask_name)]
        return shlex.join([*arguments, "-o", _escape_file_name(self.output_name)])


def parse_option_values(texts: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """Convert the client's texts, and return the non-default values in the order of `options`."""
    for name in texts.keys() - options.keys():
        raise make_unknown_name_error("option", name, options)
    values = {
        name: _parse_value(str(texts[name]), option) for name, option in options.items() if name in texts
    }
    return {name: value for name, value in values.items() if value != options[name].default}


def _parse_value(text: str, option: Option) -> Any:
    try:
        return parse_flag_value(text, option.annotation)
    except CONVERSION_ERRORS:
        expected = format_type(option.annotation).removesuffix(" or none")
        expected = re.sub(r"\w+", lambda word: _TYPE_DESCRIPTIONS.get(word[0], word[0]), expected)
        raise UsageError(f"{option.name.replace('_', ' ')} must be {expected}, got {text!r}") from None


def _parse_detector(payload: Mapping[str, Any]) -> str:
    name = payload["name"]
    options = parse_option_values(payload["options"], get_detector_options(name))
    settings = ",".join(f"{key}={format_option_value(value)}" for key, value in options.items())
    return f"{name}:{settings}" if settings else name


def _load_detector(detector: str, options: Mapping[str, Any]) -> Detector:
    device = DetectorOptions.pop_from(dict(options)).device
    with forbid_downloads(detector.partition(":")[0]):
        return _detector_cache.get_or_compute((detector, device), lambda: load(detector, device=device))


def _escape_file_name(name: str) -> str:
    """Keep a name from being parsed as a flag or as a home directory."""
    return f"./{name}" if name.startswith(("-", "~")) else name
