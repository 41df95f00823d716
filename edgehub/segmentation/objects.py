"""Chooses a picture's objects, and its ground, among the regions of a hierarchy."""

from functools import cached_property

import numpy as np

from edgehub.segmentation.backdrop import find_backdrop, find_walls, without_leaks
from edgehub.segmentation.detail import DEFAULT_DETAIL, DetailHierarchy
from edgehub.segmentation.grouping import split_at_necks, whole_objects
from edgehub.segmentation.hierarchy import RegionHierarchy
from edgehub.segmentation.patches import LARGE, PLUMP, RegionGraph, as_channels, misfits, weighted_median

_FAINT_PICTURE = 0.8  # the level is at most this share of the strength of the picture's own strong borders
_FAINTEST = 0.4  # and at least this share of the threshold, or noise would be objects

# As shares of that level.
_PARTS = 0.6  # the cut whose regions are judged by form and colour
_CELLS = 0.9  # the cut that serves where there is no ground
_FIRM = 1.2  # an outline that vouches for a small object

_SPECK = 12  # pixels
_SMALL = 0.005  # of the picture
_MINOR, _MINOR_CELL = 0.08, 0.03  # of the usual object; cells that fill a section differ more in size
_ALONE = 0.5  # an object lies alone if it has less border with others, for each pixel with what it lies on


class ObjectSegmentation:
    """A picture's objects at any detail. What all details have in common is worked out once.

    Args:
        hierarchy: The regions of `edges`.
        edges: The map, as float32.
        image: The picture, at any size. Without it, no colour tells a hole from an object.
        threshold: The detector's default threshold.

    Attributes:
        detail: The default. The dial is scaled for each picture, so that its middle gives what suits it.
        level: The strength that counts as a clear border in this picture.
    """

    detail = DEFAULT_DETAIL

    def __init__(
        self, hierarchy: RegionHierarchy, edges: np.ndarray, image: np.ndarray | None, threshold: float
    ) -> None:
        strengths, lengths = hierarchy.boundaries.strengths, hierarchy.boundaries.sums[:, 1]
        strong = weighted_median(strengths, lengths * strengths**2)
        self.level = min(max(_FAINT_PICTURE * strong, _FAINTEST * threshold), threshold)
        self._hierarchy = hierarchy
        channels = as_channels(np.zeros(edges.shape, np.uint8) if image is None else image, edges.shape)
        self._natural = _choose(hierarchy, channels, self.level)

    def compute_labels(self, detail: float | None = None) -> np.ndarray:
        """The objects, numbered from 1, as int32 at the map's size; 0 is the ground.

        Args:
            detail: From 0 for few objects to 1 for many. By default, `self.detail`.
        """
        return (
            self._natural.copy()
            if detail is None or detail == DEFAULT_DETAIL
            else self._dial.compute_labels(detail)
        )

    @cached_property
    def _dial(self) -> DetailHierarchy:
        return DetailHierarchy(self._hierarchy, self._natural, _SPECK)


def find_objects(
    hierarchy: RegionHierarchy,
    edges: np.ndarray,
    image: np.ndarray | None,
    threshold: float,
    detail: float | None = None,
) -> np.ndarray:
    """`Objects.labels`, where one detail is all that is wanted."""
    return ObjectSegmentation(hierarchy, edges, image, threshold).compute_labels(detail)


def _choose(hierarchy: RegionHierarchy, image: np.ndarray, level: float) -> np.ndarray:
    basins = RegionGraph.from_labels(hierarchy.basins, hierarchy.boundaries, hierarchy.strength, image)
    parts = basins.regrouped(hierarchy.label_basins([_PARTS * level])[0])
    parts, (ground, sheet, gaps, _) = without_leaks(basins, parts, find_backdrop(parts, image))
    if ground.any() or sheet.any():
        groups = whole_objects(parts, ground | sheet, gaps, level)
        groups = np.unique(np.where(sheet, -1, groups), return_inverse=True)[1]  # with its shadows
        objects, is_ground = parts.regrouped(groups), np.bincount(groups, ~(ground | gaps)) == 0
        is_counted, minor = ~is_ground & (np.bincount(groups, sheet) == 0), _MINOR
    else:
        objects = basins.regrouped(hierarchy.label_basins([_CELLS * level])[0])
        is_ground = find_walls(objects)
        is_counted, minor = ~is_ground, _MINOR_CELL
    ground_areas, areas = basins.areas * is_ground[objects.basin_regions], objects.areas[is_counted]

    def ground_of(patches: RegionGraph) -> np.ndarray:
        return np.bincount(patches.basin_regions, ground_areas) > patches.areas / 2

    least = minor * weighted_median(areas, areas)
    objects = objects.absorb_regions(lambda patches: _find_scraps(patches, ground_of(patches), least, level))
    return split_at_necks(objects, ground_of(objects))


def _find_scraps(patches: RegionGraph, is_ground: np.ndarray, least: float, level: float) -> np.ndarray:
    """What is too slight to be an object. A small one stays if it lies alone in a whole, firm outline."""
    is_base = is_ground | (patches.areas > LARGE * patches.basins.size)
    outline, outer = patches.along(patches.sides().strengths, is_base)
    is_alone, is_firm = patches.perimeters - outer < _ALONE * outer, outline > _FIRM * level
    is_minor = (patches.areas < least) & ~(is_alone & is_firm & (patches.frames == 0))
    is_stain = is_alone & ~is_firm & (misfits(patches.sums) > PLUMP)
    is_small = patches.areas < _SMALL * patches.basins.size
    return (patches.areas < _SPECK) | ~is_ground & is_small & (is_minor | is_stain)
