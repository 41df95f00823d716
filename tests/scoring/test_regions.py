import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from edgehub.datasets.shapes import generate_label_map
from edgehub.scoring.regions import ObjectCounts, ObjectScores, count_objects
from tests.support.annotations import compute_iou_matrix, list_masks


@given(st.integers(0, 2**32 - 1))
def test_count_objects_matches_optimal_assignment(seed):
    rng = np.random.RandomState(seed)
    annotated = generate_label_map(rng, (30, 40), 8)
    predicted = np.roll(annotated, rng.randint(4), 1) // rng.randint(1, 3)
    is_match = compute_iou_matrix(list_masks(predicted, 1), list_masks(annotated, 1)) > 0.5
    match_count = is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    assert count_objects(predicted, annotated) == ObjectCounts(match_count, *is_match.shape)


def test_count_errors_do_not_cancel_between_images():
    scores = ObjectScores.from_counts([ObjectCounts(8, 12, 10), ObjectCounts(7, 8, 10)])
    assert scores.f1 == 0.75
    assert scores.count_error == 0.2
