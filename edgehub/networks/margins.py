"""Reflection padding, which prevents the false border edges that a network's zero padding causes."""

import cv2
import numpy as np

from edgehub.networks.metadata import DEFAULT_MARGIN, DEFAULT_MULTIPLE


def add_margin(
    image: np.ndarray, margin: int = DEFAULT_MARGIN, multiple: int = DEFAULT_MULTIPLE
) -> np.ndarray:
    """Pad an image by reflection.

    Args:
        image: An (H, W) or (H, W, C) array.
        margin: The padding on each side, in pixels.
        multiple: The right and bottom get extra padding, up to a multiple of this.

    Returns:
        The padded image, with the same dtype.
    """
    height, width = (length + 2 * margin for length in image.shape[:2])
    return pad_to_shape(image, margin, (height + -height % multiple, width + -width % multiple))


def pad_to_shape(image: np.ndarray, margin: int, shape: tuple[int, int]) -> np.ndarray:
    """Pad an image by reflection to `shape`, with `margin` pixels on the top and left."""
    bottom = shape[0] - image.shape[0] - margin
    right = shape[1] - image.shape[1] - margin
    return cv2.copyMakeBorder(image, margin, bottom, margin, right, cv2.BORDER_REFLECT_101)


def remove_margin(edges: np.ndarray, shape: tuple[int, ...], margin: int = DEFAULT_MARGIN) -> np.ndarray:
    """Crop the padding of `add_margin` from an edge map.

    Args:
        edges: The padded map, whose last two axes are the height and width.
        shape: The shape of the unpadded image.
        margin: The value that was passed to `add_margin`.

    Returns:
        A view of `edges` with the image's height and width.
    """
    return edges[..., margin : margin + shape[0], margin : margin + shape[1]]
