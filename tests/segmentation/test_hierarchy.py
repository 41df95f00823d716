"""The watershed and the region hierarchy."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure

from edgehub.segmentation.hierarchy import (
    RegionBoundaries,
    RegionHierarchy,
    compute_watershed,
    merge_by_average_linkage,
)
from tests.support.label_images import generate_edge_map, is_nested


@given(st.integers(0, 10_000), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_hierarchy_cuts_are_connected_and_nested(seed, height, width, is_thin):
    hierarchy = RegionHierarchy.from_edge_map(generate_edge_map(seed, (height, width)), None, is_thin)
    levels = 0, 0.3, 0.6, 1
    cuts = [hierarchy.cut_at_level(level) for level in levels]
    for cut in cuts:
        assert measure.label(cut, connectivity=1).max() == cut.max()
    for fine, coarse in pairwise(cuts):
        assert is_nested(fine, coarse)
    assert cuts[-1].max() == 1
    assert np.array_equal(hierarchy.label_basins(levels)[:, hierarchy.basins] + 1, cuts)


def test_watershed_has_one_basin_per_local_minimum():
    elevation = np.random.default_rng(0).random((30, 40), np.float32)
    is_minimum = elevation == ndimage.minimum_filter(
        elevation, footprint=ndimage.generate_binary_structure(2, 1)
    )
    assert compute_watershed(elevation).max() + 1 == is_minimum.sum()


def test_watershed_merges_basins_below_min_depth_ratio():
    elevation = np.array([[0.1, 0.5, 0.4, 0.9, 0.2]], np.float32)
    assert compute_watershed(elevation, 0.5).tolist() == [[0, 0, 0, 1, 1]]
    assert compute_watershed(elevation, 0.2).max() == 2


def test_average_linkage_level_is_mean_over_merged_boundary():
    pairs = np.array([[0, 1], [0, 2], [1, 2]], np.int32)
    sums = np.array([[1.0, 10], [2, 10], [24, 30]])
    _, levels = merge_by_average_linkage(RegionBoundaries(pairs, sums), 3)
    assert levels == pytest.approx([0.1, 26 / 40])
