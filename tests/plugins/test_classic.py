"""The Canny detector that reproduces OpenCV's."""

import cv2
import numpy as np
import pytest
from PIL import Image

import edgehub


@pytest.fixture
def noisy_image(rgb_image):
    return cv2.add(rgb_image, np.random.default_rng(0).integers(0, 60, rgb_image.shape, np.uint8))


def test_default_equals_opencv_for_array_float_and_pillow_inputs(noisy_image):
    expected = cv2.Canny(noisy_image, 100, 200)
    assert expected.any()
    for source in (noisy_image, noisy_image / np.float32(255), Image.fromarray(noisy_image)):
        control = edgehub.detect(source, "canny-opencv", output_type="pil")
        assert np.array_equal(control, np.dstack([expected] * 3))


def test_command_with_options_equals_opencv(check_cli, save_image, noisy_image):
    save_image("a.png", noisy_image)
    check_cli("detect", "a.png", "-d", "canny-opencv:low=50,high=120,grey=true", "-o", "edges.png")
    expected = cv2.Canny(cv2.cvtColor(noisy_image, cv2.COLOR_RGB2GRAY), 50, 120)
    assert np.array_equal(Image.open("edges.png").convert("L"), expected)
