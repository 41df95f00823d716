"""A ragged array of polylines, in the flat layout that vectorised and compiled code needs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from edgehub._utils.concurrency import map_in_threads
from edgehub.geometry.transform import Transform

T = TypeVar("T")

DEFAULT_TOLERANCE = 0.2
"""The maximum distance, in pixels, from a noise-free line's points to its fitted segments."""

COLUMNS = {
    "x": 0.0,
    "y": 0.0,
    "strength": 1.0,
    "width": 0.0,
    "tolerance": DEFAULT_TOLERANCE,
    "corner": 0.0,
    "junction": 0.0,
    "layer": 0.0,
}
"""The columns of `PolylineArray.points`, with their defaults. `edgehub.Line` describes them."""

_COLUMN_INDICES = {name: index for index, name in enumerate(COLUMNS)}
_LENGTH_COLUMNS = slice(_COLUMN_INDICES["width"], _COLUMN_INDICES["tolerance"] + 1)
_CHUNK_POINT_COUNT = 16000  # A chunk's temporary arrays then fit in the CPU cache.


class PolylineArray(NamedTuple):
    """L polylines with N points in total.

    Attributes:
        points: Float, (N, C): the first C of `COLUMNS`. Intermediate results often have only two or three.
        offsets: (L + 1,): the index of each line's first point, followed by N.
        closed: Boolean, (L,). A closed line does not repeat its first point.
    """

    points: np.ndarray
    offsets: np.ndarray
    closed: np.ndarray

    @classmethod
    def concatenate(cls, arrays: Sequence["PolylineArray"]) -> "PolylineArray":
        if not arrays:
            return EMPTY_POLYLINES
        points = np.concatenate([array.points for array in arrays])
        counts = np.concatenate([np.diff(array.offsets) for array in arrays])
        return cls(points, compute_offsets(counts), np.concatenate([array.closed for array in arrays]))

    def get_column(self, name: str) -> np.ndarray:
        """Return a writable view of one of `COLUMNS`."""
        return self.points[:, _COLUMN_INDICES[name]]

    def with_columns(self, **columns: np.ndarray | float) -> "PolylineArray":
        """Return a copy that has all `COLUMNS`, with each of `columns` set to a scalar or an (N,) array."""
        points = np.empty((len(self.points), len(COLUMNS)))
        points[:] = [*COLUMNS.values()]
        points[:, : self.points.shape[1]] = self.points
        for name, values in columns.items():
            points[:, _COLUMN_INDICES[name]] = values
        return self._replace(points=points)

    def get_line_indices(self) -> np.ndarray:
        """Return the index of the line that each point belongs to."""
        return np.repeat(np.arange(len(self.closed)), np.diff(self.offsets))

    def get_successor_indices(self) -> np.ndarray:
        """Return the index of each point's successor. The last point of an open line is its own successor."""
        successors = np.arange(1, len(self.points) + 1)
        successors[self.offsets[1:] - 1] = np.where(self.closed, self.offsets[:-1], self.offsets[1:] - 1)
        return successors

    def get_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each point and its successor."""
        return self.points, self.points[self.get_successor_indices()]

    def compute_lengths(self) -> np.ndarray:
        """Return each line's arc length."""
        if not len(self.closed):
            return np.zeros(0)
        starts, ends = self.get_edges()
        return np.add.reduceat(np.hypot(*(ends[:, :2] - starts[:, :2]).T), self.offsets[:-1])

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return each line's mean of `values`, (N,)."""
        return np.add.reduceat(1.0 * values, self.offsets[:-1]) / np.diff(self.offsets)

    def compute_quantiles(self, values: np.ndarray, quantile: float) -> np.ndarray:
        """Return each line's `quantile` of `values`, (N,), ignoring NaN and without interpolation."""
        sorted_values = values[np.lexsort((values, self.get_line_indices()))]
        valid_counts = np.add.reduceat(~np.isnan(values), self.offsets[:-1])
        return sorted_values[self.offsets[:-1] + (quantile * valid_counts).astype(int)]

    def apply_transform(self, transform: Transform) -> "PolylineArray":
        """Return a copy with transformed coordinates, and with widths and tolerances scaled to match."""
        points = self.points.copy()
        points[:, :2] = transform(points)
        points[:, _LENGTH_COLUMNS] *= transform.scale
        return self._replace(points=points)

    def rescale(self, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> "PolylineArray":
        """Return the lines for their image resized from `shape` to `new_shape`."""
        return self.apply_transform(Transform.from_resize(shape, new_shape))

    def select(self, selection: np.ndarray | slice) -> "PolylineArray":
        """Return the lines that a boolean mask, a slice or an index array selects, in that order."""
        counts = np.diff(self.offsets)[selection]
        offsets = compute_offsets(counts)
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][selection] - offsets[:-1], counts)
        return PolylineArray(self.points[rows], offsets, self.closed[selection].copy())

    def select_points(self, point_mask: np.ndarray, min_points: int = 2) -> "PolylineArray":
        """Return each run of at least `min_points` consecutive points in `point_mask` as a line."""
        lines = self.get_line_indices()
        is_start = point_mask & np.r_[True, ~point_mask[:-1] | (np.diff(lines) > 0)][: len(lines)]
        offsets = np.r_[np.flatnonzero(is_start[point_mask]), np.count_nonzero(point_mask)]
        counts, source_lines = np.diff(offsets), lines[is_start]
        closed = self.closed[source_lines] & (counts == np.diff(self.offsets)[source_lines])
        return PolylineArray(self.points[point_mask], offsets, closed).select(counts >= min_points)

    def map_chunks(self, function: Callable[["PolylineArray"], T], cost_factor: float = 1.0) -> list[T]:
        """Apply `function` to chunks of consecutive lines in parallel.

        The chunks do not depend on the thread count. `cost_factor` is the factor by which `function`
        multiplies the number of points.
        """
        firsts = np.flatnonzero(np.diff(self.offsets[:-1] * cost_factor // _CHUNK_POINT_COUNT, prepend=-1))
        chunks = (self.select(slice(*bounds)) for bounds in pairwise([*firsts, len(self.closed)]))
        return list(map_in_threads(function, chunks)) if len(firsts) > 1 else [function(self)]


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the offsets of a ragged array whose rows have `counts` elements."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


EMPTY_POLYLINES = PolylineArray(np.zeros((0, len(COLUMNS))), np.zeros(1, np.int64), np.zeros(0, bool))
