"""Synthetic skies, walls and defocused backgrounds: smooth shading with up to two faint or blurred figures.

Annotated photos contain few such regions. Without them, a network mistakes JPEG block artefacts for faint
edges, and cannot localise a blurred edge.
"""

import cv2
import numpy as np
from numpy.random import Generator

from edgehub.imaging.conversion import to_uint8
from edgehub.training.scenes import figures
from edgehub.training.scenes.figures import rasterise_figure, sample_log_uniform
from edgehub.training.scenes.jpeg import apply_random_jpeg

_MAX_BLUR_SIGMA = 10  # pixels
_PADDING = 2 * _MAX_BLUR_SIGMA  # painted and then cropped, so that the blur is correct at the image border
_MAX_BLOCKING_CONTRAST = 3.5  # 8-bit levels; JPEG blocks differ by this much, so such a step is not an edge


def generate_shading(rng: Generator, side: int) -> np.ndarray:
    """Return a random smooth image and its label, uint8 (side, side, 4)."""
    padded_side = side + 2 * _PADDING
    rgb, label = _generate_background(rng, padded_side), np.zeros((padded_side, padded_side), np.float32)
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        blur_sigma = rng.uniform(0.5, _MAX_BLUR_SIGMA) * (rng.random() < 0.6)
        polygons = _generate_figure(rng, padded_side, blur_sigma)
        figure = rasterise_figure(polygons, padded_side, is_aliased=rng.random() < 0.3, padding=padded_side)
        if figure is None:
            continue
        # A more blurred edge needs more contrast to be distinguishable from shading.
        min_contrast = (_MAX_BLOCKING_CONTRAST + 1.2 * blur_sigma) / 255
        if blur_sigma and rng.random() < 0.6:
            contrast = rng.uniform(0, 0.9)
        else:
            contrast = min_contrast * sample_log_uniform(rng, 0.6, 8)
        difference = _sample_colour_direction(rng) * contrast * (1 if rng.random() > rgb.mean() else -1)
        difference = (rgb + difference).clip(0, 1) - rgb
        visibility = (np.sqrt(np.square(difference).mean(2)) / min_contrast - 1).clip(0, 1)
        coverage, edge = figure.coverage, figure.edge
        if blur_sigma:  # the position is less certain, so the label is wider; the gain keeps it from fading
            coverage = cv2.GaussianBlur(coverage, (0, 0), blur_sigma)
            edge = cv2.GaussianBlur(edge, (0, 0), blur_sigma / 8) * (1 + blur_sigma / 10)
        rgb += coverage[..., None] * difference
        label = np.maximum(label, edge * visibility)
    if rng.random() < 0.5:
        noise_std = sample_log_uniform(rng, 0.3, 4) / 255
        rgb += noise_std * rng.standard_normal((padded_side, padded_side, rng.choice([1, 3])), np.float32)
    pixels = to_uint8(rgb.clip(0, 1))
    pixels = apply_random_jpeg(rng, pixels) if rng.random() < 0.75 else pixels
    return np.dstack([pixels, to_uint8(label.clip(0, 1))])[_PADDING:-_PADDING, _PADDING:-_PADDING]


def _generate_background(rng: Generator, side: int) -> np.ndarray:
    """Return one colour, modulated by up to three low-frequency sinusoids."""
    y, x = np.mgrid[-0.5 : 0.5 : side * 1j, -0.5 : 0.5 : side * 1j].astype(np.float32) * side
    rgb = np.zeros((side, side, 3), np.float32) + rng.uniform(0.03, 0.97, rng.choice([1, 3, 3, 3]))
    for _ in range(rng.integers(1, 4)):
        angle = rng.choice([rng.uniform(0, 7), rng.integers(4) * np.pi / 2])
        period, max_gradient = sample_log_uniform(rng, 300, 3000), sample_log_uniform(rng, 0.02, 0.7) / 255
        phase = (x * np.cos(angle) + y * np.sin(angle)) * (2 * np.pi / period)
        phase_offset = rng.uniform(0, 7)
        wave = (np.sin(phase + phase_offset) - np.sin(phase_offset)) * max_gradient * period / (2 * np.pi)
        rgb += wave[..., None] * _sample_colour_direction(rng)
    return rgb.clip(0, 1).astype(np.float32)


def _sample_colour_direction(rng: Generator) -> np.ndarray:
    """Return an RGB difference with unit RMS, which is mostly a change of brightness."""
    direction = 1 + rng.normal(0, rng.choice([0, 0.3, 1]), 3)
    return (direction / np.sqrt(np.square(direction).mean())).astype(np.float32)


def _generate_figure(rng: Generator, side: int, blur_sigma: float) -> figures.Polygons:
    """Return a box or an ellipse that crosses the image's middle, and whose sides the blur does not merge."""
    half_size = np.array([sample_log_uniform(rng, 5 + 2.5 * blur_sigma, 1.5 * side) for _ in range(2)])
    generators = figures.generate_box, figures.generate_box, figures.generate_ellipse
    (contour,) = generators[rng.integers(3)](rng, 100)
    contour = contour / contour.max(0) * half_size
    (contour,) = figures.rotate_polygons([contour], rng.choice([0, rng.uniform(0, 7)]))
    start, end = contour[rng.integers(len(contour)) - np.arange(2)]
    boundary_point = start + rng.random() * (end - start)
    return [contour - boundary_point + rng.uniform(0.25, 0.75, 2) * side]
