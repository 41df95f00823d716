"""Corner recovery and its shared steps."""

import numpy as np
import pytest

from edgehub.geometry.corners import (
    compute_turning_angles,
    intersect_lines,
    recover_corners,
    shift_indices,
    splice_corners,
    suppress_non_maxima,
)
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import resample_polylines, smooth_polylines
from tests.support import drawings
from tests.support.edge_maps import SHAPE, make_polyline


def test_shift_indices_wraps_closed_lines_and_clamps_open_lines():
    points = np.zeros((5, 2))
    paths = PolylineArray.concatenate([make_polyline(points, closed=True), make_polyline(points)])
    assert shift_indices(paths, np.array([4, 8]), 2).tolist() == [1, 9]
    assert shift_indices(paths, np.array([0, 6]), -2).tolist() == [3, 5]


def test_turning_angle_peaks_at_vertices_of_square():
    square = resample_polylines(make_polyline(drawings.make_box_vertices(40, 10, 0), closed=True))
    chord_lengths = np.full(80, 4)
    angles = compute_turning_angles(square, chord_lengths)
    peaks = suppress_non_maxima(square, angles, np.flatnonzero(angles > 0.1), chord_lengths)
    assert peaks.tolist() == [0, 20, 40, 60]
    assert angles[peaks] == pytest.approx(np.pi / 2)


def test_intersect_lines_returns_parameters_of_both_lines():
    assert intersect_lines(1 + 1j, 2 + 0j, 7 + 5j, 1j) == (3, -4)


def test_splice_corners_straightens_only_the_gap():
    line = make_polyline(np.column_stack([np.arange(7.0), np.zeros(7)]))
    spliced = splice_corners(line, np.array([3]), np.array([2]), np.array([3 + 4j]))
    assert spliced.points[:, 0].tolist() == list(range(7))
    assert spliced.points[:, 1].tolist() == [0, 0, 2, 4, 2, 0, 0]


@pytest.mark.parametrize(("radius", "corner_count"), [(0, 4), (6, 0)])
def test_recover_corners_restores_only_sharp_corners(radius, corner_count):
    def is_inside(x, y):
        return np.hypot(*((abs(v - 40) - 20 + radius).clip(0) for v in (x, y))) <= radius

    rounded = smooth_polylines(
        resample_polylines(make_polyline(drawings.make_box_vertices(40, 20, 0), True)), 3
    )
    paths, is_corner = recover_corners(
        rounded, np.ones(160), drawings.render_coverage(drawings.compute_coverage(is_inside, SHAPE))
    )
    assert is_corner.sum() == corner_count
    assert abs(paths.points[is_corner, :2] - 40) == pytest.approx(20, abs=0.25)
