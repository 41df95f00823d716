"""Orientation fields in the double-angle representation.

An orientation has no sign, so a field stores it as a complex number at twice its angle. Such numbers can be
summed and blurred, and their magnitude measures the coherence of the orientation.
"""

import cv2
import numpy as np

from edgehub._utils.jit import inlined
from edgehub.geometry.polylines import PolylineArray


def gaussian_blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur a real or complex64 image. For speed, it is downscaled first if `sigma` is 4 pixels or more."""
    if np.iscomplexobj(values):
        return gaussian_blur(values[..., None].view(np.float32), sigma).view(np.complex64)[..., 0]
    factor = int(sigma / 2)
    if factor < 2:
        return cv2.GaussianBlur(values, (0, 0), sigma)
    size = values.shape[1::-1]
    downscaled = cv2.resize(values, [-(-side // factor) for side in size], interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(downscaled, (0, 0), sigma / factor), size)


def compute_structure_tensor(values: np.ndarray) -> np.ndarray:
    """Return the unsmoothed structure tensor as an orientation field along the isophotes of `values`."""
    dx = cv2.Scharr(values, -1, 1, 0, scale=1 / 32)
    dy = cv2.Scharr(values, -1, 0, 1, scale=1 / 32)
    return np.square(cv2.merge([-dy, dx]).view(np.complex64)[..., 0])


def get_pixel_indices(paths: PolylineArray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the row and the column of the pixel that is nearest to each point."""
    return tuple(np.intp(paths.points[:, 1 - axis] + 0.5).clip(0, shape[axis] - 1) for axis in (0, 1))


def split_into_pixel_lines(paths: PolylineArray) -> list[np.ndarray]:
    """Return each line's nearest pixels as int32 (x, y) rows, which OpenCV's drawing functions accept."""
    return np.split(np.rint(paths.points[:, :2]).astype(np.int32), paths.offsets[1:])[:-1]


@inlined
def sample_bilinear(field: np.ndarray, point: complex) -> float:
    """Interpolate `field` at a `point` that satisfies `is_inside`."""
    left, top = np.uint32(point.real), np.uint32(point.imag)
    dx, dy = point.real - left, point.imag - top
    upper = field[top, left] * (1 - dx) + field[top, left + 1] * dx
    lower = field[top + 1, left] * (1 - dx) + field[top + 1, left + 1] * dx
    return upper * (1 - dy) + lower * dy


@inlined
def is_inside(field: np.ndarray, point: complex, margin: float) -> bool:
    height, width = field.shape
    return margin <= point.real < width - 1 - margin and margin <= point.imag < height - 1 - margin


@inlined
def compute_rotation(orientation: complex, direction: complex) -> complex:
    """Return the smallest rotation, as a unit complex number, that aligns `direction` with `orientation`."""
    rotation = orientation * direction.conjugate() * direction.conjugate()
    rotation += np.sqrt(rotation.real**2 + rotation.imag**2) + 1e-12j  # Adding the modulus halves the angle.
    return rotation * (1 / np.sqrt(rotation.real**2 + rotation.imag**2))
