"""Hierarchical segmentation of an edge map: a watershed, followed by average-linkage region merging.

The result is an ultrametric contour map (Arbeláez et al., 2011): every cut through it gives closed regions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from edgehub._utils.jit import compiled, compiled_with
from edgehub.geometry.union_find import find_root
from edgehub.imaging.conversion import resize, to_float

# Weaker edge strengths are clamped to this, because their noise would only create more basins.
_MIN_STRENGTH = 0.02
# Merge a basin whose lowest saddle is below (1 + ratio) times its minimum: spurious minima form between
# close edges.
_MIN_BASIN_DEPTH_RATIO = 0.5
_SMOOTHING_SIGMA = 0.7  # pixels
# A blurred copy of the map closes gaps in edges. A larger weight would fill the valleys between close edges.
_GAP_CLOSING_SIGMA = 3  # pixels
_GAP_CLOSING_WEIGHT = 0.3
# A boundary below the first length, in pixels, may cross a narrow valley; one above the second does not.
_SHORT_BOUNDARY_LENGTHS = 12, 24
# Boundaries whose strengths differ by less are removed in one batch, before the means are updated.
_LEVEL_STEP = 1 / 200


class RegionBoundaries(NamedTuple):
    """The edges of a region adjacency graph. A pair of regions may be listed several times.

    Attributes:
        pairs: Int32 (N, 2) indices of the two regions.
        sums: Float64 (N, 2): each boundary's summed edge strength, and its length in pixel sides.
    """

    pairs: np.ndarray
    sums: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray, strength: np.ndarray) -> "RegionBoundaries":
        """Return one boundary for each pair of adjacent labels, measured on the (H, W) map `strength`."""
        first, second = find_boundary_pixel_pairs(labels)
        sums = np.ones((len(first), 2))
        sums[:, 0] = np.maximum(strength.ravel()[first], strength.ravel()[second])
        pairs = np.column_stack([labels.ravel()[first], labels.ravel()[second]])
        return cls(pairs, sums).merge_regions(np.arange(labels.max() + 1))

    def select(self, selection: np.ndarray) -> "RegionBoundaries":
        """Return the boundaries that a boolean mask or an index array selects."""
        return RegionBoundaries(self.pairs[selection], self.sums[selection])

    def exclude_regions(self, is_excluded: np.ndarray) -> "RegionBoundaries":
        """Return the boundaries that touch none of the regions in the boolean mask `is_excluded`."""
        return self.select(~is_excluded[self.pairs].any(1))

    def merge_regions(self, new_labels: np.ndarray) -> "RegionBoundaries":
        """Relabel region `i` as `new_labels[i]`, and return one boundary for each adjacent pair."""
        new_labels = new_labels.astype(np.int32, copy=False)
        return RegionBoundaries(*_aggregate_boundaries(self.pairs, self.sums, new_labels))

    @property
    def strengths(self) -> np.ndarray:
        """The mean edge strength along each boundary."""
        return self.sums[:, 0] / self.sums[:, 1]


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """Nested segmentations. A cut at a higher level only merges the regions of a lower one.

    Attributes:
        basins: Int32 (H, W) watershed basins, numbered from 0. Each is 4-connected.
        strength: The (H, W) edge map on which the boundaries were measured.
        boundaries: The boundaries between the basins.
        merges: (M, 2) pairs of basins whose regions are merged, in order.
        levels: (M,) mean strength of the boundary that each merge removes. It is non-decreasing, in [0, 1].
    """

    basins: np.ndarray
    strength: np.ndarray
    boundaries: RegionBoundaries
    merges: np.ndarray
    levels: np.ndarray

    @classmethod
    def from_edge_map(cls, edges: np.ndarray, image: np.ndarray | None = None, is_thin: bool = False) -> Self:
        """Build the hierarchy of an edge map.

        Args:
            edges: Float32 (H, W) edge strengths in [0, 1].
            image: The image, at any size. A gap in a thin edge is closed along the image's gradient.
            is_thin: Whether the map's edges are one pixel wide.
        """
        strength = cv2.GaussianBlur(edges, (0, 0), _SMOOTHING_SIGMA)
        blurred = cv2.GaussianBlur(edges, (0, 0), _GAP_CLOSING_SIGMA)
        if is_thin:
            elevation = strength + blurred
            strength = cv2.dilate(edges, np.ones((3, 3), np.uint8))
            if image is not None:
                elevation += _compute_gradient_magnitude(resize(image, edges.shape))
        else:
            elevation = np.maximum(strength, _GAP_CLOSING_WEIGHT * blurred)
        basins = compute_watershed(np.maximum(elevation, _MIN_STRENGTH), _MIN_BASIN_DEPTH_RATIO)
        boundaries = RegionBoundaries.from_labels(basins, strength)
        if not is_thin:
            _weaken_short_boundaries(boundaries, basins, strength)
        return cls(basins, strength, boundaries, *merge_by_average_linkage(boundaries, int(basins.max()) + 1))

    def __len__(self) -> int:
        return len(self.merges) + 1

    def label_basins(self, levels: Iterable[float]) -> np.ndarray:
        """Return each basin's region, numbered from 0, as int32 with a row for each of `levels`."""
        merge_counts = np.searchsorted(self.levels, list(levels), "right")
        return np.stack([label_graph_components(len(self), self.merges[:count]) for count in merge_counts])

    def cut_at_level(self, level: float) -> np.ndarray:
        """Return the int32 (H, W) regions, numbered from 1, whose boundaries are stronger than `level`."""
        return (self.label_basins([level])[0] + 1)[self.basins]


