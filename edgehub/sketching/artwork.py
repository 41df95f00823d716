"""Sketches of line art, such as cartoons and technical drawings, whose strokes are traced directly."""

import cv2
import numpy as np

from edgehub.geometry.polylines import PolylineArray
from edgehub.imaging.conversion import fit_shape, resize
from edgehub.sketching.rendering import PEN_WIDTH

_MIN_LENGTH_AT_ZERO_DETAIL = 60  # pixels; falls linearly to 0 at detail=0.5
_RIDGE_STRENGTH = 8  # before the blur, which leaves about 3


def trace_line_art(image: np.ndarray, shape: tuple[int, ...]) -> tuple[PolylineArray, bool]:
    """Return the drawn lines' centrelines and widths at `shape`, and whether they are light on dark."""
    from edgehub.tracing.strokes.detection import find_ink
    from edgehub.tracing.strokes.pipeline import trace_strokes

    # Thin lines would fade at the working size, so trace at up to twice that resolution.
    image = resize(image, fit_shape(image.shape, 2 * max(shape)))
    ink = find_ink(image)
    paths = trace_strokes(ink.edges, image, 0.5, is_thin=True).rescale(image.shape, shape)
    widths = paths.get_column("width")
    return paths.with_columns(width=np.where(widths > 0, widths, PEN_WIDTH)), ink.is_light_on_dark


def compute_line_art_strengths(image: np.ndarray) -> np.ndarray:
    """Return edge strengths that have a ridge along each drawn line, and around each solid."""
    from edgehub.tracing.strokes.detection import find_ink

    ink = find_ink(image).edges
    return _RIDGE_STRENGTH * cv2.GaussianBlur(ink - cv2.erode(ink, None), (0, 0), 1)


def select_line_art(paths: PolylineArray, detail: float) -> PolylineArray:
    """Drop the open lines that are too short for `detail`. Closed lines may fill a solid, so they stay."""
    min_length = _MIN_LENGTH_AT_ZERO_DETAIL * (1 - 2 * detail)
    return paths.select(paths.closed | (paths.compute_lengths() >= min_length))
