"""The merging of a coarse edge map into a large image's edge map."""

import cv2
import numpy as np
import pytest
from scipy.special import ndtr

import edgehub
from edgehub.imaging import tiling
from edgehub.networks.two_scales import merge_scales
from tests.support.photos import compress_as_jpeg, generate_sky, round_to_uint8


def generate_wide_image():
    """Return an edge that is too blurred for full resolution, a sharp edge, and a 12-pixel dot."""
    x = np.arange(4096)
    image = np.tile(60 + 90 * ndtr((x - 1001.3) / 24) + 60 * (x >= 2500), (160, 1))
    return round_to_uint8(cv2.circle(image, (3300, 80), 6, 40, -1))


def test_large_image_keeps_blurred_edges_and_small_objects_across_tiles(monkeypatch):
    detector, image = edgehub.load("fdc-tiny"), generate_wide_image()
    lines = edgehub.trace(image, detector)
    assert sorted(line.points[:, 0].mean() for line in lines) == pytest.approx([1001.3, 2499.5, 3300], abs=4)
    edges, fine = detector(image), edgehub.detect(image, "fdc-tiny:coarse=false")
    assert fine[80, 900:1100].max() < detector.threshold
    assert 1 <= (edges[80, 900:1100] > detector.threshold).sum() <= 5
    assert np.abs(edges - fine)[:, 2400:2600].max() < 0.1
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 8192)
    assert np.abs(detector(image) - edges).max() <= 2 / 255


@pytest.mark.parametrize("shape", [(1, 3000), (3000, 2)])
def test_extreme_aspect_ratio_is_supported(shape):
    assert edgehub.detect(np.full(shape, 90, np.uint8), "fdc-tiny").max() < 0.1


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_large_sky_has_no_lines_at_either_scale(seed):
    sky = cv2.resize(generate_sky(seed, 512)[:100], (2560, 500))
    assert not edgehub.trace(compress_as_jpeg(sky, 50), "fdc-tiny")


def test_merge_scales_renders_coarse_ring_thin_and_at_subpixel_radius():
    def render_ring(side, radius, sigma):
        distance = np.hypot(*np.indices((side, side)) - (side - 1) / 2) - radius
        return np.exp(-(distance**2) / 2 / sigma**2)

    coarse = 0.8 * render_ring(64, 20.3, 1.5).astype(np.float32)
    merged = merge_scales(np.zeros((320, 320), np.float32), coarse, threshold=0.4, line_sigma=1.5)
    assert np.abs(merged - 0.85 * render_ring(320, 5 * 20.3, 1.5)).max() < 0.2


def test_merge_scales_adds_nothing_between_lines_that_merge_when_downscaled():
    fine, coarse = np.zeros((300, 300), np.float32), np.zeros((100, 100), np.float32)
    fine[136:140] = fine[160:164] = 0.9
    coarse[44:56] = np.random.default_rng(0).uniform(0.75, 0.85, (12, 100))
    merged = merge_scales(fine, cv2.GaussianBlur(coarse, (0, 0), 1), threshold=0.45, line_sigma=1.5)
    assert merged[143:157].max() < 0.1
