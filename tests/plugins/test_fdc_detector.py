"""The `fdc` detectors on JPEG artefacts and on faint and blurred edges, and their options."""

import shutil

import cv2
import numpy as np
import pytest
from scipy.special import ndtr

import edgehub
from edgehub_fdc.family import FAMILY
from tests.support.photos import (
    compress_as_jpeg,
    generate_sky,
    generate_step_edge,
    is_traced_as_one_line,
    round_to_uint8,
)

NAMES = ["fdc", "fdc-tiny"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("quality", [50, 60, 75, None])
@pytest.mark.parametrize("runtime", ["onnxruntime", "onnxruntime-float32"])
def test_smooth_sky_has_no_lines(name, quality, runtime):
    edgehub.configure(runtime=runtime)
    for seed in range(20, 24):
        sky = generate_sky(seed, 256)
        assert not edgehub.trace(compress_as_jpeg(sky, quality) if quality else sky, name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("angle", [0, 90, 20])
def test_faint_edge_is_traced_as_one_line(name, angle):
    assert is_traced_as_one_line(name, generate_step_edge(seed=angle, contrast=6, angle=angle), angle)
    assert is_traced_as_one_line(
        name, generate_step_edge(seed=angle, contrast=8, angle=angle), angle, quality=60
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sigma", [2, 4, 6, 8])
def test_blurred_edge_is_traced_as_one_line(name, sigma):
    for angle, contrast in ((0, 120), (30, 50)):
        image = generate_step_edge(seed=sigma, contrast=contrast, angle=angle, blur_sigma=sigma, noise_std=1)
        assert is_traced_as_one_line(name, image, angle)


@pytest.mark.parametrize("name", NAMES)
def test_all_sides_of_rectangle_are_detected(name):
    detector, rng = edgehub.load(name), np.random.default_rng(0)
    for background, foreground in [(0, 255), (255, 0), (128, 150), *rng.integers(0, 256, (5, 2, 3))]:
        (top, left), (bottom, right) = rng.integers(16, 40, 2), rng.integers(100, 180, 2)
        image = np.full((200, 200, 3), background, np.uint8)
        image[top:bottom, left:right] = foreground
        edges = cv2.dilate(detector(image), None)
        assert edges[[top, bottom], left + 2 : right - 2].min() > detector.threshold
        assert edges[top + 2 : bottom - 2, [left, right]].min() > detector.threshold


def test_coarse_scale_follows_weights_record():
    assert edgehub.load("fdc-tiny").line_sigma == 1.9
    assert edgehub.load("fdc-crisp").line_sigma == 0.9
    assert edgehub.load("fdc-contour").line_sigma is None
    shutil.copy(FAMILY.find_weights("fdc-tiny").export, "custom.onnx")
    assert edgehub.load("fdc:weights=custom.onnx").line_sigma is None
    assert edgehub.load("fdc:weights=custom.onnx,coarse=true").line_sigma == 1.9


@pytest.mark.parametrize("detail", [0.3, 0.7])
def test_detail_blends_two_networks_and_declares_both_datasets(rgb_image, detail):
    blend, fine, contour = map(edgehub.load, (f"fdc:detail={detail}", "fdc", "fdc-contour"))
    expected = fine(rgb_image) ** detail * contour(rgb_image) ** (1 - detail)
    assert np.allclose(blend(rgb_image), expected, atol=1e-4)
    assert set(blend.trained_on) == {*fine.trained_on, *contour.trained_on}
    assert np.array_equal(edgehub.detect(rgb_image, "fdc:detail=0"), contour(rgb_image))


@pytest.mark.parametrize("name", ["fdc-open", "fdc-contour"])
def test_detail_is_rejected_for_weights_that_do_not_support_it(name):
    with pytest.raises(edgehub.UsageError, match=r"detail=0\.5 blends with fdc-contour"):
        edgehub.load(name, detail=0.5)


def test_detail_outlines_large_noisy_disc_with_one_strong_line():
    distance = np.hypot(*(np.indices((1800, 1800)) - 900)) - 600
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 14, distance.shape), (0, 0), 1.1)
    edge_map = edgehub.edge_map(round_to_uint8(70 + 110 * ndtr(distance / 6) + noise), "fdc-tiny:detail=0.5")
    point_counts = [len(line.points) for line in edge_map.trace()]
    assert sum(point_counts) < 1.1 * max(point_counts)
    assert np.median(np.asarray(edge_map)[np.abs(distance) < 1]) > 0.6
