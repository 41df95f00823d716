"""Tells the parts of one object from objects that touch, by their forms.

Of all the ways to cut a tree of merges, the one is taken whose regions are most like ellipses, after a price
for each cut. Costs and prices are in pixels.
"""

from collections.abc import Callable

import cv2
import numpy as np

from edgehub.segmentation.hierarchy import (
    RegionBoundaries,
    build_merge_tree,
    compute_watershed,
    label_graph_components,
    merge_by_average_linkage,
)
from edgehub.segmentation.patches import (
    LARGE,
    MOMENTS,
    PLAIN,
    PLUMP,
    RegionGraph,
    axes,
    misfits,
    weighted_median,
)

# As shares of the area that is cut.
_CUT = 0.02  # any cut
_WEAK_CUT = 0.15  # and this much more where the map shows no border at all
_CLUSTER = -0.03  # a cut between whole objects: a round cluster of them is no one object
_NECK = 0.03

_FIRM = 1.3  # times the level; from here on, a border's strength is no reason to join
_WHOLE = 20  # times the smaller part; no more of a cluster counts towards the price of cutting that off
_SEVERAL = 1.6  # times the usual area
_LOBE, _CLUMP = 0.4, (0.8, 20)  # times the usual area: the least part of a clump, and the clump itself
_EXAMPLES, _EXAMPLE_SHARE = 3, 0.25  # so many plain objects show what one looks like
_WAIST = 0.5  # pixels; the least by which a neck is narrower than its lobes, on each side
_WINDOW = 1.6  # times the long half axis, which holds all of a clump

Price = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Of each cut, from the strength of its border, the area of its smaller part, and that of both."""


def whole_objects(patches: RegionGraph, is_apart: np.ndarray, is_gap: np.ndarray, level: float) -> np.ndarray:
    """The object to which each patch belongs.

    Args:
        patches: Parts of objects.
        is_apart: These are joined to nothing.
        is_gap: These are left by themselves, at no price, where that improves an object's form.
        level: The strength of a clear border.
    """
    areas, large = patches.areas * ~(is_apart | is_gap), LARGE * patches.basins.size
    plump = areas * (misfits(patches.sums) < PLUMP)
    usual = weighted_median(areas, plump) if plump.sum() > areas.sum() / 2 else np.inf

    def price(strengths: np.ndarray, smaller: np.ndarray, both: np.ndarray) -> np.ndarray:
        weakness, near = np.maximum(1 - strengths / (_FIRM * level), 0), np.minimum(both, _WHOLE * smaller)
        prices = _CUT * np.sqrt(smaller * near) + _WEAK_CUT * weakness * near
        prices = np.where((both > _SEVERAL * usual) & (smaller > usual / 2), _CLUSTER * both, prices)
        return np.where((both > large) & (strengths > level), -both, prices)

    groups = _best_groups(patches, patches.boundaries.exclude_regions(is_apart), price, is_gap)
    if usual < np.inf:
        return groups
    # What does not fall into plump objects is one thing of another form, such as a tool.
    islands, is_plump = patches.islands(is_apart), misfits(patches.regrouped(groups).sums) < PLUMP
    sizes = np.bincount(islands, areas)
    is_one = (np.bincount(islands, areas * is_plump[groups]) < sizes / 2) & (sizes < large)
    is_part = is_one[islands] & (np.bincount(groups, ~is_gap) > 0)[groups]
    return np.unique(np.where(is_part, -1 - islands, groups), return_inverse=True)[1]


def split_at_necks(patches: RegionGraph, is_ground: np.ndarray) -> np.ndarray:
    """Labels, with 0 for the ground. Clumps are divided, if enough plain objects show what one is like."""
    is_plain = ~is_ground & (misfits(patches.sums) < PLAIN)
    has_examples = is_plain.sum() >= max(_EXAMPLES, _EXAMPLE_SHARE * (~is_ground).sum())
    usual = float(np.median(patches.areas[is_plain])) if has_examples else np.inf
    is_clump = ~is_ground & ~is_plain & (np.digitize(patches.areas / usual, _CLUMP) == 1)
    numbers, count = np.zeros(patches.region_count, np.int32), (~is_ground).sum()
    numbers[~is_ground] = np.arange(1, count + 1)
    labels = patches.paint_regions(numbers)
    if not is_clump.any():
        return labels
    reaches = _WINDOW * axes(patches.sums)[0][:, None]
    boxes = np.hstack([patches.centres - reaches, patches.centres + reaches + 2]).astype(int).clip(0)
    clumps = [_cropped(labels, *clump) for clump in zip(numbers[is_clump], boxes[is_clump], strict=True)]
    # All clumps are divided at once, one below another in a strip, with a margin around each.
    tops = np.cumsum([1] + [len(inside) + 1 for _, inside in clumps])
    strip = np.zeros((tops[-1], max(inside.shape[1] for _, inside in clumps) + 2), bool)
    places = [
        np.s_[top : top + len(inside), 1 : 1 + inside.shape[1]]
        for top, (_, inside) in zip(tops, clumps, strict=False)
    ]
    for place, (_, inside) in zip(places, clumps, strict=True):
        strip[place] = inside
    lobes = _lobes(strip, usual)
    for place, (window, inside) in zip(places, clumps, strict=True):
        others = np.unique(lobes[place][inside], return_inverse=True)[
            1
        ]  # the first lobe keeps the clump's number
        window[inside] = np.where(others, count + others, window[inside])
        count += others.max(initial=0)
    return labels


def _cropped(labels: np.ndarray, number: int, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least view of `labels` that holds this object, which lies within `box`; and its pixels there."""
    window = labels[box[1] : box[3], box[0] : box[2]]
    left, top, width, height = cv2.boundingRect((window == number).view(np.uint8))
    window = window[top : top + height, left : left + width]
    return window, window == number


