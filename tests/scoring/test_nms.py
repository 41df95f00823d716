import numpy as np
from scipy import ndimage

from edgehub.scoring.nms import apply_benchmark_nms
from tests.support.annotations import generate_smooth_noise


def apply_triangle_filter(values, radius):
    kernel = np.convolve(np.ones(radius + 1), np.ones(radius + 1)) / (radius + 1) ** 2
    return ndimage.convolve(values, np.outer(kernel, kernel))


def test_benchmark_nms_matches_direct_implementation():
    edges = generate_smooth_noise(np.random.default_rng(3), (60, 80))
    smoothed = apply_triangle_filter(edges.astype(float), 1)
    dy, dx = np.gradient(apply_triangle_filter(smoothed, 4))
    dyy, dxy = np.gradient(dy)
    angle = np.arctan(dyy * np.sign(-dxy) / (np.gradient(dx, axis=1) + 1e-5)) % np.pi
    normal = np.array([np.sin(angle), np.cos(angle)])
    neighbours = [
        ndimage.map_coordinates(smoothed, np.indices(edges.shape) + sign * normal, order=1)
        for sign in (1, -1)
    ]
    expected = smoothed * (1.01 * smoothed >= np.maximum(*neighbours))

    suppressed = apply_benchmark_nms(edges)
    assert np.mean(abs(suppressed - expected)[5:-5, 5:-5] > 1 / 255) < 0.001
    assert not suppressed[0].any()
