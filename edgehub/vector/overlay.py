"""Draws shapes on their image, with labels and dimensions that do not hide small shapes."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np
import shapely

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.rasterising import draw_antialiased_lines
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.geometry.transform import Transform
from edgehub.imaging.conversion import convert_image, resize
from edgehub.io.images import LoadedImage
from edgehub.vector.features import Feature, find_features

Colour = tuple[int, int, int]

# Cyan, yellow and magenta are rare in photos.
_OUTLINE_COLOUR = (0, 255, 255)
_LABEL_COLOUR = (255, 255, 0)
_DIMENSION_COLOUR = (255, 130, 255)
_REFERENCE_SIDE = 900  # pixels; on a larger image, outlines and text are scaled up
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALES = (0.42, 0.32)  # The smaller is used where the larger does not fit.
_TEXT_GAP = 3  # pixels at the reference size, between a text's box and what it annotates
_MAX_LABEL_COVERAGE = 0.5  # the fraction of a shape's area that its label's box may cover
_MAX_TEXT_COVERAGE = 0.05  # the same for any other text
_DIRECTIONS = np.exp(0.25j * np.pi * np.array([0, 4, 6, 2, 7, 5, 1, 3]))  # in order of preference
_MIN_ANNOTATED_TURN = 15  # degrees
_ANGLE_MARK_RADIUS = 12  # pixels at the reference size
_MIN_MARKED_SIDE_LENGTH = 3 * _ANGLE_MARK_RADIUS  # of both sides of a corner whose angle is drawn


class _Canvas:
    """An RGB image that records which pixels belong to a shape, and which to a text."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, scale: float) -> None:
        self.pixels, self.labels, self.scale = pixels, labels, scale
        self.areas = np.bincount(labels.ravel())
        self.has_text = np.zeros(self.labels.shape, bool)

    def draw_line(self, start: complex, end: complex, colour: Colour) -> None:
        first, last = ((round(16 * point.real), round(16 * point.imag)) for point in (start, end))
        cv2.line(self.pixels, first, last, colour, round(self.scale), cv2.LINE_AA, shift=4)

    def draw_text(
        self,
        text: str,
        anchor: complex,
        direction: complex,
        colour: Colour,
        font_scale: float,
        label: int = 0,
    ) -> bool:
        """Draw `text` if that hides no text and no small shape, and return whether it was drawn.

        Args:
            text: ASCII text.
            anchor: The point that the text annotates.
            direction: The unit vector from `anchor` to the text, or 0 to centre the text on `anchor`.
            colour: The text's colour.
            font_scale: Its size at the reference size.
            label: The shape that it names, of which it may cover more.
        """
        font, thickness = (_FONT, font_scale * self.scale), round(self.scale)
        (width, height), _ = cv2.getTextSize(text, *font, thickness)
        distance = (abs(direction.real) * width + abs(direction.imag) * height) / 2 + _TEXT_GAP * self.scale
        corner = anchor + distance * direction - complex(width, height) / 2
        left, top = round(corner.real), round(corner.imag)
        if not direction:
            left = max(min(left, self.labels.shape[1] - width), 0)
            top = max(min(top, self.labels.shape[0] - height), 0)
        box = np.s_[top : top + height, left : left + width]
        if min(left, top) < 0 or self.labels[box].shape != (height, width) or self.has_text[box].any():
            return False
        labels, counts = np.unique(self.labels[box], return_counts=True)
        limits = np.where(labels == label, _MAX_LABEL_COVERAGE, _MAX_TEXT_COVERAGE) * self.areas[labels]
        if (counts > limits)[labels > 0].any():
            return False
        self.has_text[top : top + height, max(left - 2 * thickness, 0) : left + width + 2 * thickness] = True
        # A black border keeps the text legible on a light background.
        for x, y in thickness * np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (1, 1), (0, 0)]):
            origin, text_colour = (int(left + x), int(top + height - 1 + y)), (0, 0, 0) if x or y else colour
            cv2.putText(self.pixels, text, origin, *font, text_colour, thickness, cv2.LINE_AA)
        return True


def draw_overlay(
    polygons: PolygonArray,
    loaded_image: LoadedImage,
    shape: tuple[int, int],
    has_labels: bool = True,
    has_dimensions: bool = False,
) -> np.ndarray:
    """Return the image resized to `shape`, as uint8 RGB, with the polygons' outlines and annotations."""
    transform = Transform.from_resize(loaded_image.image.shape, shape)
    resized = polygons.apply_transform(transform)
    scale = max(1, max(shape) / _REFERENCE_SIDE)
    pixels = convert_image(resize(loaded_image.image, shape), "rgb8")
    coverage = draw_antialiased_lines(resized.rings, shape, 1.2 * scale)
    pixels = cv2.blendLinear(np.full_like(pixels, _OUTLINE_COLOUR), pixels, coverage, 1 - coverage)
    if not (has_labels or has_dimensions):
        return pixels
    labels = rasterise_polygons(resized, shape)
    if has_dimensions:  # Holes are then protected like shapes.
        background_components = cv2.connectedComponents((labels == 0).view(np.uint8), connectivity=4)[1]
        labels = np.where(labels, labels, len(polygons.colours) + background_components)
    canvas = _Canvas(pixels, labels, scale)
    if has_dimensions:
        features, unit = find_features(polygons, loaded_image)
        _draw_dimensions(canvas, features, unit, transform)
    if has_labels:
        _draw_labels(canvas, to_shapely_polygons(resized))
    return pixels


