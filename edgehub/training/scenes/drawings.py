"""Synthetic logos, diagrams, text and screenshots: flat figures on a flat background."""

import cv2
import numpy as np
from numpy.random import Generator

from edgehub.imaging.conversion import to_uint8
from edgehub.training.scenes import figures
from edgehub.training.scenes.figures import FigureGenerator, rasterise_figure, sample_log_uniform
from edgehub.training.scenes.jpeg import apply_random_jpeg

_FIGURE_PROBABILITIES: dict[FigureGenerator, float] = {
    figures.generate_box: 0.32,
    figures.generate_rounded_box: 0.07,
    figures.generate_ellipse: 0.12,
    figures.generate_star: 0.1,
    figures.generate_irregular_polygon: 0.05,
    figures.generate_blob: 0.03,
    figures.generate_ring: 0.07,
    figures.generate_grid: 0.04,
    figures.generate_stroke: 0.06,
    figures.generate_text: 0.14,
}
_LINE_FIGURES = (figures.generate_ring, figures.generate_stroke, figures.generate_text)
_MAX_LINE_WIDTH = 2.5  # pixels; see `rasterise_figure`
# The label rises from 0 to 1 between these contrasts.
_MIN_EDGE_CONTRAST, _FULL_EDGE_CONTRAST = 6 / 255, 26 / 255


def generate_drawing(rng: Generator, side: int) -> np.ndarray:
    """Return a random drawing and its label, uint8 (side, side, 4)."""
    is_aliased, axis_aligned_fraction = rng.random() < 0.5, rng.choice([0.3, 0.7, 1])
    is_greyscale = rng.random() < 0.3
    rgb, label = np.empty((side, side, 3), np.float32), np.zeros((side, side), np.float32)
    rgb[:] = _sample_colour(rng, is_greyscale)
    figure_count = int(sample_log_uniform(rng, 2, 24)) * (rng.random() > 0.03)
    for radius in sorted((sample_log_uniform(rng, 8, 1.1 * side) for _ in range(figure_count)), reverse=True):
        generate_figure = figures.sample_figure_generator(rng, _FIGURE_PROBABILITIES)
        is_axis_aligned = rng.random() < axis_aligned_fraction
        angle = 0 if is_axis_aligned else rng.choice([rng.uniform(0, 7), rng.normal(0, 0.05)])
        # A large figure may lie mostly outside, so that some crops contain only one long edge.
        centre = rng.uniform(-0.5 * radius, side + 0.5 * radius, 2)
        polygons = [
            polygon + centre for polygon in figures.rotate_polygons(generate_figure(rng, radius), angle)
        ]
        max_line_width = _MAX_LINE_WIDTH if generate_figure in _LINE_FIGURES else 0
        if figure := rasterise_figure(polygons, side, is_aliased=is_aliased, max_line_width=max_line_width):
            roi, coverage, edge = figure
            difference = _sample_colour(rng, is_greyscale) - rgb[roi]
            contrast = np.abs(difference).max(2)
            visibility = (contrast - _MIN_EDGE_CONTRAST) / (_FULL_EDGE_CONTRAST - _MIN_EDGE_CONTRAST)
            rgb[roi] += coverage[..., None] * difference
            label[roi] = np.maximum(label[roi] * (1 - coverage), edge * visibility.clip(0, 1))
    return np.dstack([_degrade_drawing(rng, rgb), to_uint8(label)])


def _sample_colour(rng: Generator, is_greyscale: bool) -> np.ndarray:
    """Return a random colour, biased towards the saturated colours, black and white of real artwork."""
    values = rng.integers(0, 2, 3) if rng.random() < 0.3 else rng.random(3)
    return (values[[0, 0, 0]] if is_greyscale else values).astype(np.float32)


def _degrade_drawing(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Convert to uint8, occasionally with blur, noise or JPEG compression."""
    if rng.random() < 0.15:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.2))
    if rng.random() < 0.15:
        rgb = rgb + rng.uniform(0, 0.03) * rng.standard_normal(rgb.shape, np.float32)
    pixels = to_uint8(rgb.clip(0, 1))
    return apply_random_jpeg(rng, pixels) if rng.random() < 0.1 else pixels
