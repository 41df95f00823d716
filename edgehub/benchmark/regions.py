"""Converts edge maps to the region hierarchies and objects that `edgehub.scoring.regions` scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from edgehub.scoring.protocol import THRESHOLD_EPSILON
from edgehub.scoring.regions import RegionCounts, count_regions
from edgehub.segmentation.hierarchy import RegionHierarchy, label_graph_components
from edgehub.segmentation.objects import find_objects


@dataclass(frozen=True)
class EdgeMapSegmentation:
    """The regions and objects that `edgehub outline` derives from a float32 edge map of `image`."""

    edges: np.ndarray
    image: np.ndarray
    is_thin: bool = False

    @cached_property
    def hierarchy(self) -> RegionHierarchy:
        return RegionHierarchy.from_edge_map(self.edges, self.image, self.is_thin)

    def segment_objects(self, threshold: float) -> np.ndarray:
        """Return the object labels at a threshold, (H, W), with 0 for the background."""
        return find_objects(self.hierarchy, self.edges, self.image, threshold)

    def count_regions(self, segmentations: np.ndarray, thresholds: np.ndarray) -> RegionCounts:
        """Compare the hierarchy at each threshold with the annotators' labels, (annotators, H, W)."""
        basin_labels = (self.hierarchy.label_basins([threshold])[0] for threshold in thresholds)
        return count_regions(self.hierarchy.basins, basin_labels, segmentations)


def count_ucm_regions(ucm2: np.ndarray, segmentations: np.ndarray, thresholds: np.ndarray) -> RegionCounts:
    """Compare an ultrametric contour map (UCM) at each threshold with the annotators' segmentations.

    Args:
        ucm2: A UCM of shape (2H + 1, 2W + 1). Odd rows and columns are pixels, and the cells between them
            contain the boundary strengths.
        segmentations: Non-negative labels, (annotators, H, W).
        thresholds: The thresholds, in ascending order.
    """
    thresholds = (thresholds + THRESHOLD_EPSILON).astype(np.float32)
    basin_count, components = cv2.connectedComponents((ucm2 <= thresholds[0]).view(np.uint8))
    basins = np.ascontiguousarray(components[1::2, 1::2])
    # Each boundary is packed into one key: the first threshold index that removes it, and its two basins.
    keys = []
    for first, second, strengths in (
        (basins[:, :-1], basins[:, 1:], ucm2[1::2, 2:-1:2]),
        (basins[:-1], basins[1:], ucm2[2:-1:2, 1::2]),
    ):
        is_boundary = first != second
        levels = np.searchsorted(thresholds, strengths[is_boundary])
        keys.append((levels * basin_count + first[is_boundary]) * basin_count + second[is_boundary])
    key_shape = (len(thresholds) + 1, basin_count, basin_count)
    merge_levels, *basin_columns = np.unravel_index(np.unique(np.concatenate(keys)), key_shape)
    basin_pairs = np.column_stack(basin_columns).astype(np.int32)

    def iter_basin_labels() -> Iterator[np.ndarray]:
        for merge_count in np.searchsorted(merge_levels, np.arange(len(thresholds)), "right"):
            yield label_graph_components(basin_count, basin_pairs[:merge_count])

    return count_regions(basins, iter_basin_labels(), segmentations)
