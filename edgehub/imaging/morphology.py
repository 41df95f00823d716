"""Guo-Hall thinning (skeletonisation) in NumPy, which avoids the start-up time of numba.

Z. Guo and R. W. Hall, "Parallel thinning with two-subiteration algorithms", CACM 32(3), 1989.
"""

from typing import Any

import numpy as np


def is_removable(
    e: Any, ne: Any, n: Any, nw: Any, w: Any, sw: Any, s: Any, se: Any, second_pass: bool
) -> Any:
    """Return whether thinning deletes a pixel, given its eight neighbours by compass direction.

    Only bitwise operators are used, so it accepts boolean arrays, or integers with one image in each bit.
    """
    a, b, c, d = ~e & (ne | n), ~n & (nw | w), ~w & (sw | s), ~s & (se | e)
    one_crossing = (a ^ b ^ c ^ d) & ~((a & b) | (c & d))
    a, b, c, d = e | ne, n | nw, w | sw, s | se
    two_or_more, four = (a & b) | (c & d) | ((a | b) & (c | d)), a & b & c & d
    a, b, c, d = ne | n, nw | w, sw | s, se | e
    two_or_three = two_or_more & ((a & b) | (c & d) | ((a | b) & (c | d))) & ~(four & a & b & c & d)
    is_protected = (sw | s | ~nw) & w if second_pass else (ne | n | ~se) & e
    return one_crossing & two_or_three & ~is_protected


def compute_neighbour_offsets(stride: int) -> np.ndarray:
    """Return the flat index offsets of the eight neighbours, in the argument order of `is_removable`."""
    return np.array([1, 1 - stride, -stride, -1 - stride, -1, stride - 1, stride, stride + 1])


def skeletonise_mask(mask: np.ndarray) -> np.ndarray:
    """Thin an (H, W) mask to lines that are one pixel wide, and return them as a boolean array."""
    padded = np.pad(mask.astype(bool), 1)
    flat, offsets = padded.ravel(), compute_neighbour_offsets(padded.shape[1])
    candidates, previous_candidates = np.flatnonzero(flat), np.empty(0, np.intp)
    second_pass = False
    # A pixel can change only in the two passes after one of its neighbours did.
    while candidates.size or previous_candidates.size:
        indices = np.concatenate([candidates, previous_candidates])
        indices = indices[flat[indices]]
        e, ne, n, nw, w, sw, s, se = (flat[indices + offset] for offset in offsets)
        removed = indices[is_removable(e, ne, n, nw, w, sw, s, se, second_pass)]
        flat[removed] = False
        neighbours = (removed[:, None] + offsets).ravel()
        candidates, previous_candidates = np.unique(neighbours[flat[neighbours]]), candidates
        second_pass = not second_pass
    return padded[1:-1, 1:-1]


def find_label_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the boundaries, one pixel wide, between the regions of a label image."""
    boundaries = np.zeros(labels.shape, bool)
    for boundary_view, values in ((boundaries, labels), (boundaries.T, labels.T)):
        differs = values[1:] != values[:-1]
        boundary_view[1:] |= differs
        boundary_view[:-1] |= differs
    return skeletonise_mask(boundaries)
