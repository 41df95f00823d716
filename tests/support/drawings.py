"""Synthetic images whose geometry is known exactly.

The `rasterise_*` functions return the coverage of each pixel in [0, 1], and `render_coverage` converts that
to an image. Points are (x, y), with the origin at the centre of the first pixel.
"""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial import KDTree

SUPERSAMPLING = 8


def compute_coverage(is_inside, shape):
    """Return the fraction of each pixel in which `is_inside(x, y)` holds."""
    height, width = shape
    y, x = (
        np.indices((SUPERSAMPLING * height, SUPERSAMPLING * width), np.float32) + 0.5
    ) / SUPERSAMPLING - 0.5
    return is_inside(x, y).reshape(height, SUPERSAMPLING, width, SUPERSAMPLING).mean((1, 3))


def render_coverage(coverage, background=40, foreground=210, noise=0, seed=0, illumination=1):
    """Return a uint8 image with Gaussian noise of standard deviation `noise`."""
    values = (background + coverage * (foreground - background)) * illumination
    noisy = values + np.random.default_rng(seed).normal(0, noise, coverage.shape)
    return np.rint(noisy).clip(0, 255).astype(np.uint8)


def rasterise_disc(centre, radius, shape, blur=0):
    coverage = compute_coverage(lambda x, y: np.hypot(x - centre[0], y - centre[1]) < radius, shape)
    return ndimage.gaussian_filter(coverage, blur)


def rasterise_polygon(vertices, shape):
    mask = np.zeros((SUPERSAMPLING * shape[0], SUPERSAMPLING * shape[1]), np.uint8)
    fixed_point = np.rint(((vertices + 0.5) * SUPERSAMPLING - 0.5) * 16).astype(np.int32)
    cv2.fillPoly(mask, [fixed_point], 255, shift=4)
    return cv2.resize(mask, shape[::-1], interpolation=cv2.INTER_AREA) / 255


def rasterise_letter(character, size=110, boldness=4):
    image = Image.new("L", (4 * 160, 4 * 160))
    font = ImageFont.load_default(4 * size)
    ImageDraw.Draw(image).text((320, 320), character, 255, font, "mm", stroke_width=4 * boldness)
    return np.asarray(image.reduce(4)) / 255


def rasterise_strokes(strokes, width, shape):
    """Return the coverage of a round pen that follows each polyline of `strokes`."""
    y, x = np.indices(shape)
    tree = KDTree(np.vstack([sample_polyline(stroke) for stroke in strokes]))
    distances, _ = tree.query(np.dstack([x, y]), distance_upper_bound=width + 1)
    return (width / 2 + 0.5 - distances).clip(0, 1)


def sample_polyline(vertices):
    """Return points 0.1 pixels apart along an open polyline."""
    vertices = np.asarray(vertices, float)
    arc_lengths = np.append(0, np.cumsum(np.hypot(*np.diff(vertices, axis=0).T)))
    positions = np.arange(0, arc_lengths[-1], 0.1)
    return np.column_stack([np.interp(positions, arc_lengths, axis) for axis in vertices.T])


def make_star_vertices(centre, radius, point_count, inner_ratio, angle):
    angles = angle + np.arange(2 * point_count) * np.pi / point_count
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return centre + directions * radius * np.tile([1, inner_ratio], point_count)[:, None]


def make_box_vertices(centre, half_size, angle):
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return centre + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half_size @ rotation


def make_touching_cells(seed, shape=(200, 260), count=14):
    """Return a noisy image of touching cells, which are darker at their boundaries, and its labels."""
    rng, centres = np.random.default_rng(seed), [np.array(shape[::-1]) / 2]
    while len(centres) < count:
        angle, neighbour = rng.uniform(0, 7), centres[rng.integers(len(centres))]
        candidate = neighbour + rng.uniform(27, 33) * np.array([np.cos(angle), np.sin(angle)])
        is_inside = (candidate > 26).all() and (shape[::-1] - candidate > 26).all()
        if is_inside and np.hypot(*(centres - candidate).T).min() > 26:
            centres.append(candidate)
    y, x = np.indices(shape)
    distances = np.array([np.hypot(x - cx, y - cy) / rng.uniform(17, 21) for cx, cy in centres])
    labels = np.where(distances.min(0) < 1, distances.argmin(0) + 1, 0)
    image = np.full(shape, 25.0)
    for label in range(1, count + 1):
        depth = ndimage.distance_transform_edt(labels == label)
        image += (depth > 0) * rng.uniform(90, 200) * (1 - 0.55 * np.exp(-((depth / 2.5) ** 2)))
    image = ndimage.gaussian_filter(image, 0.8) + rng.normal(0, 4, shape)
    return image.clip(0, 255).astype(np.uint8), labels


def count_matched_regions(predicted_labels, true_labels):
    """Return the number of true regions that a predicted region matches with an IoU above 0.7."""
    count = 0
    for label in range(1, true_labels.max() + 1):
        true_mask = true_labels == label
        best_label = np.bincount(predicted_labels[true_mask]).argmax()
        predicted_mask = predicted_labels == best_label
        count += (
            best_label > 0 and (predicted_mask & true_mask).sum() > 0.7 * (predicted_mask | true_mask).sum()
        )
    return count
