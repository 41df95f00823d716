"""Instance segmentation of photos from their edge maps."""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import edgehub
from edgehub.segmentation.hierarchy import RegionHierarchy
from edgehub.segmentation.objects import ObjectSegmentation, find_objects
from tests.support.drawings import count_matched_regions, make_touching_cells, render_coverage
from tests.support.label_images import SHAPE, generate_edge_map, is_nested, label_discs

load_detector = cache(edgehub.load)


def segment_edges(edges, image=None, is_thin=False, threshold=0.5):
    return find_objects(RegionHierarchy.from_edge_map(edges, image, is_thin), edges, image, threshold)


def segment_image(image, detector_name="fdc"):
    edge_map = edgehub.edge_map(image, load_detector(detector_name))
    return segment_edges(np.asarray(edge_map), image, edge_map.thin, edge_map.threshold)


def assert_same_objects(labels, expected):
    assert labels.max() == expected.max()
    assert count_matched_regions(labels, expected) == expected.max()


@pytest.mark.parametrize("is_thin", [False, True])
def test_find_objects_closes_gap_in_contour(is_thin):
    edges = cv2.circle(np.zeros(SHAPE, np.float32), (100, 80), 40, 1, 1 if is_thin else 3)
    edges[77:83, 130:] = 0
    assert_same_objects(segment_edges(edges, is_thin=is_thin), label_discs([(100, 80)], 40))


@given(st.integers(0, 10_000), st.integers(1, 70), st.integers(1, 70))
def test_higher_detail_only_splits_objects(seed, height, width):
    edges, image = generate_edge_map(seed, (height, width)), generate_edge_map(seed + 1, (height, width))
    objects = ObjectSegmentation(RegionHierarchy.from_edge_map(edges), edges, image, 0.5)
    label_images = [objects.compute_labels(detail) for detail in (0, 0.2, 0.45, None, 0.55, 0.8, 1)]
    for labels in label_images:
        assert labels.dtype == np.int32
        assert labels.max() == len(np.unique(labels[labels > 0]))
    for coarse, fine in pairwise(label_images):
        assert coarse.max() <= fine.max()
        assert is_nested(fine, coarse)


@pytest.mark.parametrize("detector_name", ["fdc", "fdc-open"])
@pytest.mark.parametrize("seed", [10, 11])
def test_find_objects_separates_touching_cells(detector_name, seed):
    image, expected = make_touching_cells(seed)
    assert_same_objects(segment_image(image, detector_name), expected)


@pytest.mark.parametrize("detector_name", ["fdc", "fdc-open", "canny"])
def test_find_objects_does_not_split_textured_objects_under_uneven_illumination(detector_name):
    expected = label_discs([(x, y) for x in (40, 110, 180) for y in (42, 118)], 26)
    texture = np.tanh(40 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 3))
    coverage = (expected > 0) * (0.8 + 0.15 * texture)
    image = render_coverage(coverage, noise=3, illumination=np.linspace(0.6, 1.1, 220))
    assert_same_objects(segment_image(image, detector_name), expected)


def test_find_objects_splits_overlapping_discs_but_not_bar():
    expected = label_discs([(30, 30), (80, 30), (130, 30), (180, 30), (60, 85), (85, 85)], 15)
    expected[125:141, 40:160] = 7
    assert_same_objects(segment_image(render_coverage(expected > 0, noise=2)), expected)


def test_gaps_between_densely_packed_objects_are_background():
    expected = label_discs([(x, y) for x in range(14, 220, 32) for y in range(16, 160, 32)], 17)
    intensities = np.append(0, np.random.default_rng(0).uniform(0.5, 1, expected.max()))
    assert_same_objects(segment_image(render_coverage(intensities[expected], noise=2)), expected)


def test_cells_that_fill_image_are_all_objects():
    grid = np.mgrid[22:220:44, 20:160:40].reshape(2, -1).T
    expected = label_discs(grid + np.random.default_rng(0).uniform(-7, 7, (20, 2)), np.inf)
    walls = ndimage.gaussian_filter(1.0 * (ndimage.morphological_gradient(expected, 2) > 0), 1)
    edges = (walls / walls.max()).astype(np.float32)
    assert_same_objects(segment_edges(edges, render_coverage(1 - edges)), expected)


@pytest.mark.parametrize(("table_level", "object_count"), [(200, 1), (20, 2)], ids=["no sheet", "on a sheet"])
def test_find_objects_excludes_hole_and_shadow_of_tool(table_level, object_count):
    tool = cv2.line(np.zeros(SHAPE), (50, 75), (160, 75), 1, 18)
    cv2.circle(tool, (150, 75), 32, 1, cv2.FILLED)
    cv2.circle(tool, (150, 75), 18, 0, cv2.FILLED)
    shadow = ndimage.gaussian_filter(np.roll(tool, 9, 0), 2.5)
    paper = np.pad(np.full((130, 190), 200.0), 15, constant_values=table_level) * (1 - 0.3 * shadow)
    labels = segment_image(render_coverage(np.where(tool, 70, paper), 0, 1, noise=2))
    assert labels.max() == object_count
    assert labels[75, 150] == 0
    assert ((labels == labels[75, 80]) != tool).sum() < 0.06 * tool.sum()


@pytest.mark.parametrize("detector_name", ["fdc", "canny"])
def test_noise_has_no_objects(detector_name):
    assert not segment_image(render_coverage(np.zeros(SHAPE), 100, noise=6), detector_name).any()
