"""Rasterises polylines, either one pixel wide or anti-aliased."""

import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.polylines import PolylineArray

_ROUNDING_OFFSET = 0.4  # With 0.5, a line midway between two pixels would alternate between them.


def draw_thin_lines(paths: PolylineArray, shape: tuple[int, int], graded: bool) -> np.ndarray:
    """Return float32 lines that are one pixel wide, with the value 1, or their strength if `graded`."""
    canvas = np.zeros(shape, np.float32)
    _plot_pixels(canvas, *paths, graded)
    return canvas


def draw_antialiased_lines(paths: PolylineArray, shape: tuple[int, int], width: float | None) -> np.ndarray:
    """Return the float32 coverage of lines with round caps. If `width` is None, use the width column."""
    canvas = np.zeros(shape, np.float32)
    widths = paths.get_column("width").copy() if width is None else np.full(len(paths.points), float(width))
    _draw_edges(canvas, *paths.get_edges(), widths)
    return canvas


@compiled
def _plot_pixels(
    canvas: np.ndarray, points: np.ndarray, offsets: np.ndarray, closed: np.ndarray, graded: bool
) -> None:
    height, width = canvas.shape
    for line in range(closed.size):
        first, count = offsets[line], offsets[line + 1] - offsets[line]
        drawn_x = drawn_y = pending_x = pending_y = -9
        value = 1.0
        for i in range(count - 1 + closed[line]):
            a, b = first + i, first + (i + 1) % count
            dx, dy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
            step_count = int(max(abs(dx), abs(dy))) + 1
            value = max(points[a, 2], 1 / 255) if graded else 1.0
            for step in range(step_count + 1):
                x = min(max(int(points[a, 0] + dx * step / step_count + _ROUNDING_OFFSET), 0), width - 1)
                y = min(max(int(points[a, 1] + dy * step / step_count + _ROUNDING_OFFSET), 0), height - 1)
                # Draw the pending pixel only if the line needs it to stay 8-connected.
                if max(abs(x - drawn_x), abs(y - drawn_y)) > 1:
                    drawn_x, drawn_y = (x, y) if pending_x < 0 else (pending_x, pending_y)
                    canvas[drawn_y, drawn_x] = max(canvas[drawn_y, drawn_x], value)
                pending_x, pending_y = x, y
        if pending_x >= 0:
            canvas[pending_y, pending_x] = max(canvas[pending_y, pending_x], value)


@compiled
def _draw_edges(canvas: np.ndarray, starts: np.ndarray, ends: np.ndarray, widths: np.ndarray) -> None:
    """Derive each pixel's coverage from its distance to the edge. A width below one pixel becomes opacity."""
    for i in range(len(starts)):
        radius, opacity = max(widths[i], 1.0) / 2 + 0.5, min(widths[i], 1.0)
        x0, y0, dx, dy = starts[i, 0], starts[i, 1], ends[i, 0] - starts[i, 0], ends[i, 1] - starts[i, 1]
        top, bottom = int(y0 + min(dy, 0.0) - radius), int(y0 + max(dy, 0.0) + radius) + 1
        left, right = int(x0 + min(dx, 0.0) - radius), int(x0 + max(dx, 0.0) + radius) + 1
        inverse_square = 1 / max(dx * dx + dy * dy, 1e-12)
        for y in range(max(top, 0), min(bottom, canvas.shape[0])):
            for x in range(max(left, 0), min(right, canvas.shape[1])):
                t = min(max(((x - x0) * dx + (y - y0) * dy) * inverse_square, 0.0), 1.0)
                coverage = radius - np.sqrt((x - x0 - t * dx) ** 2 + (y - y0 - t * dy) ** 2)
                canvas[y, x] = max(canvas[y, x], min(coverage, 1.0) * opacity)