def _lobes(inside: np.ndarray, usual: float) -> np.ndarray:
    """The parts of the clumps, numbered from 1."""
    depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # On this scale, a share of the height is a number of pixels.
    relief = np.exp(cv2.GaussianBlur(depth, (0, 0), 1) / -depth.max())
    basins = (compute_watershed(relief, _WAIST / depth.max()) + 1) * inside
    basins = (np.cumsum(np.bincount(basins.ravel()) > 0, dtype=np.int32) - 1).take(basins)
    lobes = RegionGraph.from_labels(
        basins, RegionBoundaries.from_labels(basins, relief), relief, inside.view(np.uint8)[..., None]
    )
    is_outside = np.arange(lobes.region_count) == 0

    def price(strengths: np.ndarray, smaller: np.ndarray, both: np.ndarray) -> np.ndarray:
        return _NECK * usual * np.maximum(1, _LOBE * usual / smaller)

    groups = _best_groups(lobes, lobes.boundaries.exclude_regions(is_outside), price, is_outside)
    return lobes.paint_regions(groups)


def _best_groups(
    patches: RegionGraph, borders: RegionBoundaries, price: Price, is_free: np.ndarray
) -> np.ndarray:
    merges, strengths = merge_by_average_linkage(borders, patches.region_count)
    children, sums = build_merge_tree(np.column_stack([patches.sums[:, :MOMENTS], ~is_free]), merges)
    areas, counts = sums[:, 0], sums[:, -1] > 0
    costs = (areas * misfits(sums) * counts).tolist()
    prices = price(strengths, areas[children].min(1), areas[children].sum(1)) * counts[children].all(1)
    nodes, is_whole = list(enumerate(children.tolist(), patches.region_count)), [True] * len(costs)
    for (node, (a, b)), cut in zip(nodes, prices.tolist(), strict=True):
        if (apart := costs[a] + costs[b] + cut) < costs[node]:
            costs[node], is_whole[node] = apart, False
    for node, (a, b) in reversed(nodes):
        if is_whole[node]:
            is_whole[a] = is_whole[b] = True
    return label_graph_components(patches.region_count, merges[is_whole[patches.region_count :]])
