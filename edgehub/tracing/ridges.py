"""Ridge extraction by greyscale thinning, which keeps lines connected at junctions and corners.

Pixels are removed in order of increasing strength, unless that would disconnect a line. The result is the
watershed, which encloses every basin, plus the open ridges that the Hessian marks.

Images are flattened and padded, so the neighbours of a pixel are at eight fixed offsets: even indices are
the 4-neighbours, and opposite neighbours are four indices apart.
"""

from typing import NamedTuple

import numpy as np

from edgehub._utils.jit import compiled, compiled_with, inlined
from edgehub.geometry.union_find import find_root
from edgehub.imaging.ridges import compute_ridge_curvature


class RidgeParameters(NamedTuple):
    """Thresholds for ridge extraction."""

    min_curvature: float = 1 / 20  # minimum basin depths per pixel squared; a flatter ridge is a plateau
    max_offset: float = 0.55  # pixels to the ridge; above 0.5, so that one between two pixels is not lost
    min_relative_depth: float = 0.12  # of the saddle's strength; a shallower basin is merged


_RIDGE = RidgeParameters()

BELOW = 6
"""The index of the neighbour offset that equals the row stride."""
BIT_COUNTS = np.bitwise_count(np.arange(256))
"""The number of set bits in each byte."""

_REMOVABLE, _ANCHORED = 1, 2  # mask values


def _compute_connectivity_number(neighbour_bits: int) -> int:
    """Return the number of background components that are 4-adjacent to a pixel (Yokoi's number).

    A pixel is simple, so that removing it preserves the topology, if the number is 1.
    """
    is_empty = [not neighbour_bits >> (k % 8) & 1 for k in range(10)]
    return sum(is_empty[k] and not (is_empty[k + 1] and is_empty[k + 2]) for k in (0, 2, 4, 6))


_CONNECTIVITY_NUMBERS = np.array([_compute_connectivity_number(bits) for bits in range(256)], np.uint8)
_compute_curvature = inlined(compute_ridge_curvature)


@inlined
def _get_neighbour_bits(mask: np.ndarray, pixel: int, offsets: np.ndarray) -> int:
    bits = 0
    for k in range(8):
        bits |= (mask[pixel + offsets[k]] != 0) << k
    return bits


@inlined
def _is_ridge_pixel(values: np.ndarray, pixel: int, stride: int, min_curvature: float) -> bool:
    """Return whether `values` peaks within the pixel along the ridge normal (Steger's criterion)."""
    above, below = pixel - stride, pixel + stride
    xx = values[pixel - 1] + values[pixel + 1] - 2 * values[pixel]
    yy = values[above] + values[below] - 2 * values[pixel]
    xy = (values[below + 1] + values[above - 1] - values[below - 1] - values[above + 1]) / 4
    eigenvalue = -_compute_curvature(xx, xy, yy)
    x, y = (eigenvalue - yy, xy) if xx < yy else (xy, eigenvalue - xx)  # the normal, not normalised
    gradient = ((values[pixel + 1] - values[pixel - 1]) * x + (values[below] - values[above]) * y) / 2
    # The Newton step to the ridge is gradient / eigenvalue. The comparison avoids the division.
    is_near = abs(gradient) * max(abs(x), abs(y)) <= -_RIDGE.max_offset * eigenvalue * (x * x + y * y)
    return (eigenvalue < -min_curvature) & is_near


def erode_to_ridges(
    mask: np.ndarray, sorted_pixels: np.ndarray, values: np.ndarray, offsets: np.ndarray, min_depth: float
) -> None:
    """Erode `mask` in place to the ridges of `values`.

    Args:
        mask: The flattened uint8 mask.
        sorted_pixels: The indices of its pixels, in order of increasing value.
        values: The flattened, smoothed edge map.
        offsets: The eight neighbour offsets.
        min_depth: A shallower basin is noise, and merges with its neighbour without a line between them.
    """
    basins, parents = np.zeros(mask.size, np.int32), np.zeros(sorted_pixels.size + 1, np.int32)
    minima = np.full(sorted_pixels.size + 1, -np.inf, np.float32)  # basin 0 is everything outside the mask
    is_visited, stack = np.zeros(mask.size, bool), np.empty(4 * sorted_pixels.size + 9, np.int64)
    _erode_mask(mask, sorted_pixels, values, offsets, min_depth, basins, parents, minima, is_visited, stack)


@compiled_with(find_root, compute_ridge_curvature)
def _erode_mask(
    mask: np.ndarray,
    sorted_pixels: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    min_depth: float,
    basins: np.ndarray,
    parents: np.ndarray,
    minima: np.ndarray,
    is_visited: np.ndarray,
    stack: np.ndarray,
) -> None:
    for pixel in sorted_pixels:
        is_ridge = _is_ridge_pixel(values, pixel, offsets[BELOW], _RIDGE.min_curvature * min_depth)
        mask[pixel] = _ANCHORED if is_ridge else _REMOVABLE
    basin_count = 0
    for seed in sorted_pixels:
        is_visited[seed], stack[0], stack_size = True, seed, 1
        while stack_size:
            stack_size -= 1
            pixel = stack[stack_size]
            if mask[pixel] != _REMOVABLE:
                continue
            deepest, shallower = -1, -1  # the adjacent basins
            for k in range(0, 8, 2):
                if not mask[pixel + offsets[k]]:
                    basin = find_root(parents, basins[pixel + offsets[k]])
                    if deepest < 0 or minima[basin] < minima[deepest]:
                        deepest, basin = basin, deepest
                    shallower = basin if basin >= 0 and basin != deepest else shallower
            connectivity = _CONNECTIVITY_NUMBERS[_get_neighbour_bits(mask, pixel, offsets)]
            if deepest < 0:  # a local minimum starts a basin
                basin_count += 1
                deepest = parents[basin_count] = basin_count
                minima[basin_count] = values[pixel]
            elif (
                connectivity == 2
                and shallower >= 0
                and values[pixel] - minima[shallower]
                < max(min_depth, _RIDGE.min_relative_depth * values[pixel])
            ):
                parents[shallower] = deepest
            elif connectivity > 1:
                continue
            mask[pixel], basins[pixel] = 0, deepest
            for k in range(8):  # weaker neighbours may have become simple
                if is_visited[pixel + offsets[k]] and mask[pixel + offsets[k]] == _REMOVABLE:
                    stack[stack_size] = pixel + offsets[k]
                    stack_size += 1


@compiled
def thin_mask(mask: np.ndarray, sorted_pixels: np.ndarray, offsets: np.ndarray) -> None:
    """Thin `mask` in place by removing simple pixels, except endpoints, in the order of `sorted_pixels`.

    `sorted_pixels` is overwritten: each pass compacts it to the pixels that may still be removed.
    """
    count = sorted_pixels.size
    # Pixels with only two neighbours are removed last, or a line two pixels wide would erode from its end.
    for min_neighbours in range(3, 1, -1):
        has_changed = True
        while has_changed:
            has_changed, previous_count, count = False, count, 0
            for i in range(previous_count):
                bits = _get_neighbour_bits(mask, sorted_pixels[i], offsets)
                if _CONNECTIVITY_NUMBERS[bits] == 1 and BIT_COUNTS[bits] >= min_neighbours:
                    mask[sorted_pixels[i]], has_changed = 0, True
                elif _CONNECTIVITY_NUMBERS[bits] == 1 or BIT_COUNTS[bits] > 2:
                    sorted_pixels[count] = sorted_pixels[i]
                    count += 1
