"""Recovery of the holes that a segmenter filled.

Holes are added only to an object whose colours are distinct from its background's. A first hole is a uniform
region of the background's colour, unlike the annulus around it; and the segmenter, prompted to exclude one of
its pixels, must exclude the region but retain the annulus. Any one of these tests alone would make a hole of
an animal's eye.

Prompted to exclude the known holes, a segmenter also opens others, such as those in the object's shadow.
Those need less evidence from their own colour.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import cv2
import numpy as np

from edgehub.imaging.masks import compute_interior_distances, label_mask

_BIN_COUNT = 16  # of each colour channel
_BIN_SIGMA = 0.6  # bins; smooths the colour histograms
_ANNULUS_WIDTH = 2  # cells
_MAX_OBJECT_PROBABILITY = 0.08  # the mean over an object whose colours are distinct from its background's
# The probability that a hole's pixels are background, minus that of its annulus.
_MIN_FIRST_STEP = 0.6
_MIN_FURTHER_STEP = 0.0
_INTERIOR_DEPTH = 0.4  # of a region's inradius; pixels nearer to its boundary are mixed or shaded
_COLOUR_TOLERANCE = 0.15  # of the contrast between a hole and its annulus
_MIN_MATCHING_FRACTION = 1 / 3  # of the background
_MIN_EXCLUDED_FRACTION = 0.3  # of a hole; a segmenter resolves only the middle of a narrow one
_MIN_RETAINED_FRACTION = 0.55  # of its annulus
_MAX_PROMPT_COUNT = 16  # for one object; bounds the time
_PROPAGATION_COUNT = 2  # prompts that exclude all known holes

Point = tuple[int, int]


def find_holes(
    mask: np.ndarray,
    pixels: np.ndarray,
    cell_size: float,
    is_protected: np.ndarray,
    segment_without: Callable[[Sequence[Point]], np.ndarray],
) -> np.ndarray:
    """Return a boolean mask of the holes in an object. They are at least two cells wide.

    Args:
        mask: Boolean (H, W): the object, with some background around it.
        pixels: Float32 RGB, (H, W, 3).
        cell_size: The segmenter's resolution, in these pixels.
        is_protected: Boolean (H, W): pixels that belong to the object.
        segment_without: Returns the object's mask, given the (x, y) points to exclude.
    """
    probabilities = _compute_background_probabilities(mask, pixels)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(round(cell_size), 1) + 1,) * 2)
    is_candidate = ~mask | (probabilities > 0.5)
    holes, remainder = np.zeros_like(mask), mask.copy()
    for region in _iter_enclosed_regions(is_candidate, disc, is_protected):
        remainder &= ~region
    if not remainder.any() or probabilities[remainder].mean() > _MAX_OBJECT_PROBABILITY:
        return holes

    def iter_regions(is_background: np.ndarray, min_step: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the enclosed regions that exceed their annulus's probability by `min_step`, with it."""
        for region in _iter_enclosed_regions(is_background, disc, is_protected):
            annulus = (
                (cv2.dilate(region.view(np.uint8), disc, iterations=_ANNULUS_WIDTH) > 0) & mask & ~region
            )
            # A filled hole is in the object's histogram, which lowers its probability by this factor.
            probability = probabilities[region].mean() * (1 + (region & mask).sum() / mask.sum())
            if annulus.any() and probability - probabilities[annulus].mean() >= min_step:
                yield region, annulus

    for region, annulus in islice(iter_regions(is_candidate, _MIN_FIRST_STEP), _MAX_PROMPT_COUNT):
        if not _matches_background(pixels, region, annulus, ~mask):
            continue
        retained = mask if mask[region].mean() < 0.5 else segment_without([_find_centre(region)])
        if (
            1 - retained[region].mean() >= _MIN_EXCLUDED_FRACTION
            and retained[annulus].mean() >= _MIN_RETAINED_FRACTION
        ):
            holes |= region

    for _ in range(_PROPAGATION_COUNT):
        known_regions = islice(_iter_enclosed_regions(holes | ~mask, disc, is_protected), _MAX_PROMPT_COUNT)
        if not (points := list(map(_find_centre, known_regions))):
            break
        for region, _ in iter_regions(~segment_without(points), _MIN_FURTHER_STEP):
            if (holes | ~mask)[region].mean() < 0.5:  # otherwise it is a known hole
                holes |= region
    return holes


def _iter_enclosed_regions(
    mask: np.ndarray, disc: np.ndarray, is_protected: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the components of `mask` opened by `disc`, largest first, unless protected or on the border."""
    components = label_mask(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc))
    areas = np.bincount(components.ravel())
    for indices in (0, components[[0, -1]], components[:, [0, -1]], components[is_protected]):
        areas[indices] = 0
    for index in np.argsort(-areas)[: np.count_nonzero(areas)]:
        yield components == index


def _matches_background(
    pixels: np.ndarray, region: np.ndarray, annulus: np.ndarray, background: np.ndarray
) -> bool:
    """Return whether the interior of `region` is uniform, in a colour that much of `background` has."""
    distances = compute_interior_distances(region)
    interior = pixels[distances >= _INTERIOR_DEPTH * distances.max()]
    colour = np.median(interior, axis=0)
    tolerance = _COLOUR_TOLERANCE * np.linalg.norm(colour - np.median(pixels[annulus], axis=0))
    is_uniform = np.sqrt(((interior - colour) ** 2).sum(1).mean()) <= tolerance / 2
    is_matching = np.linalg.norm(pixels[background] - colour, axis=1) <= tolerance
    return bool(is_uniform and is_matching.sum() > _MIN_MATCHING_FRACTION * len(is_matching))


def _find_centre(region: np.ndarray) -> Point:
    """Return the (x, y) of the pixel that is farthest from the region's boundary."""
    row, column = divmod(int(compute_interior_distances(region).argmax()), region.shape[1])
    return column, row


def _compute_background_probabilities(mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return each pixel's probability of being background, from colour histograms in and outside `mask`."""
    red, green, blue = cv2.split((pixels * _BIN_COUNT).astype(np.int32).clip(0, _BIN_COUNT - 1))
    bin_indices = (red * _BIN_COUNT + green) * _BIN_COUNT + blue
    bins = np.arange(_BIN_COUNT)
    kernel = np.exp(-0.5 * ((bins - bins[:, None]) / _BIN_SIGMA) ** 2)
    densities = []
    for side in (mask, ~mask):
        counts = np.bincount(bin_indices[side], minlength=_BIN_COUNT**3).reshape((_BIN_COUNT,) * 3)
        counts = np.einsum("abc,ai,bj,ck->ijk", counts, kernel, kernel, kernel, optimize=True)
        densities.append(counts.ravel() / max(counts.sum(), 1))
    return (densities[1] / (sum(densities) + 1e-9)).astype(np.float32)[bin_indices]
