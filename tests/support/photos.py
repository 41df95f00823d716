"""Synthetic skies, and faint or blurred step edges on them. They share no code with the training scenes."""

import io

import numpy as np
from PIL import Image
from scipy.special import ndtr

import edgehub

STEP_IMAGE_SIDE = 160


def generate_sky(seed, side):
    """Return a linear colour gradient with a radial glow. Odd seeds add sensor noise."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side] / 512
    ramp = (y + rng.choice([0, 0.3, -1]) * x)[..., None]
    glow = np.exp(-((x - rng.random()) ** 2 + (y - rng.random()) ** 2) / 0.2)[..., None]
    top_colour = np.array((70, 120, 200) if seed % 3 == 0 else rng.uniform(50, 190, 3))
    values = top_colour + ramp * rng.uniform(-30, 80, 3) + glow * rng.uniform(0, 40)
    return round_to_uint8(values + rng.normal(0, 1.5 * (seed % 2), values.shape))


def compute_step_distance(points, angle):
    """Return the signed distance of (x, y) points from a step edge at `angle` degrees, near the centre."""
    return (points - 83.5) @ (np.sin(np.radians(angle)), np.cos(np.radians(angle)))


def generate_step_edge(seed, contrast, angle, blur_sigma=0.3, noise_std=0):
    """Return a sky with a step edge of `contrast` 8-bit levels."""
    background = generate_sky(seed, STEP_IMAGE_SIDE).astype(float)
    distance = compute_step_distance(np.dstack(np.mgrid[:STEP_IMAGE_SIDE, :STEP_IMAGE_SIDE][::-1]), angle)
    values = background + contrast * (ndtr(distance / blur_sigma)[..., None] - 0.5)
    return round_to_uint8(values + np.random.default_rng(seed).normal(0, noise_std, values.shape))


def is_traced_as_one_line(detector, image, angle, quality=None):
    """Return whether tracing yields exactly one line, which follows the step edge across the image."""
    lines = edgehub.trace(compress_as_jpeg(image, quality) if quality else image, detector)
    if len(lines) != 1:
        return False
    points = lines[0].points
    median_error = np.median(np.abs(compute_step_distance(points, angle)))
    return median_error < 2 and np.ptp(points, axis=0).max() > 0.8 * STEP_IMAGE_SIDE


def round_to_uint8(values):
    return values.round().clip(0, 255).astype(np.uint8)


def compress_as_jpeg(image, quality):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.array(Image.open(buffer))
