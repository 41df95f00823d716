"""Small synthetic edge maps and polylines, for testing the stages of the tracer."""

import cv2
import numpy as np

from edgehub.geometry.polylines import PolylineArray

SHAPE = (80, 80)
Y, X = np.indices(SHAPE, np.float32)


def make_ridge(distances, sigma=1.2):
    """Return a soft map with a Gaussian ridge where `distances` is 0."""
    return np.float32(np.exp(-0.5 * (distances / sigma) ** 2))


def make_thin_map(*segments):
    """Return a binary map of the segments (x0, y0, x1, y1)."""
    edges = np.zeros(SHAPE, np.float32)
    for x0, y0, x1, y1 in segments:
        cv2.line(edges, (x0, y0), (x1, y1), 1)
    return edges


def make_polyline(points, closed=False):
    rows = np.column_stack([points, np.ones(len(points))])
    return PolylineArray(rows, np.array([0, len(points)]), np.array([closed]))


def make_vertical_line(x):
    return make_polyline(np.column_stack([np.full(40, x), np.arange(20.0, 60)]))
