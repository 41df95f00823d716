"""Errors that are raised while a file is read, and the limit on image size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from edgehub._utils.filesystem import PathLike
from edgehub.errors import InputError, format_parameter

MAX_PIXELS = 250_000_000


class FileReadError(InputError):
    """A file could not be opened or decoded. The message is "PATH: REASON".

    Attributes:
        path: The path, as the caller passed it.
        reason: The message without the path.
    """

    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(path, reason)  # pickle rebuilds an exception from these arguments
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class CorruptImageError(InputError):
    """An image file is truncated or damaged."""

    def __str__(self) -> str:
        return "truncated or damaged image" + (f" ({self.args[0]})" if self.args else "")


class UnsupportedFeatureError(InputError):
    """An image file is valid, but uses a feature of its format that no decoder implements."""

    def __str__(self) -> str:
        return (
            f"uses a feature of its format that edgehub cannot read ({self.args[0]}); save it as PNG or TIFF"
        )


def check_image_size(size: tuple[int, int], max_pixels: int) -> None:
    """Raise an InputError if `size`, as (width, height), exceeds `max_pixels`."""
    width, height = size
    if width * height > max_pixels:
        raise InputError(
            f"{width}x{height} is over the limit of {max_pixels / 1e6:g} megapixels; "
            f"increase {format_parameter('max_megapixels')}"
        )


@contextmanager
def prefix_errors_with_path(path: PathLike) -> Iterator[None]:
    """Convert an InputError or OSError in the block to a FileReadError, unless it already names a file."""
    try:
        yield
    except (InputError, OSError) as error:
        has_prefix = str(error).startswith(f"{path}")
        names_other_file = getattr(error, "filename", None) not in (None, os.fspath(path))
        if has_prefix or names_other_file:
            raise
        raise FileReadError(path, getattr(error, "strerror", None) or str(error)) from error
