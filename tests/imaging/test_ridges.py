import numpy as np
import pytest

from edgehub.imaging.ridges import compute_ridge_curvature, find_axis_maxima, locate_ridges


def test_ridge_curvature_is_minus_lowest_eigenvalue():
    assert compute_ridge_curvature(-3.0, 2.0, 0.5) == pytest.approx(
        -np.linalg.eigvalsh([[-3, 2], [2, 0.5]])[0]
    )


def test_locate_ridges_is_exact_for_parabolic_ridge():
    y, x = np.indices((20, 20))
    distances = 0.6 * x + 0.8 * y - 13.3
    ridges = locate_ridges(np.float32(-0.1 * distances**2))
    interior = np.s_[1:-1, 1:-1]
    for offsets, normal in zip(ridges.normals * ridges.distances, (0.6, 0.8), strict=True):
        assert offsets[interior] == pytest.approx(-normal * distances[interior], abs=0.01)
    assert ridges.is_concave[interior].all()


def test_find_axis_maxima_compares_only_along_axis_within_radius():
    values = np.float32([[1, 3, 2, 4, 0]])
    assert np.flatnonzero(find_axis_maxima(values, axis=1)).tolist() == [1, 3]
    assert np.flatnonzero(find_axis_maxima(values, axis=1, radius=2)).tolist() == [3]
    assert find_axis_maxima(values, axis=0).all()
