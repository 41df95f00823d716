"""Thinning and matching, against scikit-image and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.morphology import thin

import edgehub
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.scoring.boundary import (
    PaddedGrid,
    compute_threshold_changes,
    count_matches,
    find_matched_pixels,
)
from edgehub.scoring.matching import find_min_cost_matchings
from edgehub.scoring.protocol import Protocol
from tests.support.annotations import generate_smooth_noise

seeds = st.integers(0, 2**32 - 1)
sides = st.integers(1, 40)


def solve_assignment(first_mask, second_mask, radius):
    """Return the size and the total distance of the minimum-cost maximum matching, by SciPy."""
    if not (first_mask.any() and second_mask.any()):
        return 0, 0.0
    distances = cdist(np.argwhere(first_mask), np.argwhere(second_mask))
    assigned = distances[linear_sum_assignment(np.where(distances <= radius, distances, 1e6))]
    return np.count_nonzero(assigned <= radius), assigned[assigned <= radius].sum()


def assert_matching_is_optimal(matched, predicted, annotation, radius):
    expected_size, expected_distance = solve_assignment(predicted, annotation, radius)
    size, distance = solve_assignment(matched, annotation, radius)
    assert matched.sum() == size == expected_size
    assert distance == pytest.approx(expected_distance)


@given(seeds, sides, sides)
def test_thinning_matches_scikit_image(seed, height, width):
    rng = np.random.default_rng(seed)
    mask = generate_smooth_noise(rng, (height, width)) > rng.uniform(0.1, 0.7)
    assert np.array_equal(skeletonise_mask(mask), thin(mask))


@given(seeds, sides, sides, st.integers(1, 3), st.sampled_from([1, 5, 70]), st.booleans())
def test_count_matches_equals_scipy_at_every_threshold(
    seed, height, width, annotator_count, threshold_count, thinning
):
    rng = np.random.default_rng(seed)
    edges = generate_smooth_noise(rng, (height, width))
    annotations = rng.random((annotator_count, height, width)) < rng.uniform(0, 0.15)
    protocol = Protocol(rng.uniform(0, 0.1), threshold_count, thinning=thinning)
    radius = protocol.max_dist * np.hypot(height, width)
    counts = count_matches(edges, annotations, protocol)
    for threshold, row in zip(protocol.threshold_values, counts, strict=True):
        matched_annotated, annotated, matched_predicted, predicted = row
        mask = edges >= np.float32(threshold - 1e-7)
        mask = thin(mask) if thinning else mask
        sizes = [solve_assignment(mask, annotation, radius)[0] for annotation in annotations]
        assert matched_annotated == sum(sizes)
        assert annotated == annotations.sum()
        assert predicted == mask.sum()
        assert max(sizes) <= matched_predicted <= min(sum(sizes), predicted)


@pytest.mark.parametrize("annotator_count", [1, 2])
def test_count_matches_supports_disc_wider_than_64_pixels(annotator_count):
    predicted, annotation = np.random.default_rng(0).random((2, 300, 700)) < 0.0008
    size, _ = solve_assignment(predicted, annotation, 0.1 * np.hypot(300, 700))
    annotations = np.stack([annotation] * annotator_count)
    (counts,) = count_matches(predicted.astype(np.float32), annotations, Protocol(0.1, 1, thinning=False))
    assert counts[0] == annotator_count * size
    assert counts[2] == size


@given(seeds)
def test_find_matched_pixels_minimises_total_distance(seed):
    rng = np.random.default_rng(seed)
    predicted, annotation = rng.random((2, 30, 40)) < rng.uniform(0.02, 0.2, (2, 1, 1))
    max_dist = rng.uniform(0.02, 0.1)
    matched = find_matched_pixels(predicted, annotation, max_dist)
    assert_matching_is_optimal(matched, predicted, annotation, radius=50 * max_dist)


@given(seeds)
def test_incremental_matching_is_optimal_at_every_threshold(seed):
    rng = np.random.default_rng(seed)
    edges = generate_smooth_noise(rng, (30, 40))
    annotations = rng.random((3, 30, 40)) < rng.uniform(0.03, 0.15)
    protocol, grid = Protocol("4px", 12), PaddedGrid((30, 40), "4px")
    changes, offsets = compute_threshold_changes(edges, grid, protocol)  # thinning also removes pixels
    masks = [thin(edges >= np.float32(threshold - 1e-7)) for threshold in protocol.threshold_values]
    matched_by_any = np.zeros((12, 30, 40), bool)
    for annotation in annotations:
        bitmaps = grid.allocate_bitmaps(12)
        find_min_cost_matchings(
            grid.find_indices(annotation), changes, offsets, grid.disc, grid.size, bitmaps
        )
        for index, bitmap in enumerate(bitmaps[::-1]):
            matched = grid.unpack_bitmap(bitmap)
            assert_matching_is_optimal(matched, masks[index], annotation, radius=4)
            matched_by_any[index] |= matched
    assert count_matches(edges, annotations, protocol)[:, 2].tolist() == matched_by_any.sum((1, 2)).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "nms"), [("gpb-ucm", False), ("pidinet", True)])
def test_boundary_scores_match_official_benchmark(external_directory, name, nms):
    oracle = external_directory / "oracles" / name
    official = np.loadtxt(oracle / "eval_bdry.txt")
    data_dir = external_directory / "data"
    (result,) = edgehub.score(oracle / "maps", "bsds500", data_dir=data_dir, nms=nms, metrics=[])
    assert [result.ods, result.ois, result.ap] == pytest.approx(official[[-5, -2, -1]], abs=0.001)
