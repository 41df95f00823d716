"""The options of FDC-Xception, which cover all of the paper's variants."""

import re
from dataclasses import dataclass
from typing import Literal

from edgehub import UsageError

CHANNEL_COUNTS = {
    "tiny": (8, 16, 16, 32, 48, 64),
    "base": (16, 32, 48, 96, 160, 192),
    "paper": (32, 64, 96, 128, 256, 256),
}
_LAYER_COUNT = 11
EXIT_DILATIONS = (1, 2, 4)
_STEM_LAYER_COUNT = 2
_PATTERN_GROUP = re.compile(r"(\[[CARDV,]+\]|[CARDV]+)(?:[X*\u00d7](\d{1,2}))?")


@dataclass(frozen=True)
class Architecture:
    """A variant of the network. The field names are documented options and stored keys.

    Args:
        width: The channel counts; see `CHANNEL_COUNTS`.
        pattern: The convolution types, in the paper's notation.
        theta1: The weight of the plain term of a fusion difference convolution.
        theta2: The weight of its difference term.
        csam: Whether the blocks have a compact spatial attention module.
        upsampler: The type of the upsampling blocks.
    """

    width: Literal["tiny", "base", "paper"] = "base"
    pattern: str = "[C,A]x2-[R,D]"
    theta1: float = 0.3
    theta2: float = 0.7
    csam: bool = True
    upsampler: Literal["deconv", "bilinear", "unpool", "none"] = "deconv"

    def __post_init__(self) -> None:
        _ = self.convolution_types  # validates the pattern

    @property
    def convolution_types(self) -> str:
        """One letter for each 3x3 layer. The pattern starts after the stem, unless it is too long."""
        groups = [
            _PATTERN_GROUP.fullmatch(group) for group in self.pattern.upper().replace(" ", "").split("-")
        ]
        letters = "".join(re.sub(r"\W", "", group[1]) * int(group[2] or 1) for group in groups if group)
        if not all(groups) or not 1 <= len(letters) <= _LAYER_COUNT:
            raise UsageError(
                f"pattern must name 1 to {_LAYER_COUNT} layers of C, A, R, D or V, "
                f"as in CACARD or [C,A]x2-[R,D], got {self.pattern!r}"
            )
        return ("V" * min(_STEM_LAYER_COUNT, _LAYER_COUNT - len(letters)) + letters).ljust(_LAYER_COUNT, "V")

    @property
    def receptive_radius(self) -> int:
        """The radius of the receptive field, in pixels."""
        spacings = (1, 2, 2, 2, 4, 4, 8, 8, *(16 * dilation for dilation in EXIT_DILATIONS))
        convolutions = sum(
            spacing * (2 if letter == "R" else 1)
            for letter, spacing in zip(self.convolution_types, spacings, strict=True)
        )
        attention, pooling, upsampling, fusion = 2 + 4 + 8, 2 + 4 + 8, 16 + 8 + 4, 2 + 2
        return convolutions + attention + pooling + upsampling + fusion
