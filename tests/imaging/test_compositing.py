"""Compositing of transparent images."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import edgehub
from edgehub.io.images import load_image


@pytest.mark.parametrize("opacities", [(90, 90, 90), (30, 30, 30), (90, 90, 255), (255, 90, 90)])
def test_translucent_shapes_keep_their_outlines(opacities):
    image = Image.new("RGBA", (300, 100))
    for index, (intensity, opacity) in enumerate(zip((255, 0, 128), opacities, strict=True)):
        ImageDraw.Draw(image).circle((50 + 100 * index, 50), 35, (intensity, intensity, intensity, opacity))
    lengths = edgehub.detect(image, "canny").reshape(100, 3, 100).sum((0, 2))
    assert lengths.min() > 0.85 * 2 * np.pi * 35


def test_every_intensity_contrasts_with_background():
    rgba = np.zeros((20, 276, 4), np.uint8)
    rgba[5:15, 10:266] = np.c_[np.tile(np.arange(256)[:, None], 3), np.full(256, 255)]
    loaded_image = load_image(rgba)
    image = loaded_image.image.astype(int)
    assert abs(image[5, 10:266] - image[4, 10:266]).min() >= 75
    assert np.array_equal(loaded_image.alpha, rgba[..., 3])


@pytest.mark.parametrize("intensity", [0, 255])
def test_logo_has_outline_and_transparent_pixels_have_no_edges(save_image, intensity):
    rgba = np.random.default_rng(0).integers(0, 256, (60, 60, 4), np.uint8)
    rgba[..., 3] = 0
    rgba[20:40, 20:40] = (intensity, intensity, intensity, 255)
    edges = edgehub.detect(save_image("logo.png", rgba), "sobel")
    assert edges[22:38, 19:21].min() > 0.5
    assert edges[:15].max() == 0
    assert np.array_equal(edges, edgehub.detect(rgba, "sobel"))
