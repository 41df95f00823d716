"""Synthetic photos: a dead leaves model of occluding figures, with textures, lighting and a camera model."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgehub.imaging.conversion import to_uint8
from edgehub.training.scenes import figures
from edgehub.training.scenes.figures import FigureGenerator, rasterise_figure, sample_log_uniform
from edgehub.training.scenes.jpeg import apply_random_jpeg
from edgehub.training.scenes.textures import generate_value_noise, sample_texture

_PHOTO_SIDE = 192
_FIGURE_PROBABILITIES: dict[FigureGenerator, float] = {
    figures.generate_blob: 0.23,
    figures.generate_box: 0.17,
    figures.generate_irregular_polygon: 0.12,
    figures.generate_ellipse: 0.04,
    figures.generate_ring: 0.06,
    figures.generate_grid: 0.06,
    figures.generate_stroke: 0.16,
    figures.generate_seams: 0.12,
    figures.generate_text: 0.04,
}
_LINE_FIGURES = (
    figures.generate_ring,
    figures.generate_stroke,
    figures.generate_text,
    figures.generate_grid,
    figures.generate_seams,
)
_NATURAL_FIGURES = (figures.generate_blob, figures.generate_foliage)
_MAX_LINE_WIDTH = 2.6  # pixels; see `rasterise_figure`


class _Scene(NamedTuple):
    """A scene before the camera model is applied."""

    colours: np.ndarray  # (H, W, 6): RGB with textures, and RGB without them
    boundaries: np.ndarray
    salience: np.ndarray  # the weight of each boundary, from the size and type of its figure


def generate_photo(rng: Generator) -> np.ndarray:
    """Return a random photo and its label, uint8 (192, 192, 4)."""
    scene = _paint_scene(rng)
    rgb = _perturb_image(rng, np.ascontiguousarray(scene.colours[..., :3]))
    blur_sigma = sample_log_uniform(rng, 0.35, 1.8)
    rgb = _apply_defocus(rng, rgb, blur_sigma)
    return np.dstack([_simulate_sensor(rng, rgb), to_uint8(_compute_label(scene, rgb, blur_sigma))])


def _paint_scene(rng: Generator) -> _Scene:
    """Paint occluding figures, approximately in order of decreasing size."""
    saturation = sample_log_uniform(rng, 0.015, 0.25)
    palette = rng.uniform(0.05, 0.9, (rng.integers(2, 10), 1)) + rng.normal(0, saturation, 3)
    palette = palette + rng.normal(0, saturation, palette.shape)
    colours = _generate_surface(rng, (_PHOTO_SIDE, _PHOTO_SIDE), palette, saturation)
    boundaries, salience = np.zeros((2, _PHOTO_SIDE, _PHOTO_SIDE), np.float32)
    dominant_angle, shadow_offset = rng.uniform(0, np.pi), rng.normal(0, 2.5, 2)
    figure_count = int(sample_log_uniform(rng, 2, 60))
    radii = [sample_log_uniform(rng, 4, 0.9 * _PHOTO_SIDE) for _ in range(figure_count)]
    for radius in sorted(radii, key=lambda radius: -radius * rng.uniform(0.5, 1.5)):
        generate_figure = figures.sample_figure_generator(rng, _FIGURE_PROBABILITIES)
        if rng.random() < 0.05 and radius > 15:
            generate_figure = figures.generate_foliage
        if rng.random() < 0.5:  # manufactured objects share two orthogonal directions
            angle = dominant_angle + int(rng.integers(2)) * np.pi / 2
        else:
            angle = rng.uniform(0, 2 * np.pi)
        shear, centre = np.eye(2) + rng.normal(0, 0.1, (2, 2)), rng.uniform(-0.1, 1.1, 2) * _PHOTO_SIDE
        polygons = figures.rotate_polygons(generate_figure(rng, radius), angle)
        is_line = generate_figure in _LINE_FIGURES
        figure = rasterise_figure(
            [polygon @ shear + centre for polygon in polygons],
            _PHOTO_SIDE,
            max_line_width=_MAX_LINE_WIDTH if is_line else 0,
            padding=16,
        )
        if figure is None:
            continue
        roi, coverage, edge = figure
        if radius > 15 and not is_line and rng.random() < 0.15:  # a soft boundary, like a fold or a shadow
            coverage = _blur_image(coverage, rng.uniform(1, 3.5))
        foreground = _generate_surface(rng, coverage.shape, palette, saturation)
        foreground, background = _apply_lighting(rng, coverage, foreground, colours[roi], shadow_offset)
        if generate_figure is figures.generate_seams:
            foreground = background * np.float32(np.exp(rng.normal(-0.3, 0.5)))
        colours[roi] = background + coverage[..., None] * (foreground - background)
        unoccluded = boundaries[roi] * (1 - coverage)
        salience[roi] = np.where(edge > unoccluded, _compute_salience(generate_figure, radius), salience[roi])
        boundaries[roi] = np.maximum(unoccluded, edge)
    return _Scene(colours, boundaries, salience)


def _compute_salience(generate_figure: FigureGenerator, radius: float) -> float:
    apparent_sizes: dict[FigureGenerator, float] = {
        figures.generate_stroke: max(2 * radius, 20),
        figures.generate_text: radius / 2,
        figures.generate_grid: radius / 2,
        figures.generate_foliage: 0.6,
    }
    size_weight = min(apparent_sizes.get(generate_figure, radius) / 20, 3) ** 0.25
    return size_weight * (1 if generate_figure in _NATURAL_FIGURES else 1.2)


def _generate_surface(
    rng: Generator, shape: tuple[int, ...], palette: np.ndarray, saturation: float
) -> np.ndarray:
    """Return a shaded colour with a texture and without it, (H, W, 6)."""
    colour = rng.choice(palette) + rng.normal(0, 0.08) + rng.normal(0, saturation / 3, 3)
    shading = rng.uniform(0, 0.07) * generate_value_noise(rng, shape, sample_log_uniform(rng, 20, 150))
    texture = sample_log_uniform(rng, 0.004, 0.14) * (rng.random() < 0.8) * sample_texture(rng, shape)
    tint = (1 + rng.normal(0, 1.5 * saturation, 3)).astype(np.float32)
    untextured = colour.clip(0.02, 0.98).astype(np.float32) + shading[..., None] * tint
    return np.dstack([untextured + texture[..., None] * tint, untextured])


def _apply_lighting(
    rng: Generator,
    coverage: np.ndarray,
    foreground: np.ndarray,
    background: np.ndarray,
    shadow_offset: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Add rounding, a drop shadow or a bevel, because real boundaries are rarely ideal step edges."""
    if rng.random() < 0.5:
        blurred = _blur_image(coverage, rng.uniform(2, 5))
        translation = np.c_[np.eye(2), shadow_offset]
        shadow = cv2.warpAffine(blurred, translation, coverage.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        rounding = 1 + rng.uniform(0, 0.7) * (blurred - 1) + rng.uniform(0, 0.8) * (blurred - shadow)
        foreground = foreground * rounding[..., None]
        background = background * (1 - rng.uniform(0, 0.6) * shadow)[..., None]
    if rng.random() < 0.2:
        bevel = 1 - _blur_image(coverage, rng.uniform(0.7, 1.6))
        foreground = foreground + (rng.normal(0, 0.4) * bevel)[..., None]
    return foreground, background


def _perturb_image(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Apply an elastic deformation, spatially varying contrast and illumination, and a faint texture."""
    shape = rgb.shape[:2]

    def sample_gain(min_scale: float, max_scale: float) -> np.ndarray:
        log_std = rng.uniform(0, 0.25)
        return np.exp(
            log_std * generate_value_noise(rng, shape, sample_log_uniform(rng, min_scale, max_scale))
        )

    if rng.random() < 0.6:
        amplitude, scale = rng.uniform(0, 0.25), sample_log_uniform(rng, 1.5, 6)
        y, x = (
            axis + amplitude * generate_value_noise(rng, shape, scale)
            for axis in np.indices(shape, np.float32)
        )
        rgb = cv2.remap(rgb, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    local_mean = cv2.blur(rgb, (21, 21))
    contrast = sample_gain(5, 30).clip(0, 1.3)
    illumination = sample_gain(20, 100)
    illumination *= 1 + sample_log_uniform(rng, 0.004, 0.03) * sample_texture(rng, shape)
    return ((local_mean + (rgb - local_mean) * contrast[..., None]) * illumination[..., None]).clip(0, 1)


def _apply_defocus(rng: Generator, rgb: np.ndarray, blur_sigma: float) -> np.ndarray:
    rgb = _blur_image(rgb, blur_sigma)
    if rng.random() < 0.4:
        depth = (0.4 + generate_value_noise(rng, rgb.shape, sample_log_uniform(rng, 20, 80))).clip(0, 1)
        rgb += depth[..., None] * (_blur_image(rgb, rng.uniform(0.7, 3)) - rgb)
    return rgb


def _simulate_sensor(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Apply unsharp masking, sensor noise and JPEG compression, and convert to uint8."""
    if rng.random() < 0.3:
        rgb = rgb + rng.uniform(0, 1) * (rgb - _blur_image(rgb, rng.uniform(0.7, 2)))
    noise_std = sample_log_uniform(rng, 0.001, 0.02 if rng.random() < 0.85 else 0.12)
    rgb = rgb + noise_std * rng.standard_normal((*rgb.shape[:2], rng.choice([1, 3])), np.float32)
    pixels = to_uint8(rgb.clip(0, 1))
    return apply_random_jpeg(rng, pixels) if rng.random() < 0.5 else pixels


def _compute_label(scene: _Scene, rgb: np.ndarray, blur_sigma: float) -> np.ndarray:
    """Weight each boundary by its visibility: its contrast relative to the surrounding clutter."""
    untextured = np.ascontiguousarray(scene.colours[..., 3:])
    step_height = cv2.dilate(_estimate_step_height(untextured, 0), np.ones((3, 3), np.uint8))
    contrast = _compute_weighted_mean(scene.salience * step_height, scene.boundaries, 2.5)
    is_interior = (_blur_image(scene.boundaries, 1 + blur_sigma) < 0.015).astype(np.float32)
    clutter = _compute_weighted_mean(_estimate_step_height(rgb, blur_sigma), is_interior, 6)
    odds = (contrast / (0.05 + clutter)) ** 2
    return _blur_image(scene.boundaries, 0.2 + 0.25 * blur_sigma) * odds / (1 + odds)


def _estimate_step_height(rgb: np.ndarray, blur_sigma: float) -> np.ndarray:
    """Return the height of the step edge that, blurred by `blur_sigma`, would have each pixel's gradient."""
    smoothed = _blur_image(rgb, 1)
    squared_gradient = cv2.Sobel(smoothed, -1, 1, 0) ** 2 + cv2.Sobel(smoothed, -1, 0, 1) ** 2
    return np.sqrt(squared_gradient.mean(2)) * np.float32(2.5 / 8 * np.hypot(1.2, 0.7 * blur_sigma))


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Return the local weighted mean, by normalised convolution."""
    return _blur_image(values * weights, sigma) / (_blur_image(weights, sigma) + 1e-4)


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)
