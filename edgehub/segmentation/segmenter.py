"""The `Segmenter` base class, its loading, and validation of its output."""

from abc import abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgehub._utils.config import get_configured_runtime, get_configured_thread_count
from edgehub.errors import DetectorError, UsageError
from edgehub.imaging.conversion import convert_image
from edgehub.io.images import read_image
from edgehub.models.loading import ModelLoader, reject_options
from edgehub.models.model import Model, guard_inference
from edgehub.options.prompts import Prompts
from edgehub.plugins.registry import get_registry

DEFAULT_PROMPT_SEGMENTER = "sam"


class Segmenter(Model):
    """Base class of segmenters, which label whole objects: subclass it and implement `segment`.

    The typed keywords of `__init__` are the segmenter's options. Users call the instance, which reads the
    image and validates the prompts and the result.
    """

    takes: Literal["rgb", "grey", "rgb8", "grey8", "rgb-any", "grey-any", "any"] = "rgb"
    """What `segment` receives, as for `Detector.takes`."""
    accepts_prompts: bool = False
    """It segments what `Prompts` select. Otherwise it finds every object, and prompts are rejected."""

    def __call__(self, image: Any, prompts: Prompts | None = None) -> np.ndarray:
        """Segment an image.

        Args:
            image: A path, a file's bytes, a PIL image, an RGB array or a tensor.
            prompts: What to select. Default: the subject, if the segmenter accepts prompts.

        Returns:
            The label image: int32 (H, W) at the image's size, where 0 is the background.

        Raises:
            UsageError: There are prompts, and the segmenter accepts none.
            InputError: The image cannot be read, or a prompt lies outside it.
            DetectorError: The segmenter failed or returned an invalid label image.
        """
        pixels = read_image(image)
        return resize_labels(run_segmenter(self, pixels, prompts), pixels.shape)

    @abstractmethod
    def segment(self, image: np.ndarray, prompts: Prompts) -> np.ndarray:
        """Return an integer label image, where 0 is the background and box `i` has the label `i + 1`.

        It covers the whole of `image`, at that size or at a smaller working size. `image` is read-only.
        """


SegmenterLike = str | Path | Segmenter

SEGMENTER_LOADER = ModelLoader("segmenter", Segmenter)  # type: ignore[type-abstract]


def load_segmenter(segmenter: SegmenterLike, /, *, device: str = "cpu", **options: Any) -> Segmenter:
    """Load a segmenter, to call on many images.

    Args:
        segmenter: `name`, `name:key=value,...`, a training run's directory or `file.py:Class`.
        device: "cpu", "cuda", "cuda:N", "mps", or "auto". Segmenters without a device option use the CPU.
        **options: The segmenter's options, as `edgehub info` lists them.

    Returns:
        The segmenter. Call it with an image and `Prompts` to get the label image.

    Raises:
        UsageError: The name, the device or an option is invalid.
        UnavailableError: An extra, a download or the device is missing.
        DetectorError: The segmenter's code raised an exception.

    Examples:
        >>> class Bright(edgehub.Segmenter):
        ...     def segment(self, image, prompts):
        ...         return image.mean(axis=2) > 0.5
        >>> edgehub.load_segmenter(Bright())("photo.jpg").dtype
        dtype('int32')
    """
    if isinstance(segmenter, str | Path):
        return SEGMENTER_LOADER.load(segmenter, device, options)
    if not isinstance(segmenter, Segmenter):
        raise UsageError(f"expected a segmenter's name or a Segmenter instance, got {segmenter!r}")
    reject_options(segmenter, options)
    return segmenter


def load_cached_segmenter(segmenter: SegmenterLike, device: str = "cpu") -> Segmenter:
    """Call `load_segmenter`, but reuse the instance, and so its cached embeddings, for a registered name."""
    registry = get_registry()
    if isinstance(segmenter, str) and segmenter in registry.segmenters:
        return _load_registered(
            segmenter, device, registry, get_configured_runtime(), get_configured_thread_count()
        )
    return load_segmenter(segmenter, device=device)


def run_segmenter(segmenter: Segmenter, image: np.ndarray, prompts: Prompts | None = None) -> np.ndarray:
    """Return the validated int32 label image of a loaded image, at the segmenter's working size."""
    if not isinstance(prompts, Prompts | None):
        raise UsageError(f"prompts must be an edgehub.Prompts, got {prompts!r}")
    if prompts and not segmenter.accepts_prompts:
        raise UsageError(f"the segmenter {segmenter.name} finds every object, and accepts no prompts")
    prompts = prompts or Prompts(subject=segmenter.accepts_prompts)
    prompts.check_bounds(image.shape)
    pixels = convert_image(image, segmenter.takes).view()
    pixels.flags.writeable = False
    with guard_inference(segmenter):
        labels = segmenter.segment(pixels, prompts)
        if problem := _describe_invalid_labels(labels, image.shape[:2]):
            raise DetectorError(f"{segmenter.name} returned {problem}")
        return labels.astype(np.int32, order="C")


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a label image to `shape` by nearest-neighbour interpolation."""
    if labels.shape == shape[:2]:
        return labels
    rows, columns = (
        ((np.arange(length) + 0.5) * source_length / length).astype(np.intp)
        for source_length, length in zip(labels.shape, shape[:2], strict=True)
    )
    return labels[rows].take(columns, axis=1)


@lru_cache(4)
def _load_registered(name: str, device: str, *cache_key: object) -> Segmenter:
    return load_segmenter(name, device=device)


def _describe_invalid_labels(labels: object, shape: tuple[int, ...]) -> str | None:
    if not isinstance(labels, np.ndarray):
        return f"a {type(labels).__name__}; expected a numpy array"
    if labels.ndim != 2 or not labels.size or labels.shape[0] > shape[0] or labels.shape[1] > shape[1]:
        return f"shape {labels.shape}; expected {shape} or a smaller working size"
    if labels.dtype.kind not in "iub":
        return f"{labels.dtype}; expected integer labels"
    if labels.min() < 0 or labels.max() > np.iinfo(np.int32).max:
        return f"labels from {labels.min()} to {labels.max()}; expected non-negative int32 values"
    return None
