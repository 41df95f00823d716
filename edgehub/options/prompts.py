"""The prompts that select objects for a segmenter."""

import math
from dataclasses import dataclass, replace
from typing import Any

from edgehub.errors import InputError, UsageError, format_parameter

_FLAGS = {"points": "--point", "exclude_points": "--exclude-point", "boxes": "--box"}
_MAX_OVERHANG_FRACTION = 0.1  # of a box's width or height; allows for a margin around an object at the border


@dataclass(frozen=True)
class Prompts:
    """Selects the objects that a `Segmenter` returns. It is false if it selects nothing.

    Coordinates are in pixels of the image that the segmenter receives; (0, 0) is the centre of the top left
    pixel. Each box is one object. Without boxes, all points together are one selection, which includes every
    object that has an include point. With boxes, each point refines the box that contains it, or the nearest.

    Args:
        subject: Select the image's main subject. Include points and boxes take precedence over it.
        points: (x, y) positions inside the selection.
        exclude_points: (x, y) positions outside the selection.
        boxes: (x, y, width, height) around each object.

    Raises:
        UsageError: A point or a box is malformed, or there are only `exclude_points`.
    """

    subject: bool = False
    points: tuple[tuple[float, ...], ...] = ()
    exclude_points: tuple[tuple[float, ...], ...] = ()
    boxes: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        for name in _FLAGS:
            object.__setattr__(self, name, _convert_coordinates(name, getattr(self, name)))
        for box in self.boxes:
            if min(box[2:]) <= 0:
                raise UsageError(f"{_format_prompt('boxes', box)} must have a positive width and height")
        if self.exclude_points and not self:
            points, exclude_points, boxes = (
                format_parameter(name, flag=flag) for name, flag in _FLAGS.items()
            )
            raise UsageError(f"{exclude_points} requires {format_parameter('subject')}, {points} or {boxes}")

    def __bool__(self) -> bool:
        return bool(self.subject or self.points or self.boxes)

    def transform(self, scale_x: float, scale_y: float, left: float = 0, top: float = 0) -> "Prompts":
        """Return the prompts for the image cropped at (`left`, `top`) and then resized by the two factors."""

        def transform_point(x: float, y: float) -> tuple[float, float]:
            return (x - left + 0.5) * scale_x - 0.5, (y - top + 0.5) * scale_y - 0.5

        return replace(
            self,
            points=tuple(transform_point(*point) for point in self.points),
            exclude_points=tuple(transform_point(*point) for point in self.exclude_points),
            boxes=tuple(
                ((x - left) * scale_x, (y - top) * scale_y, width * scale_x, height * scale_y)
                for x, y, width, height in self.boxes
            ),
        )

    def check_bounds(self, shape: tuple[int, ...]) -> None:
        """Raise an InputError if a point, or the whole of a box, lies outside an image of `shape`."""
        height, width = shape[:2]
        for name in _FLAGS:
            for prompt in getattr(self, name):
                x, y, extent_x, extent_y = (*prompt, 1, 1)[:4]
                if x >= width or y >= height or x + extent_x <= 0 or y + extent_y <= 0:
                    raise InputError(
                        f"{_format_prompt(name, prompt)} lies outside the {width}x{height} image"
                    )

    def check_box_format(self, shape: tuple[int, ...]) -> None:
        """Raise an InputError if a box fits an image of `shape` only when it is read as two corners."""
        image_height, image_width = shape[:2]
        for box in self.boxes:
            x, y, width, height = box
            overhang = max((x + width - image_width) / width, (y + height - image_height) / height)
            fits_as_corners = x < width <= image_width and y < height <= image_height
            if fits_as_corners and overhang > _MAX_OVERHANG_FRACTION:
                converted = _format_prompt("boxes", (x, y, width - x, height - y))
                raise InputError(
                    f"{_format_prompt('boxes', box)} extends beyond the {image_width}x{image_height} image; "
                    f"a box is X,Y,W,H, so if these values are two corners, use {converted}"
                )


def _convert_coordinates(name: str, prompts: Any) -> tuple[tuple[float, ...], ...]:
    """Convert a sequence of points or boxes to tuples of floats."""
    length, form = (4, "(x, y, width, height)") if name == "boxes" else (2, "(x, y)")
    try:
        rows = tuple(() if isinstance(prompt, str) else tuple(map(float, prompt)) for prompt in prompts)
        if all(len(row) == length and all(map(math.isfinite, row)) for row in rows):
            return rows
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{format_parameter(name, flag=_FLAGS[name])} must be a list of {form}, got {prompts!r}")


def _format_prompt(name: str, prompt: tuple[float, ...]) -> str:
    return f"{format_parameter(name, flag=_FLAGS[name])} {','.join(f'{value:g}' for value in prompt)}"
