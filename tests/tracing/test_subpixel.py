"""Subpixel refinement, and the sampling and smoothing on which it relies."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

import edgehub
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.smoothing import resample_polylines, smooth_with_curvature
from edgehub.imaging.sampling import sample_profiles
from edgehub.tracing.soft_edges import find_soft_edges
from edgehub.tracing.subpixel import refine_onto_steps
from tests.support import drawings
from tests.support.edge_maps import SHAPE, X, Y, make_polyline, make_ridge, make_vertical_line


def test_resample_polylines_spaces_open_and_closed_lines_evenly():
    corners = np.array([[0.0, 0], [10, 0], [10, 5], [0, 5]])
    resampled = resample_polylines(
        PolylineArray.concatenate([make_polyline(corners, True), make_polyline(corners)])
    )
    assert resampled.offsets.tolist() == [0, 30, 56]
    assert resampled.compute_lengths() == pytest.approx([30, 25])


def test_sample_profiles_matches_scipy():
    rng = np.random.default_rng(0)
    image, points = rng.random(SHAPE, np.float32), rng.uniform(-2, 82, (50, 2))
    coordinates = points[:, None] + np.arange(-2, 3)[:, None] * (0.6, 0.8)
    expected = ndimage.map_coordinates(image, coordinates.T[::-1], order=1, mode="nearest").T
    assert sample_profiles(image, points, np.tile((0.6, 0.8), (50, 1)), 2)[..., 0] == pytest.approx(
        expected, abs=1e-6
    )


def test_refine_onto_steps_moves_points_only_near_step():
    image = drawings.render_coverage((X - 40.3 + 0.5).clip(0, 1))
    for start, expected_x, expected_confidence in ((39.0, 40.3, 1), (20.0, 20, 0)):
        moved, confidence = refine_onto_steps(make_vertical_line(start), image)
        assert moved.points[:, 0] == pytest.approx(expected_x, abs=0.03)
        assert confidence == pytest.approx(expected_confidence)


@pytest.mark.parametrize("blur", [0, 2.5, 5, 8])
def test_find_soft_edges_measures_centre_and_blur(blur):
    image = drawings.render_coverage(ndimage.gaussian_filter((X - 40.3 + 0.5).clip(0, 1), blur))
    displacements, weights, variances = find_soft_edges(
        make_vertical_line(40.3 - blur), cv2.pyrDown(image), 1.6
    )
    assert weights == pytest.approx(min(blur, 1))
    if blur:
        assert displacements[:, 0] == pytest.approx(blur, abs=0.1)
        assert np.sqrt(variances) == pytest.approx(blur, abs=0.45)


def test_smooth_with_curvature_preserves_radius_of_circle():
    angles = np.linspace(0, 2 * np.pi, 188, endpoint=False)
    outward = np.column_stack([np.cos(angles), np.sin(angles)])
    zigzag = make_polyline(outward * (30 + 0.3 * (-1) ** np.arange(188))[:, None], True)
    smoothed, curvature = smooth_with_curvature(zigzag, np.array([5.0]), np.zeros(188, bool))
    assert smoothed.points[:, :2] == pytest.approx(30 * outward, abs=0.01)
    assert curvature == pytest.approx(outward / 30, abs=0.002)


def test_tolerance_grows_with_noise():
    disc = drawings.rasterise_disc((40, 40), 25, SHAPE)
    edges = make_ridge(np.hypot(X - 40, Y - 40) - 25)
    (clean,), (noisy,) = (
        edgehub.EdgeMap(edges, drawings.render_coverage(disc, noise=n)).trace() for n in (1, 30)
    )
    assert clean.tolerance == 0.2
    assert 0.2 < noisy.tolerance < 0.8


def test_lines_follow_ridges_without_image():
    (line,) = edgehub.EdgeMap(make_ridge(np.hypot(X - 39.6, Y - 40.3) - 25, 1.5)).trace()
    assert np.hypot(*(line.points - (39.6, 40.3)).T) == pytest.approx(25, abs=0.1)
