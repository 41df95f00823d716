"""A division of a picture into regions, with the sums from which their sizes, forms and colours follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgehub._utils.jit import compiled
from edgehub.imaging.conversion import resize, to_uint8
from edgehub.segmentation.hierarchy import RegionBoundaries, label_graph_components

MOMENTS = 6  # the first columns of the sums: 1, x, y, xx, xy, yy
_FRAME, _WEIGHT, _COLOUR = range(MOMENTS, MOMENTS + 3)
_SLENDER = 2.5  # times longer than wide

PLAIN, PLUMP = 0.025, 0.06
"""The misfits below which a region is an ellipse, and is roughly one. A square has 0.045."""
LARGE = 0.15
"""From this share of the picture on, a region is scenery rather than one thing among others."""


class Sides(NamedTuple):
    """Each border, as seen from both of its patches."""

    own: np.ndarray
    other: np.ndarray
    strengths: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """Regions that can be joined without a look at their pixels."""

    basins: np.ndarray
    basin_regions: np.ndarray
    """The patch of each basin."""
    boundaries: RegionBoundaries
    sums: np.ndarray

    @classmethod
    def from_labels(
        cls, basins: np.ndarray, borders: RegionBoundaries, strength: np.ndarray, image: np.ndarray
    ) -> "RegionGraph":
        """One patch for each basin. `image` is from `as_channels`."""
        sums = _summed(basins, strength, image)
        return cls(basins, np.arange(len(sums), dtype=np.int32), borders, sums)

    @property
    def region_count(self) -> int:
        return len(self.sums)

    @property
    def areas(self) -> np.ndarray:
        return self.sums[:, 0]

    @property
    def perimeters(self) -> np.ndarray:
        """In sides of pixels, without the frame."""
        return np.bincount(
            self.boundaries.pairs.ravel(), self.boundaries.sums[:, 1].repeat(2), self.region_count
        )

    @property
    def centres(self) -> np.ndarray:
        return self.sums[:, 1:3] / self.sums[:, :1]

    @property
    def frames(self) -> np.ndarray:
        """The share of the picture's frame that each lies along."""
        return self.sums[:, _FRAME] / (2 * sum(self.basins.shape))

    @property
    def colours(self) -> np.ndarray:
        """The mean colours, away from edges."""
        return self.sums[:, _COLOUR:] / self.sums[:, _WEIGHT, None]

    def paint_regions(self, values: np.ndarray) -> np.ndarray:
        """A picture in which each patch has its value."""
        return values[self.basin_regions].take(self.basins)

    def regrouped(self, groups: np.ndarray) -> "RegionGraph":
        sums = np.column_stack([np.bincount(groups, column) for column in self.sums.T])
        return RegionGraph(
            self.basins, groups[self.basin_regions], self.boundaries.merge_regions(groups), sums
        )

    def sides(self) -> Sides:
        pairs = self.boundaries.pairs
        strengths, lengths = self.boundaries.strengths, self.boundaries.sums[:, 1]
        return Sides(pairs.ravel(), pairs[:, ::-1].ravel(), strengths.repeat(2), lengths.repeat(2))

    def along(self, values: np.ndarray | float, beside: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """Each patch's mean of `values` along its `sides`, or only `beside` some; and their length."""
        own, other, _, lengths = self.sides()
        lengths = lengths if beside is None else lengths * beside[other]
        total, length = (np.bincount(own, part, self.region_count) for part in (values * lengths, lengths))
        return total / np.maximum(length, 1), length

    def islands(self, is_sea: np.ndarray) -> np.ndarray:
        """A number for each set of patches that touch. Each marked patch is a set of its own."""
        return label_graph_components(self.region_count, self.boundaries.exclude_regions(is_sea).pairs)

    def absorb_regions(self, is_minor: Callable[["RegionGraph"], np.ndarray]) -> "RegionGraph":
        """With each minor patch given to the neighbour from which it is least divided, until none is left."""
        patches = self
        while True:
            own, other, strengths, lengths = patches.sides()
            rows = np.flatnonzero(is_minor(patches)[own])
            if not len(rows):
                return patches
            rows = rows[np.argsort(strengths[rows] / lengths[rows] ** 0.25)]
            rows = rows[np.unique(own[rows], return_index=True)[1]]
            patches = patches.regrouped(
                label_graph_components(patches.region_count, np.column_stack([own[rows], other[rows]]))
            )


def axes(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The half axes, long and short, of the ellipse that has each region's moments."""
    x, y, xx, xy, yy = (sums[:, 1:MOMENTS] / sums[:, :1]).T
    xx, xy, yy = xx - x * x + 1 / 12, xy - x * y, yy - y * y + 1 / 12
    mean, difference = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return 2 * np.sqrt(mean + difference), 2 * np.sqrt(np.maximum(mean - difference, 1 / 12))


def fullness(sums: np.ndarray) -> np.ndarray:
    """The share of that ellipse's area that each has: 1 for an ellipse, and less for any other form."""
    long, short = axes(sums)
    return sums[:, 0] / (np.pi * long * short)


def misfits(sums: np.ndarray) -> np.ndarray:
    """By what share of its area each region fails to be a plump ellipse."""
    long, short = axes(sums)
    return 1 - sums[:, 0] / (np.pi * long * short) * np.minimum(1, _SLENDER * short / long) ** 0.25


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(passed, passed[-1] / 2)]]) if len(values) else 0.0


def as_channels(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The picture at a map's size, in the form for which the sums are compiled: uint8 (H, W, channels)."""
    return np.require(to_uint8(resize(image, shape)), None, ["C", "W"]).reshape(*shape, -1)


def compute_mean_colours(labels: np.ndarray, image: np.ndarray, count: int) -> np.ndarray:
    """Opaque RGBA as uint8, for `count` labels from 0. The picture may have any size."""
    sums = _summed(labels, np.zeros(labels.shape, np.float32), as_channels(image, labels.shape))
    colours = np.full((count, 4), 255, np.uint8)
    colours[: len(sums), :3] = np.rint(sums[:, _COLOUR:] / np.maximum(sums[:, _WEIGHT, None], 1))
    return colours


def _summed(labels: np.ndarray, strength: np.ndarray, image: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max() + 1, _COLOUR + image.shape[2]))
    _add_pixels(sums, labels, strength, image)
    return sums


@compiled
def _add_pixels(sums: np.ndarray, basins: np.ndarray, strength: np.ndarray, image: np.ndarray) -> None:
    height, width, channels = image.shape
    for y in range(height):
        for x in range(width):
            i, weight = basins[y, x], (1.01 - strength[y, x]) ** 2  # an edge has mixed colours
            sums[i, 0] += 1
            sums[i, 1] += x
            sums[i, 2] += y
            sums[i, 3] += x * x
            sums[i, 4] += x * y
            sums[i, 5] += y * y
            sums[i, _FRAME] += (x == 0) + (x == width - 1) + (y == 0) + (y == height - 1)
            sums[i, _WEIGHT] += weight
            for c in range(channels):
                sums[i, _COLOUR + c] += weight * image[y, x, c]
