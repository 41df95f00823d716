"""Recognition of micrographs that have as few intensities as artwork, by the shape of their isolines.

Cells, beads and colonies are many rounded blobs, which were imaged with noise or blur. Lettering and
machined parts are not rounded, and the dots of a logo are sharp and clean.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub.imaging.conversion import fit_shape, resize
from edgehub.imaging.filters import compute_local_range


@dataclass(frozen=True)
class BlobParameters:
    """Thresholds of `has_imaged_blobs`. A level is one step of an 8-bit intensity."""

    max_side: int = 1200
    """Pixels. A larger image is downscaled first."""
    max_isoline_count: int = 4
    """Intensities at which contours are traced."""
    max_contour_count: int = 200
    """Contours that are tested at each intensity."""
    min_contour_length: int = 10
    """Points. A shorter contour has no measurable shape."""
    min_solidity: float = 0.85
    """A blob's area over that of its convex hull. Two touching discs have 0.9."""
    box_fill_range: tuple[float, float] = (0.65, 0.9)
    """A blob's area over that of its minimum bounding rectangle. An ellipse has 0.79."""
    max_aspect_ratio: float = 4
    """Of that rectangle."""
    max_hole_difference: float = 0.15
    """Fraction of the contrast within which a hole has the intensity of the image border."""
    min_blob_fraction: float = 0.6
    """Fraction of the contours."""
    min_blob_count: int = 6
    """Fewer blobs are more likely to be parts or dots, unless they are fluorescent."""
    max_dark_level: float = 40
    """Levels in the background of a fluorescence image."""
    max_sparse_coverage: float = 0.1
    """Fraction of the image that a few fluorescent objects cover."""
    min_sparse_blob_fraction: float = 0.3
    """Fraction of their contours. The others are clusters, or are cut by the image border."""
    max_dim_level: float = 110
    """Levels in the brightest colour of an underexposed image, which is not artwork whatever its shapes."""
    max_sharpness: float = 0.8
    """Fraction of a blurred edge's contrast that lies within 3 x 3 pixels."""


_DEFAULT_PARAMETERS = BlobParameters()


def has_imaged_blobs(
    pixels: np.ndarray,
    palette: np.ndarray,
    blur_sigma: float,
    parameters: BlobParameters = _DEFAULT_PARAMETERS,
) -> bool:
    """Return whether most contours at some intensity are rounded blobs with noise or blur.

    Args:
        pixels: Uint8 (H, W, C) opaque image.
        palette: Its (K, C) colours, with the most frequent first.
        blur_sigma: Standard deviation of its blur in pixels, or 0.
        parameters: Thresholds.
    """
    pixels = np.atleast_3d(resize(pixels, fit_shape(pixels.shape, parameters.max_side)))
    channel = np.ptp(palette, axis=0).argmax()
    grey, levels = np.ascontiguousarray(pixels[..., channel]), np.sort(palette[:, channel])
    ranges = compute_local_range(grey)
    is_noisy = 2 * np.count_nonzero(ranges) > ranges.size
    if (is_noisy or blur_sigma) and palette.max() < parameters.max_dim_level:
        return True
    if not is_noisy and len(palette) <= 2:
        return False

    smoothed = cv2.GaussianBlur(grey, (3, 3), 0)
    wide_ranges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    border_level = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    has_dark_background = palette[0].max() < parameters.max_dark_level
    thresholds = levels[:-1] + np.diff(levels) / (4 if has_dark_background else 2)  # nuclei are textured
    for threshold in thresholds[np.argsort(-np.diff(levels))[: parameters.max_isoline_count]]:
        contours = _trace_isolines(smoothed, threshold, parameters)
        blobs = [contour for contour, is_ring in contours if not is_ring and _is_blob(contour, parameters)]
        if len(palette) == 2:  # a perforated plate shows the background through its holes
            min_difference = parameters.max_hole_difference * np.ptp(levels)
            blobs = [
                blob
                for blob in blobs
                if abs(_get_centre_level(smoothed, blob) - border_level) > min_difference
            ]
        if not blobs:
            continue
        x, y = np.concatenate(blobs)[:, 0].T
        is_blurred = np.median(ranges[y, x] / wide_ranges[y, x].clip(1)) < parameters.max_sharpness
        min_count = max(parameters.min_blob_count, parameters.min_blob_fraction * len(contours))
        if (
            has_dark_background
            and is_blurred
            and (smoothed > threshold).mean() < parameters.max_sparse_coverage
        ):
            min_count = parameters.min_sparse_blob_fraction * len(contours)
        if len(blobs) >= min_count and (is_noisy or is_blurred):
            return True
    return False


def _trace_isolines(
    grey: np.ndarray, threshold: float, parameters: BlobParameters
) -> list[tuple[np.ndarray, bool]]:
    """Return a sample of the contours at `threshold`, and whether each belongs to a ring such as an O."""
    is_above = grey > threshold
    is_minority = ~is_above if 2 * np.count_nonzero(is_above) > is_above.size else is_above
    contours, hierarchy = cv2.findContours(is_minority.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    indices = np.flatnonzero([len(contour) >= parameters.min_contour_length for contour in contours])
    if not len(indices):
        return []
    parents = hierarchy[0, indices, 3]
    exteriors = np.where(parents < 0, indices, parents)
    is_ring = np.isin(np.bincount(exteriors)[exteriors], (2, 3))  # one or two holes
    stride = len(indices) // parameters.max_contour_count + 1
    return [(contours[index], flag) for index, flag in zip(indices[::stride], is_ring[::stride], strict=True)]


def _is_blob(contour: np.ndarray, parameters: BlobParameters) -> bool:
    area, sides = cv2.contourArea(contour), cv2.minAreaRect(contour)[1]
    min_fill, max_fill = parameters.box_fill_range
    return (
        max(sides) < parameters.max_aspect_ratio * min(sides)
        and min_fill < area / (sides[0] * sides[1]) < max_fill
        and area > parameters.min_solidity * cv2.contourArea(cv2.convexHull(contour))
    )


def _get_centre_level(grey: np.ndarray, contour: np.ndarray) -> float:
    x, y = contour[:, 0].mean(0).round().astype(int)
    return float(grey[y, x])