def _compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    """Return the change over two pixels, in the channel where it is largest."""
    smoothed = cv2.GaussianBlur(to_float(image), (0, 0), 1)
    magnitude = cv2.magnitude(cv2.Sobel(smoothed, -1, 1, 0, ksize=1), cv2.Sobel(smoothed, -1, 0, 1, ksize=1))
    return magnitude if magnitude.ndim == 2 else np.maximum.reduce(cv2.split(magnitude))


def _weaken_short_boundaries(boundaries: RegionBoundaries, basins: np.ndarray, strength: np.ndarray) -> None:
    """Blend the strength of short boundaries, in place, towards their power mean with exponent -2.

    A boundary across a narrow valley ends on strong edges at both sides, so its arithmetic mean is too high.
    """
    inverse_squares = 1 / np.square(np.maximum(strength, _MIN_STRENGTH))
    power_means = RegionBoundaries.from_labels(basins, inverse_squares).strengths ** -0.5
    totals, lengths = boundaries.sums.T
    totals += np.interp(lengths, _SHORT_BOUNDARY_LENGTHS, (1, 0)) * (power_means * lengths - totals)


def compute_watershed(elevation: np.ndarray, min_depth_ratio: float = 0.0) -> np.ndarray:
    """Compute the watershed transform by steepest descent.

    Args:
        elevation: Float32 (H, W) image.
        min_depth_ratio: A basin whose lowest saddle is below `1 + min_depth_ratio` times its minimum is
            merged into the deeper basin beyond that saddle.

    Returns:
        Int32 (H, W) basins, numbered from 0.
    """
    links, heights = _link_to_lowest_neighbour(elevation), elevation.ravel()
    basins = label_graph_components(elevation.size, links)
    minima = np.flatnonzero(links[:, 0] == links[:, 1])
    flood_levels = np.empty(len(minima), np.float32)
    flood_levels[basins[minima]] = heights[minima] * (1 + min_depth_ratio)

    first, second = find_boundary_pixel_pairs(basins.reshape(elevation.shape))
    saddles = np.maximum(heights[first], heights[second])
    pairs = np.column_stack([basins[first], basins[second]])
    flooded = np.flatnonzero(saddles < np.maximum(flood_levels[pairs[:, 0]], flood_levels[pairs[:, 1]]))
    flooded = flooded[np.argsort(saddles[flooded])]
    merges = _merge_shallow_basins(pairs[flooded], saddles[flooded], flood_levels)
    return label_graph_components(len(minima), merges).take(basins).reshape(elevation.shape)


@compiled
def _link_to_lowest_neighbour(elevation: np.ndarray) -> np.ndarray:
    """Pair each flat index with the lowest of itself and its 4-neighbours. Ties go to an earlier pixel."""
    height, width = elevation.shape
    links = np.empty((height * width, 2), np.int32)
    for y in range(height):
        for x in range(width):
            lowest, offset = elevation[y, x], 0
            if x and elevation[y, x - 1] <= lowest:
                lowest, offset = elevation[y, x - 1], -1
            if y and elevation[y - 1, x] <= lowest:
                lowest, offset = elevation[y - 1, x], -width
            if x + 1 < width and elevation[y, x + 1] < lowest:
                lowest, offset = elevation[y, x + 1], 1
            if y + 1 < height and elevation[y + 1, x] < lowest:
                offset = width
            index = y * width + x
            links[index, 0], links[index, 1] = index, index + offset
    return links


@compiled_with(find_root)
def _merge_shallow_basins(pairs: np.ndarray, saddles: np.ndarray, flood_levels: np.ndarray) -> np.ndarray:
    """Return the pairs of basins to merge, given `saddles` in ascending order. `pairs` is overwritten."""
    parents, merge_count = np.empty(len(flood_levels), np.int32), 0
    for i in range(len(parents)):
        parents[i] = i
    for i in range(len(pairs)):
        a, b = find_root(parents, pairs[i, 0]), find_root(parents, pairs[i, 1])
        deep, shallow = (a, b) if flood_levels[a] < flood_levels[b] else (b, a)
        if a != b and saddles[i] < flood_levels[shallow]:
            parents[shallow] = deep
            pairs[merge_count, 0], pairs[merge_count, 1] = a, b
            merge_count += 1
    return pairs[:merge_count]


