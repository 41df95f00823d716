import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from edgehub.scoring.metrics import Comparison, crispness, dsc, psnr, ssim
from tests.support.annotations import generate_smooth_noise


@given(st.integers(0, 2**32 - 1))
def test_pixel_metrics_match_reference_implementations(seed):
    rng = np.random.default_rng(seed)
    binary, annotation = (generate_smooth_noise(rng, (20, 31)) > 0.6 for _ in range(2))
    comparison = Comparison(binary.astype(np.float32), annotation[None], binary)
    images = annotation.astype(np.uint8) * 255, binary.astype(np.uint8) * 255
    assert psnr(comparison) == pytest.approx(peak_signal_noise_ratio(*images))
    assert ssim(comparison) == pytest.approx(structural_similarity(*images))
    assert dsc(comparison) == pytest.approx(
        2 * (binary & annotation).sum() / (binary.sum() + annotation.sum())
    )


@pytest.mark.parametrize(
    ("profile", "thin", "expected"),
    [((0, 0.8, 0), False, 1), ((0.25, 0.5, 0.25), False, 0.5), ((0.25, 0.5, 0.25), True, 0.5)],
)
def test_crispness_is_fraction_of_mass_on_ridges(profile, thin, expected):
    edges = np.zeros((40, 40), np.float32)
    edges[:, 19:22] = profile
    annotations = (edges == edges.max())[None]
    assert crispness(Comparison(edges, annotations, edges > 0.5, thin)) == expected
