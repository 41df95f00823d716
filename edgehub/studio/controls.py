"""JSON descriptions of the client's controls, from the registry, the option records and the detectors."""

import inspect
import math
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from edgehub._utils.validation import get_union_members
from edgehub.api import catalogue
from edgehub.api.sketch import DETECTORS_BY_STYLE
from edgehub.detection.loading import DEFAULT_DETECTOR, DETECTOR_LOADER
from edgehub.options.common import ReadOptions
from edgehub.options.records import Option
from edgehub.options.text import format_option_value, get_option_type, get_parameters
from edgehub.plugins.registry import get_registry
from edgehub.studio.modes import MODES

_MAX_SLIDER_RANGE = 64  # a wider range gets a text field, since most of a slider would be useless
_MIN_SLIDER_STEPS = 100


def describe_catalogue() -> dict[str, Any]:
    modes = {
        name: {
            "groups": [
                {"title": title, "controls": [_describe_control(option) for option in options]}
                for title, options in mode.get_option_groups().items()
            ],
            "main": mode.primary_options,
            "format": mode.task_class.default_format,
            "formats": [spec.name for spec in mode.list_formats()],
        }
        for name, mode in MODES.items()
    }
    return {
        "jobs": modes,
        "detectors": [_describe_detector(entry) for entry in catalogue.list()["detectors"]],
        "defaultDetector": DEFAULT_DETECTOR,
        "detectorsByStyle": DETECTORS_BY_STYLE,
        "ofThePicture": ["crop", "fit", *(option.name for option in ReadOptions.get_options())],
    }


def describe_detector_controls(name: str) -> list[dict[str, Any]]:
    """Return the controls for a detector's options. This imports the detector's code."""
    return [
        _describe_control(option) | _infer_slider(option) for option in get_detector_options(name).values()
    ]


def get_detector_options(name: str) -> dict[str, Option]:
    """Return the options of a registered detector that a request may set: none that could be a path."""
    detector_class, preset = DETECTOR_LOADER.resolve_class(get_registry().detectors[name].name)
    description = " ".join(detector_class.help_text.split())
    options = {}
    for key, parameter in get_parameters(detector_class).items():
        annotation = get_option_type(parameter)
        if _excludes_free_text(annotation):
            default = None if parameter.default is inspect.Parameter.empty else parameter.default
            help_text = detector_class.option_help.get(key, description)
            options[key] = Option(key, annotation, preset.get(key, default), help_text)
    return options


def _excludes_free_text(annotation: Any) -> bool:
    if get_origin(annotation) is tuple:
        return get_args(annotation)[-1] is ... and _excludes_free_text(get_args(annotation)[0])
    if len(members := get_union_members(annotation)) > 1:
        return all(map(_excludes_free_text, members))
    return annotation in (bool, int, float, NoneType) or get_origin(annotation) is Literal


def _describe_detector(entry: dict[str, Any]) -> dict[str, Any]:
    downloads = get_registry().detectors[entry["name"]].downloads
    return entry | {
        "nonCommercial": entry["commercial_use"] is False,
        "downloads": [
            download.about or download.url for download in downloads if not download.path.is_file()
        ],
    }


def _describe_control(option: Option) -> dict[str, Any]:
    types = [member for member in get_union_members(option.annotation) if member is not NoneType]
    control: dict[str, Any] = {
        "name": option.name,
        "help": option.help.replace("`", ""),
        "default": "" if option.default is None else format_option_value(option.default),
        "widget": "text",
    }
    if option.annotation is bool:
        return control | {"widget": "switch"}
    if types == [bool] or all(get_origin(member) is Literal for member in types):
        choices = [str(choice) for member in types for choice in get_args(member) or (True, False)]
        return control | {"widget": "choice", "choices": choices}
    if option.name == "depth":  # only the two bounds are valid
        return control | {"widget": "choice", "choices": [str(option.minimum), str(option.maximum)]}
    if types[0] in (int, float) and option.maximum - option.minimum <= _MAX_SLIDER_RANGE:
        return control | _describe_slider(option.minimum, option.maximum, types[0])
    return control


def _infer_slider(option: Option) -> dict[str, Any]:
    """Derive a range from the default, as detector options declare none. Other values can still be typed."""
    number_type = next(
        (member for member in get_union_members(option.annotation) if member in (int, float)), None
    )
    if number_type is None or not isinstance(option.default, int | float):
        return {}
    magnitude = abs(option.default)
    maximum = 1 if number_type is float and 0 < magnitude <= 1 else max(10, math.ceil(4 * magnitude))
    return _describe_slider(-maximum if option.default < 0 else 0, maximum, number_type)


def _describe_slider(minimum: float, maximum: float, number_type: type) -> dict[str, Any]:
    step = (
        1 if number_type is int else 10.0 ** math.floor(math.log10((maximum - minimum) / _MIN_SLIDER_STEPS))
    )
    return {"widget": "slider", "low": minimum, "high": maximum, "step": step}
