"""The stored values of a label image, without intensity normalisation."""

import numpy as np

from edgehub.errors import InputError
from edgehub.io.images import LoadedImage


def read_labels(loaded_image: LoadedImage, band: int | None = None) -> np.ndarray:
    """Return an image's stored values as (H, W) labels. No-data pixels are 0, and a colour is 0xRRGGBB.

    Args:
        loaded_image: The label image.
        band: The one-based band that it was loaded from, if one was selected.

    Raises:
        InputError: A value is negative or not an integer.
    """
    bands = np.atleast_3d(loaded_image.image if loaded_image.raw_bands is None else loaded_image.raw_bands)
    values = bands[..., band - 1 if band and bands.shape[2] > 1 else 0]
    if loaded_image.image.ndim == 3 and (bands[..., :3] != bands[..., :1]).any():
        if bands.dtype != np.uint8:
            raise InputError(f"a label image in colour must have 8 bits per sample, got {bands.dtype}")
        values = bands[..., :3] @ np.array([1 << 16, 1 << 8, 1])
    if loaded_image.nodata_mask is not None:
        values = np.where(loaded_image.nodata_mask, 0, values)
    if loaded_image.alpha is not None:
        values = np.where(loaded_image.alpha > 0, values, 0)
    is_invalid = (values < 0) | (values % 1 != 0 if values.dtype.kind == "f" else False)
    if is_invalid.any():
        raise InputError(f"labels must be non-negative integers, got {values[is_invalid][0]:g}")
    return values if values.dtype.kind in "iu" else values.astype(np.int64)