def find_boundary_pixel_pairs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of flat indices, with an entry for each pair of 4-neighbours whose labels differ."""
    flat, width = labels.ravel(), labels.shape[1]
    left = np.flatnonzero(flat[:-1] != flat[1:])
    left = left[(left + 1) % width > 0]
    upper = np.flatnonzero(flat[:-width] != flat[width:])
    return np.concatenate([left, upper]), np.concatenate([left + 1, upper + width])


def merge_by_average_linkage(
    boundaries: RegionBoundaries, region_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge regions across the weakest boundary until none is left (agglomerative clustering).

    Returns:
        The int32 (M, 2) merges in order, each as one initial region from either side, and their (M,) levels.
    """
    merges, levels = [np.zeros((0, 2), np.int32)], [np.zeros(0)]
    representatives = np.arange(region_count, dtype=np.int32)  # an initial region in each current one
    while len(boundaries.pairs):
        strengths = boundaries.strengths
        batch = np.flatnonzero(strengths <= max(strengths.min() + _LEVEL_STEP, _MIN_STRENGTH))
        batch = batch[np.argsort(strengths[batch])]
        new_labels, is_merge = _union_pairs(len(representatives), boundaries.pairs[batch])
        merges.append(representatives[boundaries.pairs[batch[is_merge]]])
        levels.append(strengths[batch[is_merge]])
        new_representatives = np.empty(len(representatives) - is_merge.sum(), np.int32)
        new_representatives[new_labels] = representatives
        representatives, boundaries = new_representatives, boundaries.merge_regions(new_labels)
    return np.concatenate(merges), np.maximum.accumulate(np.concatenate(levels)).clip(0, 1)


def build_merge_tree(leaf_sums: np.ndarray, merges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build the dendrogram of a merge sequence. Its nodes are the N leaves, followed by the M merges.

    Args:
        leaf_sums: (N, F) additive features, such as areas.
        merges: (M, 2) pairs of leaves, in order.

    Returns:
        The (M, 2) child nodes of each merge, and the (N + M, F) features of all nodes.
    """
    parents, children = list(range(len(leaf_sums) + len(merges))), merges.tolist()
    sums = np.concatenate([leaf_sums, np.empty((len(merges), leaf_sums.shape[1]))])
    for node, pair in enumerate(children, len(leaf_sums)):
        for side, root in enumerate(pair):
            while parents[root] != root:  # with path compression
                parents[root], root = node, parents[root]
            parents[root], pair[side] = node, root
        sums[node] = sums[pair[0]] + sums[pair[1]]
    return np.array(children, int).reshape(-1, 2), sums


def label_graph_components(node_count: int, pairs: np.ndarray) -> np.ndarray:
    """Return each node's connected component, numbered from 0, in the graph whose edges are `pairs`."""
    return _union_pairs(node_count, np.ascontiguousarray(pairs, np.int32))[0]


@compiled_with(find_root)
def _union_pairs(node_count: int, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's component by union-find, and whether each pair merged two components."""
    parents, is_merge = np.empty(node_count, np.int32), np.empty(len(pairs), np.bool_)
    for i in range(node_count):
        parents[i] = i
    for i in range(len(pairs)):
        a, b = find_root(parents, pairs[i, 0]), find_root(parents, pairs[i, 1])
        parents[a if a > b else b] = b if a > b else a
        is_merge[i] = a != b
    component_count = 0
    for i in range(node_count):  # a parent precedes its children, so it already has its component
        is_root = parents[i] == i
        parents[i] = component_count if is_root else parents[parents[i]]
        component_count += is_root
    return parents, is_merge


@compiled
def _aggregate_boundaries(
    pairs: np.ndarray, sums: np.ndarray, new_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Each region has a linked list of its boundaries, so that duplicates are found without sorting.
    heads, output_rows = np.empty(len(new_labels), np.int32), np.empty(len(new_labels), np.int32)
    next_indices, row_count = np.empty(len(pairs), np.int32), 0
    new_pairs, new_sums = np.empty(pairs.shape, np.int32), np.empty(pairs.shape, np.float64)
    for region in range(len(new_labels)):
        heads[region] = output_rows[region] = -1
    for i in range(len(pairs)):
        a, b = new_labels[pairs[i, 0]], new_labels[pairs[i, 1]]
        if a != b:
            lower = a if a < b else b
            next_indices[i], heads[lower] = heads[lower], i
    for region in range(len(new_labels)):
        i, first_row = heads[region], row_count
        while i >= 0:
            neighbour = new_labels[pairs[i, 0]] + new_labels[pairs[i, 1]] - region
            if output_rows[neighbour] < first_row:
                output_rows[neighbour] = row_count
                new_pairs[row_count, 0], new_pairs[row_count, 1] = region, neighbour
                new_sums[row_count, 0] = new_sums[row_count, 1] = 0
                row_count += 1
            new_sums[output_rows[neighbour], 0] += sums[i, 0]
            new_sums[output_rows[neighbour], 1] += sums[i, 1]
            i = next_indices[i]
    return new_pairs[:row_count], new_sums[:row_count]
