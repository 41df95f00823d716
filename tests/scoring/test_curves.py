import numpy as np
import pytest
from scipy.stats import binom

from edgehub.benchmark.results import summarise_counts
from edgehub.scoring import curves

THRESHOLDS = np.array([0.25, 0.75])
# Recall 0.8 at precision 0.4, then recall 0.4 at precision 0.8.
TOTALS = np.array([[80, 100, 40, 100], [40, 100, 40, 50]])


def test_find_best_point_interpolates_between_thresholds():
    assert curves.find_best_point(TOTALS, THRESHOLDS) == pytest.approx((0.5, 0.6, 0.6, 0.6), abs=0.003)


def test_average_precision_integrates_only_over_reached_recall():
    assert curves.compute_average_precision(TOTALS) == pytest.approx(41 * 0.6 / 100)


def test_r50_is_maximum_recall_at_half_precision():
    assert curves.compute_r50(TOTALS) == pytest.approx(0.7)
    assert curves.compute_r50(np.array([[90, 100, 55, 100], [40, 100, 80, 100]])) == 0.9


def test_ois_sums_counts_at_each_images_best_threshold():
    first_image = [[90, 100, 90, 100], [10, 100, 10, 10]]
    second_image = [[300, 300, 300, 3000], [150, 300, 150, 200]]
    result = summarise_counts("", np.array([first_image, second_image]), THRESHOLDS)
    recall, precision = (90 + 150) / 400, (90 + 150) / 300
    assert result.eval_bdry[4:7] == pytest.approx([recall, precision, 2 / (1 / recall + 1 / precision)])
    assert result.ois == result.eval_bdry[6]


def test_paired_p_value_is_two_sided():
    # One detector wins 26 of 40 images by the margin by which it loses the rest, so wins are binomial.
    first_wins = np.arange(40) < 26
    first, second = np.full((2, 40, 2, 4), 100)
    first[~first_wins, :, ::2] = second[first_wins, :, ::2] = 50
    expected = 2 * binom.cdf(20, 40, 26 / 40)
    assert curves.compute_paired_p_value(first, second) == pytest.approx(expected, rel=0.3)
