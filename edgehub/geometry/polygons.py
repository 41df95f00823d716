"""A ragged array of polygons with holes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray, compute_offsets
from edgehub.geometry.transform import Transform


class PolygonArray(NamedTuple):
    """P valid polygons that do not overlap.

    Neighbours have identical points along a shared boundary, with a corner and a junction at each end of it.
    Points on the image border lie exactly on it, half a pixel beyond the outermost pixel centres.

    Attributes:
        rings: Closed lines with all columns: each polygon's exterior ring, followed by its holes.
        offsets: (P + 1,): the index of each polygon's exterior ring, followed by the number of rings.
        colours: Uint8, (P, 4), as RGBA.
    """

    rings: PolylineArray
    offsets: np.ndarray
    colours: np.ndarray

    @classmethod
    def concatenate(cls, arrays: Sequence["PolygonArray"]) -> "PolygonArray":
        rings = PolylineArray.concatenate([array.rings for array in arrays])
        counts = np.concatenate([np.diff(array.offsets) for array in arrays])
        return cls(rings, compute_offsets(counts), np.concatenate([array.colours for array in arrays]))

    def get_polygon_indices(self) -> np.ndarray:
        """Return the index of the polygon that each ring belongs to."""
        return np.repeat(np.arange(len(self.colours)), np.diff(self.offsets))

    def apply_transform(self, transform: Transform) -> "PolygonArray":
        return self._replace(rings=self.rings.apply_transform(transform))

    def select(self, selection: np.ndarray | slice) -> "PolygonArray":
        """Return the polygons that a boolean mask, a slice or an index array selects, in that order."""
        counts = np.diff(self.offsets)[selection]
        offsets = compute_offsets(counts)
        rings = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][selection] - offsets[:-1], counts)
        return PolygonArray(self.rings.select(rings), offsets, self.colours[selection])


EMPTY_POLYGONS = PolygonArray(EMPTY_POLYLINES, np.zeros(1, np.int64), np.zeros((0, 4), np.uint8))
