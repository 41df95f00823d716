"""The cellular automaton of arXiv:2510.26509.

For each pixel, phi is the sum of its absolute differences from the neighbours that the rule selects. Its
fuzzy membership is mu = phi / (delta + phi), and the pixel is an edge if mu > tau.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from edgehub.toolkit import check_range

_BIT_LAYOUT = np.array(
    [
        [20, 21, 22, 23, 24],
        [19, 6, 7, 8, 9],
        [18, 5, 0, 1, 10],
        [17, 4, 3, 2, 11],
        [16, 15, 14, 13, 12],
    ]
)
CELL_OFFSETS = [(index // 5 - 2, index % 5 - 2) for index in _BIT_LAYOUT.argsort(axis=None).tolist()]
"""The (row, column) offset of each bit of a rule. Bit 0 is the centre cell, which has no effect."""
_MAX_PHI = 24 * 255
_STRIP_PIXELS = 1 << 17  # a strip and its sums fit in the CPU cache


def count_rule_bits(radius: int) -> int:
    return (2 * radius + 1) ** 2


def compute_max_rule(radius: int) -> int:
    return 2 ** count_rule_bits(radius) - 1


@dataclass(frozen=True)
class Automaton:
    """One set of parameters. `rule` is a bit mask over `CELL_OFFSETS`."""

    radius: int
    delta: float
    tau: float
    rule: int

    def __post_init__(self) -> None:
        check_range("radius", self.radius, 1, 2)
        check_range("delta", self.delta, 0, 255)
        check_range("tau", self.tau, 0, 1)
        check_range("rule", self.rule, 0, compute_max_rule(self.radius))

    @cached_property
    def membership_table(self) -> np.ndarray:
        """The membership mu, indexed by phi."""
        phi = np.arange(1, _MAX_PHI + 1)
        return np.concatenate([[0], phi / (self.delta + phi)])

    @cached_property
    def phi_threshold(self) -> int:
        """The largest phi of a non-edge pixel. `delta` and `tau` affect the binary map only through it."""
        return int(self.membership_table.searchsorted(self.tau, "right")) - 1

    @cached_property
    def neighbour_offsets(self) -> list[tuple[int, int]]:
        return [offset for bit, offset in enumerate(CELL_OFFSETS) if bit and self.rule >> bit & 1]

    def detect_edges(self, grey: np.ndarray, border_type: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        """Return the binary edge map, as 0 or 255, of a uint8 image of shape (H, W)."""
        if self.phi_threshold >= 255:
            is_edge = self.compute_phi(grey, np.uint16, border_type) > self.phi_threshold
            return is_edge.view(np.uint8) * np.uint8(255)
        # Saturating uint8 sums are faster, and exact up to any threshold below 255.
        phi = self.compute_phi(grey, np.uint8, border_type)
        return cv2.threshold(phi, self.phi_threshold, 255, cv2.THRESH_BINARY)[1]

    def compute_membership(self, grey: np.ndarray) -> np.ndarray:
        return self.membership_table.astype(np.float32)[self.compute_phi(grey, np.uint16)]

    def compute_phi(
        self, grey: np.ndarray, dtype: type, border_type: int = cv2.BORDER_REPLICATE
    ) -> np.ndarray:
        """Return phi for each pixel, saturated at the maximum of `dtype`."""
        height, width = grey.shape
        radius = self.radius
        # In the flattened image, each neighbour is at a constant offset.
        stride = width + 2 * radius
        flat = cv2.copyMakeBorder(grey, radius, radius + 1, radius, radius, border_type).reshape(1, -1)
        phi = np.zeros((1, height * stride), dtype)
        for strip_start in range(0, phi.size, _STRIP_PIXELS):
            strip = phi[:, strip_start : strip_start + _STRIP_PIXELS]
            centre_start = strip_start + radius * stride + radius
            centre = flat[:, centre_start : centre_start + strip.size]
            for row_offset, column_offset in self.neighbour_offsets:
                neighbour_start = centre_start + row_offset * stride + column_offset
                difference = cv2.absdiff(centre, flat[:, neighbour_start : neighbour_start + strip.size])
                cv2.add(strip, difference.astype(dtype, copy=False), strip)
        return phi.reshape(height, stride)[:, :width]
