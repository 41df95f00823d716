"""Ridge extraction and skeleton cleaning."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import edgehub
from edgehub.tracing.skeleton import Skeleton, find_centrelines
from tests.support import drawings
from tests.support.edge_maps import X, Y, make_ridge, make_thin_map


def count_branches(edges, image=None):
    return len(find_centrelines(edges, image, 0.5, True, 8).degrees)


def test_wide_ridge_erodes_to_centreline():
    branches = Skeleton(make_ridge(X - 30, 4), 0.4, False).extract_branches()
    assert branches.to_coordinates(branches.pixels).tolist() == [[30, y] for y in range(80)]


@pytest.mark.parametrize(("separation", "line_count"), [(4.2, 1), (9, 2)])
def test_ridges_are_separate_only_with_basin_between_them(separation, line_count):
    edges = (
        make_ridge(np.hypot(X - 40, Y - 40) - 20, 2)
        + make_ridge(np.hypot(X - 40, Y - 40) - 20 - separation, 2)
    ) / 2
    assert len(edgehub.EdgeMap(edges, threshold=0.3, thin=False).trace()) == line_count


def test_hysteresis_keeps_weak_run_only_if_connected_to_strong_one():
    strong_ends = make_ridge(X - 20, 2) * np.where(abs(Y - 40) < 12, 0.42, 0.9)
    edges = np.float32(strong_ends + 0.42 * make_ridge(X - 60, 2))
    (line,) = edgehub.EdgeMap(edges, threshold=0.5, thin=False).trace()
    assert line.points[:, 0] == pytest.approx(20, abs=0.01)
    assert line.length == pytest.approx(80, abs=0.5)


@pytest.mark.parametrize(("gap", "branch_count"), [(5, 1), (12, 2)])
def test_small_gaps_are_bridged(gap, branch_count):
    assert count_branches(make_thin_map((5, 40, 30, 40), (31 + gap, 40, 75, 40))) == branch_count


@pytest.mark.parametrize(("length", "branch_count"), [(5, 1), (12, 3)])
def test_short_spurs_are_pruned(length, branch_count):
    assert count_branches(make_thin_map((5, 40, 75, 40), (40, 40, 40, 40 + length))) == branch_count


def test_small_hole_is_filled():
    assert (
        count_branches(make_thin_map((5, 40, 38, 40), (38, 39, 42, 39), (38, 41, 42, 41), (42, 40, 75, 40)))
        == 1
    )


@pytest.mark.parametrize(("has_step", "branch_count"), [(False, 2), (True, 5)])
def test_cross_link_is_removed_unless_image_has_edge(has_step, branch_count):
    edges = make_thin_map((37, 5, 37, 75), (44, 5, 44, 75))
    edges[40, 38:44] = 0.6
    image = drawings.render_coverage((abs(X - 40.5) < 4) * np.where(has_step & (Y > 40), -1, 1), 120, 220)
    assert count_branches(edges, image) == branch_count


def test_ridges_on_both_flanks_of_soft_edge_are_merged():
    image = drawings.render_coverage(ndimage.gaussian_filter(1.0 * (X > 40.5), 5))
    edges = make_thin_map((35, 0, 35, 79), (46, 0, 46, 79), (35, 30, 46, 30))
    branches = find_centrelines(edges, image, 0.5, True, 8)
    assert len(branches.degrees) == 1
    assert branches.to_coordinates(branches.pixels)[:, 0] == pytest.approx(40.5, abs=1.5)


@pytest.mark.parametrize("seed", range(4))
def test_zero_min_length_only_adds_lines(seed):
    noise = np.random.default_rng(seed).normal(128, 30, (120, 120))
    edge_map = edgehub.edge_map(noise.clip(0, 255).astype(np.uint8), "canny:sigma=1")
    default, unfiltered = edge_map.trace(), edge_map.trace(min_length=0)
    points = KDTree(np.concatenate([line.points for line in unfiltered]))
    assert len(unfiltered) > len(default)
    assert max(points.query(line.points)[0].max() for line in default) < 0.01
