"""Loading of the images that callers pass in, under `ReadOptions`."""

from pathlib import Path
from typing import Any

import numpy as np

from edgehub.errors import InputError, UsageError, format_parameter
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import is_tensor
from edgehub.io.images import LoadedImage, is_path, load_batch, load_image, log_diagnostics
from edgehub.io.outputs import compute_checksum
from edgehub.options.common import ReadOptions


def is_list(source: Any) -> bool:
    """Return whether `source` is a list of images. Nested lists of numbers are a single image."""
    return isinstance(source, list | tuple) and not any(isinstance(row, list | tuple) for row in source)


def is_batch(source: Any) -> bool:
    return getattr(source, "ndim", 0) == 4


def apply_read_options(loaded_image: LoadedImage, options: ReadOptions, refines_edges: bool) -> LoadedImage:
    """Override the file's calibration and gamma with those in `options`.

    With `refines_edges`, the gamma affects the result, so a gamma from the file is reported.
    """
    if options.pixel_size:
        if loaded_image.calibration and loaded_image.calibration.geo:
            raise InputError(
                f"{format_parameter('pixel_size', options.pixel_size)} conflicts with the image's "
                f"georeferencing; omit {format_parameter('pixel_size')}"
            )
        loaded_image = loaded_image._replace(calibration=Calibration.parse(options.pixel_size))
    if options.gamma:
        return loaded_image._replace(gamma=options.gamma)
    if loaded_image.gamma and refines_edges:
        message = (
            f"is from a camera, so lines are refined in linear light with gamma {loaded_image.gamma:g}; "
            f"set {format_parameter('gamma')} to override"
        )
        return loaded_image._replace(diagnostics=(*loaded_image.diagnostics, message))
    return loaded_image


def load_input(
    source: Any, options: ReadOptions, frame: int | None = None, refines_edges: bool = True
) -> LoadedImage:
    """Load a single image, and log its diagnostics."""
    if is_list(source) or is_batch(source):
        raise UsageError(f"expected a single image, got a list or a batch of {len(source)}")
    loaded_image = load_image(source, frame, options.range, options.band, options.max_pixels)
    loaded_image = apply_read_options(loaded_image, options, refines_edges)
    log_diagnostics(source, *loaded_image.diagnostics)
    return loaded_image


def load_input_copy(source: Any, options: ReadOptions, frame: int | None) -> LoadedImage:
    """Load a single image that shares no memory with `source`, for a result that keeps the image."""
    loaded_image = load_input(source, options, frame)
    return loaded_image.copy_arrays() if isinstance(source, np.ndarray) or is_tensor(source) else loaded_image


def load_inputs(
    source: Any, options: ReadOptions, frame: int | None, refines_edges: bool
) -> list[LoadedImage]:
    """Load a single image, a list of images or a batch."""
    if is_batch(source):
        batch = load_batch(source, options.range, options.band)
        return [apply_read_options(loaded_image, options, refines_edges) for loaded_image in batch]
    sources = source if is_list(source) else [source]
    return [load_input(item, options, frame, refines_edges) for item in sources]


def get_source_id(source: Any, loaded_image: LoadedImage) -> Path | str:
    """Return what identifies an input to the overwrite policy: its path, or the checksum of its pixels."""
    return Path(source).absolute() if is_path(source) else compute_checksum(loaded_image.image.data)
