"""Seeded image degradations, for measuring robustness: noise, blur and JPEG compression."""

import io
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from edgehub.errors import make_unknown_name_error
from edgehub.imaging.conversion import to_float, to_uint8


class DegradationKind(NamedTuple):
    """The meaning of a degradation's strength, and its values from the mildest to the most severe."""

    parameter: str
    strengths: tuple[int, ...]


DEGRADATION_KINDS = {
    "noise": DegradationKind("sigma in 8-bit levels", (10, 20, 40)),
    "blur": DegradationKind("sigma in pixels", (1, 2, 4)),
    "jpeg": DegradationKind("quality", (40, 15, 5)),
}


class Degradation(NamedTuple):
    """One kind of degradation at one strength."""

    kind: str
    strength: int

    @property
    def label(self) -> str:
        """The title of its column in tables, such as "noise 10"."""
        return f"{self.kind} {self.strength}"

    def degrade_image(self, image: np.ndarray, sample_id: str) -> np.ndarray:
        """Return a degraded copy of a uint8 or float32 image, with the same shape and dtype.

        The noise is seeded by `sample_id` alone, so every detector and every subset gets the same pixels.
        """
        if self.kind == "jpeg":
            encoded = io.BytesIO()
            Image.fromarray(to_uint8(image)).save(encoded, "JPEG", quality=self.strength)
            degraded = np.array(Image.open(encoded))
        elif self.kind == "blur":
            degraded = cv2.GaussianBlur(to_float(image), (0, 0), self.strength).clip(0, 1)
        else:
            # NumPy freezes this generator's stream, so scores stay comparable between its releases.
            rng = np.random.RandomState(zlib.crc32(sample_id.encode(errors="backslashreplace")))
            noise = rng.normal(0, self.strength / 255, image.shape).astype(np.float32)
            degraded = (to_float(image) + noise).clip(0, 1)
        return to_uint8(degraded) if image.dtype == np.uint8 else to_float(degraded)


def parse_degradations(names: Iterable[str]) -> list[Degradation]:
    """Return every strength of the named kinds. Each item is a kind, "all", or several separated by commas.

    Raises:
        UsageError: If a kind is unknown.
    """
    requested = {name.strip().lower() for item in names for name in item.split(",")}
    if unknown := requested - {*DEGRADATION_KINDS, "all"}:
        raise make_unknown_name_error("degradation", min(unknown), [*DEGRADATION_KINDS, "all"])
    return [
        Degradation(name, strength)
        for name, kind in DEGRADATION_KINDS.items()
        if requested & {name, "all"}
        for strength in kind.strengths
    ]
