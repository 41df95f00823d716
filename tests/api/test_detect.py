"""The options of `edgehub.detect`, and the validation of arguments."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

import edgehub
from tests.support.discs import DISC


def test_invert_threshold_and_overlay_transform_the_map(rgb_image):
    edges = edgehub.detect(rgb_image, "sobel")
    assert np.allclose(edgehub.detect(rgb_image, "sobel", invert=True), 1 - edges)
    assert np.array_equal(edgehub.detect(rgb_image, "sobel", threshold=0.3), edges >= np.float32(0.3))
    is_edge = edgehub.detect(rgb_image, "canny") > 0
    overlay = np.rint(255 * edgehub.detect(rgb_image, "canny", overlay=True))
    assert np.array_equal(overlay[~is_edge], rgb_image[~is_edge])
    assert np.unique(overlay[is_edge], axis=0).tolist() == [[0, 255, 255]]


@pytest.mark.parametrize("name", ["sobel", "canny", "fdc-tiny"])
def test_raster_options_draw_the_traced_lines(rgb_image, name):
    traced = edgehub.trace(rgb_image, name).draw() > 0
    thin = edgehub.detect(rgb_image, name, thin=True) > 0
    assert traced.any()
    # A line that is drawn in reverse can be rasterised one pixel differently.
    assert ndimage.binary_dilation(thin)[traced].all()
    assert ndimage.binary_dilation(traced)[thin].all()
    assert np.array_equal(
        edgehub.detect(rgb_image, name, width=2), edgehub.detect(rgb_image, name, width=2, threshold="auto")
    )
    unfiltered = edgehub.detect(rgb_image, name, thin=True, min_length=0) > 0
    assert ndimage.binary_dilation(unfiltered)[traced].mean() > 0.99


@pytest.mark.parametrize("name", ["fdc", "sobel", "canny", "pso-ca-r2"])
def test_thin_lines_are_one_pixel_wide_up_to_the_image_border(name):
    step = np.full((60, 80), 30, np.uint8)
    step[:, 37:] = 220
    lines = edgehub.detect(step, name, thin=True, threshold="auto")
    assert set(np.unique(lines)) == {0, 1}
    assert (lines.sum(1) == 1).all()
    assert np.abs(np.nonzero(lines)[1] - 36.5).max() <= 1.5


@pytest.mark.parametrize("name", ["fdc-contour", "canny"])
def test_thin_lines_stay_thin_and_closed_when_upscaled(name):
    disc = cv2.circle(np.full((900, 1200), 40, np.uint8), (600, 450), 300, 220, -1)
    lines = edgehub.detect(disc, name, thin=True, threshold="auto", max_side=200) > 0
    assert not ndimage.binary_erosion(lines, np.ones((2, 2))).any()
    assert ndimage.binary_fill_holes(lines)[450, 600]


@pytest.mark.parametrize(
    "call",
    [
        lambda: edgehub.detect(),
        lambda: edgehub.detect(DISC, "sobel", width="2"),
        lambda: edgehub.detect(DISC, "sobel", size=2.5),
        lambda: edgehub.detect(DISC, "sobel", threshold=[0.5]),
        lambda: edgehub.detect(DISC, "sobel", threshold=float("nan")),
        lambda: edgehub.detect(DISC, "sobel", treshold=0.5),
        lambda: edgehub.detect(DISC, 3),
        lambda: edgehub.detect_files([3], "sobel"),
        lambda: edgehub.detect_files("a.png", "sobel", sigma=2),
        lambda: edgehub.detect_files("a.png", "sobel", output=1),
        lambda: edgehub.load("sobel")(DISC, max_side="big"),
        lambda: edgehub.info(None),
        lambda: edgehub.configure(thread=2),
        lambda: edgehub.read_image(DISC, pages=1),
        lambda: edgehub.trace(DISC, "sobel", page="a4"),
        lambda: edgehub.trace(DISC, "sobel").save("a.svg", paper="a4"),
        lambda: edgehub.trace(DISC, "sobel").save("a.svg", page=4),
        lambda: edgehub.trace(DISC, "sobel").draw("wide"),
        lambda: edgehub.trace(DISC, "sobel")["first"],
        lambda: edgehub.Lines([np.zeros((3, 2))]),
        lambda: edgehub.Line([(0, 0)]),
        lambda: edgehub.EdgeMap(np.zeros((10, 30)), DISC),
    ],
)
def test_invalid_arguments_raise_usage_errors(call):
    with pytest.raises(edgehub.UsageError):
        call()
