"""Construction of detectors from names, model files, source files and callables."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from edgehub._utils.config import get_configured_runtime, get_configured_thread_count
from edgehub._utils.downloads import forbid_downloads
from edgehub._utils.validation import validate_arguments
from edgehub.detection.adapters import wrap_callable
from edgehub.detection.detector import Detector
from edgehub.errors import (
    EdgehubError,
    InputError,
    UnavailableError,
    UsageError,
    format_error,
)
from edgehub.models.loading import ModelLoader, reject_options, validate_device
from edgehub.plugins.registry import get_registry

DEFAULT_DETECTOR = "fdc"
DETECTOR_LOADER = ModelLoader("detector", Detector)  # type: ignore[type-abstract]

DetectorLike = str | Path | Detector | Callable[..., Any]
DetectorCollection = DetectorLike | Iterable[DetectorLike] | Mapping[str, DetectorLike]


@validate_arguments
def load(detector: DetectorLike, /, *, device: str = "cpu", **options: Any) -> Detector:
    """Load a detector, to call on many images.

    Args:
        detector: `name`, `name:key=value,...`, `model.onnx:preprocess=...`, a training run's directory or
            `file.py:Class`; or a function from an RGB uint8 array to a map; or a torch module from
            (1, 3, H, W) in [0, 1] to a map.
        device: "cpu", "cuda", "cuda:N", "mps", or "auto". Detectors without a device option use the CPU.
        **options: The detector's options, as `edgehub info` lists them.

    Returns:
        The detector. Call it with an image to get the edge map.

    Raises:
        UsageError: The name, the device or an option is invalid.
        UnavailableError: An extra, a download or the device is missing.
        DetectorError: The detector's code raised an exception.

    Examples:
        >>> canny = edgehub.load("canny", sigma=2.0)
        >>> canny.label, canny("photo.jpg").dtype
        ('canny:sigma=2', dtype('float32'))
    """
    if isinstance(detector, str | Path):
        return DETECTOR_LOADER.load(detector, device, options)
    validate_device(device)
    if isinstance(detector, type) or not callable(detector):
        raise UsageError(f"expected a detector's name, a Detector instance or a function, got {detector!r}")
    instance = detector if isinstance(detector, Detector) else wrap_callable(detector)
    reject_options(instance, options)
    return instance


def load_cached(detector: DetectorLike, device: str, options: Mapping[str, Any]) -> Detector:
    """Call `load`, but reuse the instance for a registered name on the CPU without options."""
    registry = get_registry()
    if isinstance(detector, str) and detector in registry.detectors and device == "cpu" and not options:
        return _load_registered(detector, registry, get_configured_runtime(), get_configured_thread_count())
    return load(detector, device=device, **options)


def load_detectors(
    detectors: DetectorCollection, device: str
) -> tuple[list[tuple[str, Detector | EdgehubError]], dict[str, str]]:
    """Load several detectors. "all" stands for every registered one, and downloads nothing.

    Returns:
        Each row's name with its detector or its error; and the reason for each detector that "all" skipped.

    Raises:
        UsageError: A name or an option that the caller wrote is invalid.
    """
    validate_device(device)
    rows: list[tuple[str | None, Any]]
    if isinstance(detectors, Mapping):
        rows = [(str(name), source) for name, source in detectors.items()]
    elif isinstance(detectors, str | Path) or callable(detectors):
        rows = [(None, detectors)]
    else:
        rows = [(None, source) for source in detectors]
    names = [source for _, source in rows if isinstance(source, str)]
    implied = [name for name in get_registry().detectors if name not in names] if "all" in names else []
    rows = [(None, name) for name in implied] + [(name, source) for name, source in rows if source != "all"]

    loaded: list[tuple[str, Detector | EdgehubError]] = []
    skipped = {}
    for name, source in rows:
        try:
            with forbid_downloads(source) if source in implied else nullcontext():
                detector = load(source, device=device)
            loaded.append((name or detector.label, detector))
        except (EdgehubError, OSError) as error:
            if source in implied and isinstance(error, UsageError | UnavailableError):
                skipped[source] = format_error(error)
            elif isinstance(error, UsageError):
                raise
            else:
                failure = error if isinstance(error, EdgehubError) else InputError(format_error(error))
                loaded.append((name or str(source), failure))
    return loaded, skipped


@lru_cache(16)
def _load_registered(name: str, *cache_key: object) -> Detector:
    return load(name)
