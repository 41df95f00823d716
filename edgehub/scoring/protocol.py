"""The parameters of the boundary benchmark."""

import math
import re
from dataclasses import dataclass

import numpy as np

from edgehub.errors import UsageError, check_range, format_parameter

Tolerance = float | str
"""A fraction of the image diagonal, or a distance in pixels, such as "2px"."""

THRESHOLD_EPSILON = 1e-7
"""The margin that makes a value such as 51/255, which float32 rounds, compare as equal to its threshold."""

# The cost of matching grows with the square of the tolerance.
_MAX_TOLERANCE_FRACTION = 0.1
_MAX_TOLERANCE_PX = 100


@dataclass(frozen=True)
class Protocol:
    """The parameters that determine a boundary score.

    Attributes:
        max_dist: The maximum distance between matched pixels.
        thresholds: The number of thresholds, from 1 to 1000.
        nms: Whether non-maximum suppression is applied to maps that are not declared thin.
        thinning: Whether thresholded maps are thinned before matching.
    """

    max_dist: Tolerance = 0.0075
    thresholds: int = 99
    nms: bool = True
    thinning: bool = True

    def __post_init__(self) -> None:
        # Protocols are compared and stored, so each value is converted to a canonical form.
        object.__setattr__(self, "max_dist", _parse_tolerance(self.max_dist))
        object.__setattr__(self, "thresholds", int(self.thresholds))
        object.__setattr__(self, "nms", bool(self.nms))
        object.__setattr__(self, "thinning", bool(self.thinning))
        check_range("thresholds", self.thresholds, 1, 1000)

    @property
    def threshold_values(self) -> np.ndarray:
        """The thresholds, evenly spaced in (0, 1) and ascending."""
        return np.arange(1, self.thresholds + 1) / (self.thresholds + 1)


def compute_match_radius(max_dist: Tolerance, shape: tuple[int, ...]) -> float:
    """Convert a tolerance to pixels, for an image of shape (H, W)."""
    return float(max_dist.removesuffix("px")) if isinstance(max_dist, str) else max_dist * math.hypot(*shape)


def _parse_tolerance(max_dist: Tolerance) -> Tolerance:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) *(px)?", str(max_dist).strip().lower())
    if not match or float(match[1]) > (_MAX_TOLERANCE_PX if match[2] else _MAX_TOLERANCE_FRACTION):
        raise UsageError(
            f"{format_parameter('max_dist', max_dist)} is invalid: expected a fraction of the image diagonal "
            f"up to {_MAX_TOLERANCE_FRACTION}, or up to {_MAX_TOLERANCE_PX} pixels, as in 2px"
        )
    return f"{float(match[1]):g}px" if match[2] else float(match[1])