def _draw_labels(canvas: _Canvas, geometries: np.ndarray) -> None:
    """Draw each label inside its shape, or else beside it with a leader. Omit it if neither fits."""
    for label, geometry in enumerate(geometries, 1):
        for anchor, direction, font_scale in _iter_label_positions(geometry, canvas.scale):
            if canvas.draw_text(str(label), anchor, direction, _LABEL_COLOUR, font_scale, label):
                if direction:
                    canvas.draw_line(anchor, anchor + _TEXT_GAP * canvas.scale * direction, _LABEL_COLOUR)
                break


def _iter_label_positions(
    geometry: shapely.Polygon, scale: float
) -> Iterator[tuple[complex, complex, float]]:
    """Yield the anchor, direction and font scale of each possible label, in order of preference."""
    centre = complex(*geometry.point_on_surface().coords[0])
    for font_scale in _FONT_SCALES:
        yield centre, 0j, font_scale
    points = shapely.get_coordinates(geometry.exterior) @ (1, 1j)
    for font_scale in _FONT_SCALES:
        for direction in _DIRECTIONS:
            yield points[(points / direction).real.argmax()] + scale * direction, direction, font_scale


def _draw_dimensions(canvas: _Canvas, features: Sequence[Feature], unit: str, transform: Transform) -> None:
    """Draw each diameter, radius, length and corner angle that fits, the longest features first."""
    unit = unit.encode("ascii", "replace").decode()
    lines_by_end = {}
    resized = [_resize_feature(feature, transform) for feature in features]
    for feature in sorted(resized, key=lambda feature: -feature.length):
        if feature.diameter:
            radius = abs(feature.midpoint - feature.centre) / transform.scale
            size = feature.diameter if feature.kind == "circle" else feature.diameter / 2
            text = _format_length(size, feature.diameter / 2 / radius, unit)
            (_draw_diameter if feature.kind == "circle" else _draw_radius)(canvas, feature, text)
        elif length := abs(feature.end - feature.start):
            _draw_length(
                canvas,
                feature,
                _format_length(feature.length, feature.length / length * transform.scale, unit),
            )
            if length > _MIN_MARKED_SIDE_LENGTH * canvas.scale:
                lines_by_end[feature.label, np.round(feature.end, 3)] = feature
    for feature in lines_by_end.values():
        previous = lines_by_end.get((feature.label, np.round(feature.start, 3)))
        if previous and abs(feature.turn or 0) > _MIN_ANNOTATED_TURN:
            _draw_angle(canvas, previous, feature)


def _resize_feature(feature: Feature, transform: Transform) -> Feature:
    points = np.array([feature.centre, feature.start, feature.end, feature.midpoint])
    centre, start, end, midpoint = transform(np.column_stack([points.real, points.imag])) @ (1, 1j)
    return feature._replace(centre=centre, start=start, end=end, midpoint=midpoint)


def _draw_dimension_text(canvas: _Canvas, text: str, anchor: complex, direction: complex) -> bool:
    return any(canvas.draw_text(text, anchor, direction, _DIMENSION_COLOUR, size) for size in _FONT_SCALES)


def _draw_length(canvas: _Canvas, line: Feature, text: str) -> None:
    for direction in line.normal, -line.normal:
        step = _TEXT_GAP * canvas.scale * direction
        if _draw_dimension_text(canvas, text, line.midpoint + 3 * step, direction):
            canvas.draw_line(line.start + 2 * step, line.end + 2 * step, _DIMENSION_COLOUR)
            for point in line.start, line.end:
                canvas.draw_line(point + step, point + 3 * step, _DIMENSION_COLOUR)
            break


def _draw_diameter(canvas: _Canvas, circle: Feature, text: str) -> None:
    radius = abs(circle.midpoint - circle.centre)
    for direction in _DIRECTIONS:
        anchor = circle.centre + (radius + _TEXT_GAP * canvas.scale) * direction
        if _draw_dimension_text(canvas, f"D {text}", anchor, direction):
            canvas.draw_line(circle.centre - radius * direction, anchor, _DIMENSION_COLOUR)
            break


def _draw_radius(canvas: _Canvas, arc: Feature, text: str) -> None:
    for direction in arc.normal, -arc.normal:
        anchor = arc.midpoint + 3 * _TEXT_GAP * canvas.scale * direction
        if _draw_dimension_text(canvas, f"R {text}", anchor, direction):
            canvas.draw_line(arc.midpoint, anchor, _DIMENSION_COLOUR)
            break


def _draw_angle(canvas: _Canvas, before: Feature, after: Feature) -> None:
    """Draw the angle below 180 degrees between two lines."""
    first, last = np.sign(before.start - after.start), np.sign(after.end - after.start)
    directions = first * np.exp(1j * np.linspace(0, np.angle(last / first), 9))
    points = after.start + _ANGLE_MARK_RADIUS * canvas.scale * directions
    if _draw_dimension_text(canvas, f"{180 - abs(after.turn or 0):.1f} deg", points[4], directions[4]):
        for start, end in pairwise(points):
            canvas.draw_line(start, end, _DIMENSION_COLOUR)


def _format_length(length: float, pixel_size: float, unit: str) -> str:
    """Format `length` with the number of decimals that resolves a tenth of a pixel."""
    decimals = math.ceil(1 - math.log10(pixel_size) - 1e-3)
    return f"{length:.{max(decimals, 0)}f} {unit}"
