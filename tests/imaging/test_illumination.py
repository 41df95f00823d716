import numpy as np
import pytest

from edgehub.imaging.illumination import FitIteration, correct_illumination, fit_illumination
from tests.support.artwork import quantise_image, render_plate


def test_fit_illumination_recovers_surface_behind_dark_object():
    y, x = np.mgrid[-1:1:30j, -1:1:50j]
    expected = np.dstack([0.8 + 0.1 * x - 0.05 * y**2, 0.7 + 0.05 * x * y])
    is_object = np.hypot(x - 0.3, y) < 0.35
    samples = np.where(is_object[..., None], 0.1, expected)
    iterations = [FitIteration(1, -0.3), FitIteration(2, -0.02), FitIteration(2, -0.02)]
    surface, is_inlier = fit_illumination(samples, np.ones(x.shape, bool), iterations)
    assert surface == pytest.approx(expected, abs=1e-4)
    assert np.array_equal(is_inlier, ~is_object)


def test_correct_illumination_flattens_paper():
    plate = render_plate()
    image = quantise_image(plate * np.linspace(0.5, 1, plate.shape[1]), 1)[..., None]
    corrected, max_gain = correct_illumination(image, noise_std=1)
    assert image[plate == 220].std() > 30
    assert corrected[plate == 220].std() < 2
    assert max_gain == pytest.approx(1.5, abs=0.1)


def test_correct_illumination_returns_none_for_evenly_lit_paper():
    assert correct_illumination(quantise_image(render_plate(), 1)[..., None], noise_std=1) is None
