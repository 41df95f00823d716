"""The catalogue of installed plugins: `edgehub.list` and `edgehub.info`."""

import builtins
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgehub._utils.downloads import forbid_downloads, format_download_hint
from edgehub._utils.extras import describe_missing_extra
from edgehub._utils.filesystem import PathLike
from edgehub._utils.licences import resolve_licence
from edgehub._utils.validation import format_type, validate_arguments
from edgehub.datasets.storage import find_dataset_root, format_dataset_hint
from edgehub.plugins.registry import SpecRegistry, get_registry
from edgehub.plugins.specs import DatasetSpec, ModelSpec

if TYPE_CHECKING:
    from edgehub.models.loading import ModelLoader

Entry = dict[str, Any]

_DECLARATIONS = {"detector": ("threshold", "thin", "max_side", "reach"), "segmenter": ("accepts_prompts",)}


@validate_arguments
def list(data_dir: PathLike | None = None) -> dict[str, builtins.list[Entry]]:
    """List the installed detectors, segmenters, datasets, metrics and formats, without importing them.

    Args:
        data_dir: The directory that is searched for datasets, instead of `EDGEHUB_DATA`.

    Returns:
        A list of dictionaries under each of "detectors", "segmenters", "datasets", "metrics" and "formats".

    Examples:
        >>> "canny" in [entry["name"] for entry in edgehub.list()["detectors"]]
        True
    """
    registry = get_registry()
    return {
        "detectors": [_describe_model(spec, registry.detectors) for spec in registry.detectors.values()],
        "segmenters": [_describe_model(spec, registry.segmenters) for spec in registry.segmenters.values()],
        "datasets": [_describe_dataset(spec, data_dir) for spec in registry.datasets.values()],
        "metrics": _describe_specs(registry.metrics),
        "formats": _describe_specs(registry.formats),
    }


@validate_arguments
def info(detector: str) -> Entry:
    """Describe a detector or a segmenter. This loads it, but downloads nothing.

    Args:
        detector: The detector's or the segmenter's name, optionally with options.

    Returns:
        What `edgehub info --json` prints: its summary, licence, options, default threshold and training data.

    Raises:
        UsageError: The name or an option is invalid.

    Examples:
        >>> edgehub.info("canny")["options"]["sigma"]
        {'type': 'float', 'default': 2.5}
    """
    loader = select_loader(detector)
    name, option_text = loader.split_string(detector)
    spec = loader.specs.get(name)
    entry: Entry = _describe_model(spec, loader.specs) if spec else {"name": name, "available": True}
    if spec and _describe_missing_extra(spec, loader.specs):
        return entry
    model_class, preset = loader.resolve_class(name)
    entry["about"] = model_class.help_text
    entry["options"] = _describe_options(model_class, preset)
    has_required_options = any("default" not in option for option in entry["options"].values())
    if entry["available"] and (option_text or not has_required_options):
        with forbid_downloads(name):
            instance = loader.load(detector, "cpu", {})
        entry |= {key: getattr(instance, key) for key in _DECLARATIONS[loader.kind]}
        entry |= {
            "trained_on": [*(instance.trained_on or ())],
            "runs_on": instance.execution and ", ".join(instance.execution),
        }
    return entry


def select_loader(text: str) -> "ModelLoader":
    """Return the segmenters' loader if `text` names a registered segmenter, or else the detectors'."""
    from edgehub.detection.loading import DETECTOR_LOADER
    from edgehub.segmentation.segmenter import SEGMENTER_LOADER

    name = SEGMENTER_LOADER.split_string(text)[0]
    is_segmenter = name in SEGMENTER_LOADER.specs and name not in DETECTOR_LOADER.specs
    return SEGMENTER_LOADER if is_segmenter else DETECTOR_LOADER


def _describe_options(model_class: type, preset: Mapping[str, Any]) -> dict[str, Entry]:
    from edgehub.options.text import get_option_type, get_parameters

    options: dict[str, Entry] = {}
    for name, parameter in get_parameters(model_class).items():
        default = preset.get(name, parameter.default)
        if name == "file" or dataclasses.is_dataclass(default):
            continue  # set by the detector string or the spec, never by the user
        options[name] = {"type": format_type(get_option_type(parameter))}
        if name in preset and isinstance(default, Path):
            options[name]["default"] = None  # a bundled file
        elif default is not parameter.empty:
            options[name]["default"] = default
    return options


def _describe_specs(specs: SpecRegistry) -> builtins.list[Entry]:
    return [
        {"name": name, "summary": spec.summary, "origin": specs.origins[name]} for name, spec in specs.items()
    ]


def _describe_missing_extra(spec: ModelSpec, specs: SpecRegistry) -> str | None:
    return describe_missing_extra(spec.extra, specs.get_distribution(spec.name))


def _describe_model(spec: ModelSpec, specs: SpecRegistry) -> Entry:
    needs_download = not all(download.path.is_file() for download in spec.downloads)
    hint = _describe_missing_extra(spec, specs) or (
        format_download_hint(spec.name) if needs_download else None
    )
    licence = resolve_licence(spec.licence)
    return {
        "name": spec.name,
        "summary": spec.summary,
        "origin": specs.origins[spec.name],
        "trained_on": [*spec.trained_on],
        "licence": licence.name,
        "commercial_use": licence.commercial_use,
        "open_alternative": licence.open_alternative,
        "citation": spec.citation,
        "available": hint is None,
        "how_to_get": hint,
    }


def _describe_dataset(spec: DatasetSpec, data_dir: PathLike | None) -> Entry:
    root = find_dataset_root(spec, data_dir) if spec.layouts else None
    available = bool(root) or not spec.layouts
    return {
        "name": spec.name,
        "summary": spec.summary,
        "origin": get_registry().datasets.origins[spec.name],
        "terms": spec.terms,
        "citation": spec.citation,
        "available": available,
        "folder": root and str(root),
        "downloads": bool(spec.url),
        "how_to_get": None if available else format_dataset_hint(spec),
    }
