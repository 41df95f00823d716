"""Harmonic inpainting of missing data, so that a gap produces no edge."""

import cv2
import numpy as np

_ITERATIONS_PER_LEVEL = 6  # fewer leave a step at the boundary of the gap


def inpaint_nodata(values: np.ndarray, nodata_mask: np.ndarray) -> np.ndarray:
    """Return a copy of (H, W) or (H, W, C) `values`, interpolated smoothly where `nodata_mask` is true."""
    if nodata_mask.all():
        return np.zeros_like(values)
    result = np.where(nodata_mask if values.ndim == 2 else nodata_mask[..., None], 0, values)
    dtype = np.result_type(values.dtype, np.float32)
    interpolated = _solve_laplace(result.astype(dtype), (~nodata_mask).astype(dtype))[nodata_mask]
    result[nodata_mask] = interpolated if values.dtype.kind == "f" else np.rint(interpolated)
    return result


def _solve_laplace(weighted_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Approximately solve Laplace's equation where `weights` is 0, from coarse to fine."""
    is_gap = weights == 0
    divisor = np.where(is_gap, 1, weights)
    solution = weighted_values / (divisor if weighted_values.ndim == 2 else divisor[..., None])
    if not is_gap.any():
        return solution
    size = weights.shape[::-1]
    half_size = [(side + 1) // 2 for side in size]
    coarse_solution = _solve_laplace(
        cv2.resize(weighted_values, half_size, interpolation=cv2.INTER_AREA),
        cv2.resize(weights, half_size, interpolation=cv2.INTER_AREA),
    )
    gap_mask = is_gap.view(np.uint8)
    cv2.copyTo(cv2.resize(coarse_solution, size), gap_mask, solution)
    for _ in range(_ITERATIONS_PER_LEVEL):
        cv2.copyTo(cv2.blur(solution, (3, 3)), gap_mask, solution)
    return solution
