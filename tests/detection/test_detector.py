"""The `Detector` base class, inference, and the built-in detectors' conformance."""

import cv2
import numpy as np
import pytest
from skimage import filters

import edgehub
from edgehub.datasets.shapes import generate_scene
from edgehub.detection.detector import compute_edge_map
from edgehub.imaging import tiling
from edgehub.testing import check_detector


def parametrise_detectors(*download_marks):
    """Parametrise over the project's own detectors, with marks for those that download their weights."""
    names = [entry["name"] for entry in edgehub.list()["detectors"]]
    names = [name for name in names if not name.startswith(("pidinet", "ldc"))]
    cases = [pytest.param(name, marks=download_marks if name.startswith("dino") else ()) for name in names]
    return pytest.mark.parametrize("name", cases)


@parametrise_detectors(pytest.mark.network, pytest.mark.slow)
def test_builtin_detector_passes_the_conformance_suite(name, load_or_skip):
    check_detector(load_or_skip(name))


@parametrise_detectors(pytest.mark.network)
def test_output_is_independent_of_the_input_dtype(name, rgb_image, load_or_skip):
    detector = load_or_skip(name)
    expected = detector(rgb_image)
    for image in (rgb_image.astype(np.uint16) * 257, rgb_image / 255):
        assert np.abs(detector(image) - expected).max() <= 1 / 255


def test_overriding_strength_implies_has_strength():
    class StrengthMixin:
        def strength(self, image):
            return image[..., 0]

    class Plain(edgehub.Detector):
        def detect(self, image):
            return image[..., 0] > 0.5

    class Graded(StrengthMixin, Plain):
        pass

    class OptedOut(Graded):
        has_strength = False

    class Derived(OptedOut):
        pass

    assert [cls.has_strength for cls in (Plain, Graded, OptedOut, Derived)] == [False, True, False, False]
    ramp = np.tile(np.arange(256, dtype=np.uint8), (4, 1))
    assert len(np.unique(edgehub.edge_map(ramp, Graded()))) == 256
    assert len(np.unique(edgehub.edge_map(ramp, Derived()))) == 2


def test_sobel_matches_scikit_image(rgb_image):
    grey = rgb_image[..., 1] / 255
    expected = np.hypot(filters.sobel_h(grey), filters.sobel_v(grey))
    assert np.allclose(edgehub.detect(grey, "sobel:sigma=0")[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-5)


@pytest.mark.parametrize("high", [0.0513, 0.1031, 0.2077])
def test_thresholded_canny_strength_matches_hysteresis(rgb_image, high):
    strength = compute_edge_map(edgehub.load("canny"), rgb_image, None, strength=True)
    is_edge = edgehub.detect(rgb_image, "canny", high=high) > 0
    assert is_edge.any()
    assert np.mean((strength > high) != is_edge) < 0.0005


@pytest.mark.parametrize("name", ["sobel:sigma=2", "pso-ca-r2", "fdc", "fdc-tiny"])
def test_tiled_inference_matches_untiled(name, monkeypatch):
    wide_image = cv2.resize(generate_scene(3), (1301, 90))
    detector = edgehub.load(name)
    reach = getattr(detector, "network", detector).reach
    for image in (wide_image, np.rot90(wide_image)):
        monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 2048)
        expected = detector(image)
        monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 256)
        assert len(tiling.compute_tiles(image.shape[:2], reach, detector.alignment)) > 1
        assert np.abs(detector(image) - expected).max() <= 1 / 255


def test_canny_hysteresis_is_not_cut_by_tiling(monkeypatch):
    # A horizontal step that exceeds the high threshold only at its left end.
    image = np.full((60, 1300), 100, np.uint8)
    image[30:] += np.interp(np.arange(1300), (0, 200), (90, 32)).astype(np.uint8)
    canny = edgehub.load("canny")
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 256)
    assert canny(image).any(axis=0).all()

    canny.reach = 16  # forces tiling, to show that this image exposes it
    assert not canny(image)[:, 650:].any()


@pytest.mark.parametrize("name", ["canny", "pso-ca-r1", "sobel"])
def test_calling_a_detector_upscales_like_detect(rgb_image, name):
    assert np.array_equal(
        edgehub.load(name)(rgb_image, max_side=80), edgehub.detect(rgb_image, name, max_side=80)
    )


def test_contour_detector_downscales_a_large_image_by_default():
    small = cv2.resize(generate_scene(5), (512, 384))
    large = cv2.resize(small, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    detector = edgehub.load("fdc-contour")
    edges = detector(large)
    assert edges.shape == large.shape[:2]
    assert np.abs(cv2.resize(edges, (512, 384), interpolation=cv2.INTER_AREA) - detector(small)).mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("name", "min_ods"), [("canny", 0.60), ("sobel", 0.53)])
def test_classic_detector_reaches_its_published_ods(external_directory, name, min_ods):
    report = edgehub.bench(name, "bsds500", data_dir=external_directory / "data", metrics=[])
    assert report[name].ods >= min_ods
