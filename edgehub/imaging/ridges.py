"""Ridge primitives: Hessian analysis and non-maximum suppression.

The networks use this module, so it must not import numba.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

_MIN_CURVATURE = 1e-4  # keeps the Newton step finite where the image is flat or convex


class RidgeOffsets(NamedTuple):
    """The result of `locate_ridges`.

    Attributes:
        normals: (2, H, W) x and y of the unit vector across the ridge.
        distances: (H, W) the signed distance to the ridge along the normal, in pixels.
        is_concave: (H, W) whether the Laplacian is negative, as it is near a ridge.
    """

    normals: np.ndarray
    distances: np.ndarray
    is_concave: np.ndarray


def compute_ridge_curvature(dxx: Any, dxy: Any, dyy: Any) -> Any:
    """Return minus the Hessian's lowest eigenvalue, which is positive on a ridge.

    The arguments are arrays or scalars. The tracer compiles this function.
    """
    return np.hypot((dxx - dyy) / 2, dxy) - (dxx + dyy) / 2


def locate_ridges(values: np.ndarray) -> RidgeOffsets:
    """Locate the ridge nearest to each pixel of a smooth float32 image, by Steger's method.

    The normal is the eigenvector of the Hessian's lowest eigenvalue, and the distance is one Newton step.
    """
    dx, dy = (cv2.Sobel(values, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    dxx, dxy, dyy = (cv2.Sobel(values, -1, *order, scale=1 / 4) for order in ((2, 0), (1, 1), (0, 2)))
    angles = np.arctan2(-2 * dxy, dyy - dxx) / 2
    normals = np.stack([np.cos(angles), np.sin(angles)])
    curvature = np.maximum(compute_ridge_curvature(dxx, dxy, dyy), _MIN_CURVATURE)
    return RidgeOffsets(normals, (dx * normals[0] + dy * normals[1]) / curvature, dxx + dyy < 0)


def find_axis_maxima(values: np.ndarray, axis: int, radius: int = 1) -> np.ndarray:
    """Return a mask of the pixels that survive non-maximum suppression within `radius` along one axis."""
    window = np.ones((2 * radius + 1, 1) if axis == 0 else (1, 2 * radius + 1), np.uint8)
    return values >= cv2.dilate(values, window)
