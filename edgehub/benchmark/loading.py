"""Loads the detectors and segmenters that a benchmark scores."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from edgehub.benchmark.module_files import load_module_file
from edgehub.detection.detector import Detector
from edgehub.detection.loading import DETECTOR_LOADER, DetectorCollection, load, load_detectors
from edgehub.errors import EdgehubError, InputError, UsageError, format_error
from edgehub.models.loading import validate_device
from edgehub.plugins.registry import get_registry
from edgehub.segmentation.segmenter import Segmenter, SegmenterLike, load_segmenter

SegmenterCollection = SegmenterLike | Iterable[SegmenterLike] | Mapping[str, SegmenterLike]
ModelRow = tuple[str, Detector | Segmenter | EdgehubError]
"""A row's name, and its model or the error that prevented loading it."""


def load_models(
    detectors: DetectorCollection, segmenters: SegmenterCollection, device: str
) -> tuple[list[ModelRow], dict[str, str]]:
    """Load the rows of a benchmark: those that "all" stands for, and then the others in order.

    Returns:
        The rows, and the reason for each detector that "all" skipped.

    Raises:
        UsageError: A name or an option that the caller wrote is invalid.
    """
    validate_device(device)
    requested = [(name, source, _is_segmenter(source)) for name, source in _list_sources(detectors)]
    requested += [(name, source, True) for name, source in _list_sources(segmenters)]
    names = [source for _, source, _ in requested if isinstance(source, str)]
    rows, skipped = _load_remaining_detectors(names, device) if "all" in names else ([], {})
    for name, source, is_segmenter in requested:
        if is_segmenter or source != "all":
            rows.append(_load_row(name, source, is_segmenter, device))
    return rows, skipped


def _list_sources(collection: Any) -> list[tuple[str | None, Any]]:
    """Return each item of a collection, with its row name if the collection is a mapping."""
    if isinstance(collection, Mapping):
        return [(str(name), source) for name, source in collection.items()]
    is_single = isinstance(collection, str | Path) or callable(collection)
    return [(None, source) for source in ([collection] if is_single else collection)]


def _is_segmenter(source: Any) -> bool:
    """Return whether an item of `detectors` is a segmenter's instance or its registered name."""
    if not isinstance(source, str):
        return isinstance(source, Segmenter)
    name, registry = DETECTOR_LOADER.split_string(source)[0], get_registry()
    return name in registry.segmenters and name not in registry.detectors


def _load_remaining_detectors(names: list[str], device: str) -> tuple[list[ModelRow], dict[str, str]]:
    """Load the registered edge detectors that are not in `names`, and skip those that find strokes."""
    loaded, skipped = load_detectors("all", device)
    skipped = {name: reason for name, reason in skipped.items() if name not in names}
    rows: list[ModelRow] = []
    for name, detector in loaded:
        if name in names:
            continue
        if isinstance(detector, Detector) and detector.finds == "strokes":
            skipped[name] = "it detects the strokes of drawings; select it by name to score it"
        else:
            rows.append((name, detector))
    return rows, skipped


def _load_row(name: str | None, source: Any, is_segmenter: bool, device: str) -> ModelRow:
    model: Detector | Segmenter | None
    try:
        if is_segmenter:
            model = load_segmenter(source, device=device)
        else:
            model = load_module_file(str(source), device) if isinstance(source, str | Path) else None
            model = model or load(source, device=device)
    except UsageError:
        raise
    except (EdgehubError, OSError) as error:
        return name or str(source), error if isinstance(error, EdgehubError) else InputError(
            format_error(error)
        )
    return name or model.label, model
