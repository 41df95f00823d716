"""Algebraic least-squares circle fitting."""

import numpy as np


def fit_circles(
    points: np.ndarray, offsets: np.ndarray, regularisation: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a circle to each group of points by Kåsa's method.

    The method minimises the algebraic residual, the sum of (|point - centre|² - radius²)², in closed form.
    See I. Kåsa, "A circle fitting procedure and its error analysis", IEEE Trans. Instrum. Meas., 1976.

    Args:
        points: Complex, (N,), as x + iy.
        offsets: Integer, (G + 1,): the index of each group's first point, followed by N. No group is empty.
        regularisation: Added to the determinant of the mean second moments, in the fourth power of the
            points' unit. If it is 0, the circle of collinear points is not finite.

    Returns:
        The complex centres, (G,), and the radii, (G,). A radius is the RMS distance from the centre.
    """
    starts, counts = offsets[:-1], np.diff(offsets)
    centroids = np.add.reduceat(points, starts) / counts
    centred = points - np.repeat(centroids, counts)
    squared_norms = centred.real * centred.real + centred.imag * centred.imag
    trace = np.add.reduceat(squared_norms, starts)
    anisotropy = np.add.reduceat(centred * centred, starts)
    third_moment = np.add.reduceat(squared_norms * centred, starts)
    determinant = trace**2 - abs(anisotropy) ** 2 + regularisation * counts**2
    centres = (trace * third_moment - anisotropy * third_moment.conj()) / determinant
    return centroids + centres, np.sqrt(trace / counts + abs(centres) ** 2)
