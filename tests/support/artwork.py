"""Generators of anti-aliased flat artwork with known geometry."""

import io

import cv2
import numpy as np
import shapely
from PIL import Image

WHITE, BLACK, GREY, RED, BLUE = (255, 255, 255), (0, 0, 0), (128, 128, 128), (200, 30, 40), (30, 50, 200)

_PLATE_OUTLINE = shapely.affinity.rotate(shapely.box(40.3, 40.6, 200.3, 160.6), 7)
PLATE = _PLATE_OUTLINE - shapely.Point(110, 100).buffer(25, 64)
"""A rotated rectangle of 160 x 120 pixels, with a hole of diameter 50."""


def render_layers(layers, shape=(80, 100), background=WHITE, supersampling=8, origin=0.0):
    """Render (geometry, colour) pairs to uint8. `origin` is the coordinate of the first pixel's centre."""
    y, x = ((np.arange(size * supersampling) + 0.5) / supersampling - 0.5 + origin for size in shape)
    supersampled = np.full((len(y), len(x), len(background)), background, np.uint8)
    for geometry, colour in layers:
        shapely.prepare(geometry)
        supersampled[shapely.contains_xy(geometry, x, y[:, None])] = colour
    return cv2.resize(supersampled, shape[::-1], interpolation=cv2.INTER_AREA)


def render_plate():
    """Return `PLATE` as a float (200, 240) image, at level 30 on a background of 220."""
    return render_layers([(PLATE, (30,))], (200, 240), (220,)).astype(float)


def quantise_image(image, noise_std=0):
    """Add Gaussian noise, and round to uint8."""
    return np.random.default_rng(0).normal(image, noise_std).round().clip(0, 255).astype(np.uint8)


def encode_image(image, image_format, **options):
    Image.fromarray(image).save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()


CANVAS_SHAPE = (120, 200)
BRACKET = (
    shapely.box(20, 20, 180, 100)
    - shapely.Point(60, 60).buffer(25, 64)
    - shapely.Point(140, 60).buffer(10, 64)
)
WASHER = shapely.box(50, 50, 70, 70) - shapely.box(56, 56, 64, 64)
"""A square ring that fits in the larger hole of `BRACKET`."""
DOTS = [shapely.Point(30 + 45 * index, 60).buffer(8 + 3 * index, 64) for index in range(4)]


def render_shapes(*geometries, colours=None):
    """Render on a white `CANVAS_SHAPE`, in black by default. The origin is the image's corner."""
    layers = zip(geometries, colours or [BLACK] * len(geometries), strict=True)
    return render_layers(layers, CANVAS_SHAPE, supersampling=4, origin=0.5)
