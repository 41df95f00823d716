"""The `detail` parameter of `outline`: nested segmentations, coarser or finer than an image's default."""

import numpy as np

from edgehub.geometry.components import label_components
from edgehub.segmentation.hierarchy import (
    RegionBoundaries,
    RegionHierarchy,
    build_merge_tree,
    label_graph_components,
    merge_by_average_linkage,
)
from edgehub.segmentation.patches import RegionGraph

DEFAULT_DETAIL = 0.5
"""The detail that gives an image's default segmentation."""

_FINEST_LEVEL = 0.05  # weaker boundaries are noise
_AREA_EXPONENT = 0.25  # of two equally strong boundaries, that of the smaller region is removed first


class DetailHierarchy:
    """One merge sequence, from superpixels through the default segmentation to a single object.

    Args:
        hierarchy: The hierarchy of the edge map.
        default_labels: Int32 (H, W) objects at `DEFAULT_DETAIL`, with 0 for the background.
        min_area: Minimum area of a superpixel, in pixels.
    """

    def __init__(self, hierarchy: RegionHierarchy, default_labels: np.ndarray, min_area: int) -> None:
        # The superpixels start as the intersections of the finest regions with the default objects.
        finest = hierarchy.cut_at_level(_FINEST_LEVEL)
        components = label_components(finest * np.int64(default_labels.max() + 1) + default_labels)[0]
        component_objects = np.zeros(components.max() + 1, np.int32)
        component_objects[components] = default_labels
        boundaries = RegionBoundaries.from_labels(components, hierarchy.strength)
        internal_boundaries = boundaries.select(np.equal(*component_objects[boundaries.pairs].T))
        blank_image = np.zeros((*components.shape, 1), np.uint8)
        graph = RegionGraph.from_labels(components, internal_boundaries, hierarchy.strength, blank_image)
        graph = graph.absorb_regions(lambda regions: regions.areas < min_area)

        self._superpixels = graph.paint_regions(np.arange(graph.region_count, dtype=np.int32))
        self._superpixel_areas = graph.areas
        self._superpixel_objects = np.zeros(graph.region_count, np.int32)
        self._superpixel_objects[graph.basin_regions] = component_objects
        self._superpixel_merges = _order_merges(graph.boundaries, graph.areas)
        object_areas = np.bincount(self._superpixel_objects, graph.areas)
        self._object_merges = _order_merges(boundaries.merge_regions(component_objects), object_areas)

    def compute_labels(self, detail: float) -> np.ndarray:
        """Return the int32 (H, W) objects at `detail` in [0, 1], with 0 for the background.

        The number of objects grows geometrically with `detail`, on either side of `DEFAULT_DETAIL`.
        """
        if detail < DEFAULT_DETAIL:
            labels = self._merge_objects(detail / DEFAULT_DETAIL)
        else:
            labels = self._split_objects((detail - DEFAULT_DETAIL) / (1 - DEFAULT_DETAIL))
        return labels.take(self._superpixels)

    def _merge_objects(self, exponent: float) -> np.ndarray:
        """Label the superpixels, from one object at `exponent` 0 to the default objects at 1."""
        object_count = int(self._superpixel_objects.max())
        merge_count = max(object_count - round(max(object_count, 1) ** exponent), 0)
        object_labels = label_graph_components(object_count + 1, self._object_merges[:merge_count])
        return object_labels[self._superpixel_objects]

    def _split_objects(self, exponent: float) -> np.ndarray:
        """Label the superpixels, from the default objects at `exponent` 0 to one object each at 1."""
        merges, superpixel_count = self._superpixel_merges, len(self._superpixel_areas)
        object_count = max(int(self._superpixel_objects.max()), 1)
        split_count = round(object_count * ((1 + len(merges) / object_count) ** exponent - 1))
        regions = label_graph_components(superpixel_count, merges[: len(merges) - split_count])

        # In each component of the background, the region of the largest superpixel remains background.
        components = label_graph_components(superpixel_count, merges)
        by_area = np.argsort(-self._superpixel_areas, kind="stable")
        largest = by_area[np.unique(components[by_area], return_index=True)[1]]
        is_object = np.ones(regions.max() + 1, bool)
        is_object[regions[largest[self._superpixel_objects[largest] == 0]]] = False
        return (np.cumsum(is_object, dtype=np.int32) * is_object)[regions]


def _order_merges(boundaries: RegionBoundaries, areas: np.ndarray) -> np.ndarray:
    """Return the average-linkage merges, reordered so that small regions merge earlier."""
    merges, levels = merge_by_average_linkage(boundaries, len(areas))
    children, node_areas = build_merge_tree(areas[:, None], merges)
    costs = levels * node_areas[children, 0].min(1) ** _AREA_EXPONENT
    return merges[np.argsort(costs, kind="stable")]
