"""The label image that the `label_image` option supplies to `outline`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgehub.errors import InputError, format_parameter
from edgehub.io.images import LoadedImage, is_path, load_image
from edgehub.io.outputs import compute_checksum
from edgehub.segmentation.label_reading import read_labels


@dataclass(frozen=True, eq=False)
class LabelInput:
    labels: np.ndarray
    """(H, W) stored values, covering the uncropped image."""
    files: tuple[Path, ...]
    """Its file, if it has one. It is an input, so it must not be overwritten."""

    @classmethod
    def load(cls, source: Any) -> Self:
        """Read a path, a file's bytes, a PIL image, an array or a tensor."""
        labels = read_labels(load_image(source, range_option="type")).copy()
        return cls(labels, (Path(source),) if is_path(source) else ())

    def compute_key(self) -> tuple[object, ...]:
        """Return what identifies the labels, for `skip_existing`."""
        return self.labels.shape, compute_checksum(self.labels.data)

    def attach_to(self, loaded_image: LoadedImage) -> LoadedImage:
        """Return the uncropped image with these labels.

        Raises:
            InputError: Their sizes differ.
        """
        height, width = loaded_image.image.shape[:2]
        if self.labels.shape != (height, width):
            raise InputError(
                f"{format_parameter('label_image')} is {self.labels.shape[1]}x{self.labels.shape[0]}, "
                f"which does not match the {width}x{height} image"
            )
        return loaded_image._replace(labels=self.labels)
