"""Random figures as polygons, and their rasterisation.

Each `generate_*` function returns a figure that is centred near the origin and extends about `radius` pixels.
"""

import string
from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

Polygons = list[np.ndarray]
"""Arrays of x and y, (N, 2), that are filled together by the even-odd rule."""
FigureGenerator = Callable[[Generator, float], Polygons]

_UNIT_SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_CHARACTERS = list(string.ascii_letters + string.digits + "&?")
_FONT_SIZE = 96
_SUPERSAMPLING = 4  # samples along each side of a pixel
_FRACTIONAL_BITS = 4  # of OpenCV's fixed-point coordinates


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_figure_generator(
    rng: Generator, probabilities: Mapping[FigureGenerator, float]
) -> FigureGenerator:
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def rotate_polygons(polygons: Polygons, angle: float) -> Polygons:
    cos, sin = np.cos(angle), np.sin(angle)
    return [polygon @ np.array([[cos, sin], [-sin, cos]]) for polygon in polygons]


def _compute_unit_vectors(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def generate_box(rng: Generator, radius: float) -> Polygons:
    return [_UNIT_SQUARE * rng.permutation([radius, max(2.5, radius * rng.uniform(0.15, 1))])]


def generate_rounded_box(rng: Generator, radius: float) -> Polygons:
    half_size = generate_box(rng, radius)[0][2]
    corner_radius, angles = rng.uniform(0.15, 1) * half_size.min(), np.linspace(0, np.pi / 2, 10)
    arcs = [
        corner_radius * _compute_unit_vectors(angles + (index + 2) * np.pi / 2)
        + corner * (half_size - corner_radius)
        for index, corner in enumerate(_UNIT_SQUARE)
    ]
    return [np.concatenate(arcs)]


def generate_ellipse(rng: Generator, radius: float) -> Polygons:
    aspect_ratio = rng.choice([1, rng.uniform(0.3, 1)])
    return [_compute_unit_vectors(np.linspace(0, 2 * np.pi, 120)) * (radius, max(2.5, radius * aspect_ratio))]


def generate_star(rng: Generator, radius: float) -> Polygons:
    """Return a star, which is a regular polygon if its inner radius is at the maximum."""
    point_count = rng.integers(3, 9)
    inner_ratio = np.cos(np.pi / point_count) * min(1, rng.uniform(0.45, 1.4))
    radii = radius * np.tile([1, inner_ratio], point_count)
    return [_compute_unit_vectors(np.arange(2 * point_count) * np.pi / point_count) * radii[:, None]]


def generate_irregular_polygon(rng: Generator, radius: float) -> Polygons:
    vertex_count = rng.integers(3, 8)
    angles = (np.arange(vertex_count) + rng.uniform(0, 0.8, vertex_count)) * 2 * np.pi / vertex_count
    return [_compute_unit_vectors(angles) * radius * rng.uniform(0.5, 1.3, (vertex_count, 1))]


def generate_blob(rng: Generator, radius: float) -> Polygons:
    """Return a closed curve whose log-radius has a power-law spectrum, with a random roughness."""
    frequencies = np.arange(1, 40)
    spectrum = (rng.normal(size=39) + 1j * rng.normal(size=39)) * frequencies ** -rng.uniform(1.1, 2.6)
    log_radii = np.fft.irfft(np.r_[0, spectrum], 200) * rng.uniform(5, 30)
    contour = (
        _compute_unit_vectors(np.linspace(0, 2 * np.pi, 200, endpoint=False)) * np.exp(log_radii)[:, None]
    )
    return [contour * radius * (1, rng.uniform(0.35, 1))]


def generate_foliage(rng: Generator, radius: float) -> Polygons:
    """Return a cluster of small leaves, which partly occludes the background."""
    leaf_size = sample_log_uniform(rng, 1.2, 3.5)
    count = min(900, int((radius / leaf_size) ** 2 * rng.uniform(0.15, 0.6)) + 1)
    angles = rng.uniform(0, 7, (count, 1)) + np.arange(5) * 2 * np.pi / 5
    leaves = np.stack([np.cos(angles), np.sin(angles)], -1) * leaf_size * rng.uniform(0.3, 1.7, (count, 5, 1))
    return list(leaves + rng.normal(0, radius / 2, (count, 1, 2)))


def generate_ring(rng: Generator, radius: float) -> Polygons:
    """Return a box or an ellipse with a hole of the same shape."""
    (outer,) = (generate_box, generate_ellipse, generate_rounded_box)[rng.integers(3)](rng, radius)
    half_size = outer.max(0)
    return [outer, outer * np.maximum(1 - sample_log_uniform(rng, 1, 12) / half_size, 0.3)]


def generate_grid(rng: Generator, radius: float) -> Polygons:
    """Return a grid of rectangles, like windows, tiles or slats."""
    counts = np.minimum(rng.integers(1, 9, 2), max(1, int(radius / 6)))
    pitch = 2 * radius / counts
    cell = _UNIT_SQUARE * pitch / 2 * rng.uniform(0.45, 0.9, 2)
    return [cell + (np.array(index) + 0.5) * pitch - radius for index in np.ndindex(*counts)]


def generate_seams(rng: Generator, radius: float) -> Polygons:
    """Return the lines between planks, louvres or bricks."""
    half_size, pitch = np.maximum(generate_box(rng, radius)[0][2], 10), sample_log_uniform(rng, 4.5, 22)
    half_width = min(sample_log_uniform(rng, 0.5, 1.8), pitch / 5)
    rows = np.arange(-half_size[1], half_size[1], pitch)
    lines = [_UNIT_SQUARE * (half_size[0], half_width) + (0, y) for y in rows]
    if pitch > 7 and rng.random() < 0.5:
        brick_length, joint = pitch * rng.uniform(1, 3), _UNIT_SQUARE * (half_width, pitch / 2 - half_width)
        for row_index, y in enumerate(rows[:-1]):
            columns = np.arange(row_index % 2 * brick_length / 2 - half_size[0], half_size[0], brick_length)
            lines += [np.add(joint, (x, y + pitch / 2)) for x in columns]
    return lines


def generate_stroke(rng: Generator, radius: float) -> Polygons:
    """Return a straight or sinusoidal line, like a wire, a crack or a pen stroke."""
    x = np.linspace(-1, 1, 80) * max(2 * radius, 20)
    amplitude = (rng.random() < 0.5) * rng.uniform(0, 0.25) * x[-1]
    centreline = np.column_stack([x, amplitude * np.sin(x / x[-1] * rng.uniform(1, 4) + rng.uniform(0, 7))])
    tangents = np.gradient(centreline, axis=0)
    offsets = tangents[:, ::-1] * (-1, 1) / np.hypot(*tangents.T)[:, None] * sample_log_uniform(rng, 0.5, 5)
    return [np.concatenate([centreline + offsets, (centreline - offsets)[::-1]])]


def generate_text(rng: Generator, radius: float) -> Polygons:
    """Return a word of random weight in Pillow's bundled typeface, which is in the public domain."""
    word, height = "".join(rng.choice(_CHARACTERS, rng.integers(1, 7))), max(10, radius)
    canvas = Image.new("L", (_FONT_SIZE * (len(word) + 1), 2 * _FONT_SIZE))
    font, stroke_width = ImageFont.load_default(_FONT_SIZE), int(rng.integers(0, 6))
    for index, character in enumerate(word):
        position = 10 + font.getlength(word[:index]) + 2 * stroke_width * index, 20
        ImageDraw.Draw(canvas).text(position, character, 255, font, stroke_width=stroke_width)
    contours = cv2.findContours(np.uint8(np.asarray(canvas) > 127), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    centre = np.concatenate(contours)[:, 0].mean(0)
    return [(contour[:, 0] - centre) * height / _FONT_SIZE for contour in contours]


class RasterisedFigure(NamedTuple):
    """A figure's pixels within its padded bounding box."""

    roi: tuple[slice, slice]
    coverage: np.ndarray
    edge: np.ndarray  # sums to about 1 across the edge


def rasterise_figure(
    polygons: Polygons, side: int, *, is_aliased: bool = False, max_line_width: float = 0, padding: int = 3
) -> RasterisedFigure | None:
    """Rasterise a figure into a square image.

    Args:
        polygons: The figure, in pixel coordinates.
        side: The image's side, in pixels.
        is_aliased: Disable anti-aliasing.
        max_line_width: A section up to this many pixels wide gets one edge along its centreline, as
            annotators draw it, instead of one on each side.
        padding: The padding of the bounding box, in pixels.

    Returns:
        The figure's pixels, or None if it lies outside the image.
    """
    vertices = np.concatenate(polygons)
    low = np.clip(np.floor(vertices.min(0)) - padding, 0, side).astype(int)
    high = np.clip(np.ceil(vertices.max(0)) + padding + 1, 0, side).astype(int)
    if (high - low).min() < 2:
        return None
    size, factor = tuple((high - low).tolist()), 1 if is_aliased else _SUPERSAMPLING
    mask = np.zeros((size[1] * factor, size[0] * factor), np.uint8)
    fixed_point_polygons = [
        np.rint(((polygon - low + 0.5) * factor - 0.5) * (1 << _FRACTIONAL_BITS)).astype(np.int32)
        for polygon in polygons
    ]
    cv2.fillPoly(mask, fixed_point_polygons, 255, shift=_FRACTIONAL_BITS)

    def compute_coverage(supersampled: np.ndarray) -> np.ndarray:
        return cv2.resize(supersampled, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255

    coverage = compute_coverage(mask)
    if max_line_width:
        kernel = cv2.getStructuringElement(
            cv2.MORPH_ELLIPSE, (round(_SUPERSAMPLING * max_line_width) | 1,) * 2
        )
        scale = _SUPERSAMPLING / factor
        mask = cv2.resize(mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        wide_mask = cv2.dilate(cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel), None, iterations=5) & mask
        lines = cv2.GaussianBlur(compute_coverage(mask & ~wide_mask), (0, 0), max_line_width / 4)
        ridge_height = cv2.dilate(lines, None)
        centrelines = (lines / (ridge_height + 1e-3)) ** 4 * np.minimum(3 * ridge_height, 0.6)
        edge = np.maximum(_compute_gradient_magnitude(compute_coverage(wide_mask)), centrelines)
    else:
        edge = _compute_gradient_magnitude(coverage)
    return RasterisedFigure((slice(low[1], high[1]), slice(low[0], high[0])), coverage, edge)


def _compute_gradient_magnitude(coverage: np.ndarray) -> np.ndarray:
    dx = cv2.Sobel(coverage, -1, 1, 0, ksize=1, borderType=cv2.BORDER_REPLICATE)
    dy = cv2.Sobel(coverage, -1, 0, 1, ksize=1, borderType=cv2.BORDER_REPLICATE)
    return np.hypot(dx, dy) / 2
