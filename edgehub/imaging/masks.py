"""Distances and connected components of boolean masks."""

import cv2
import numpy as np


def compute_interior_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest one outside `mask`. The image border is no boundary."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5).clip(max=sum(mask.shape))


def label_mask(mask: np.ndarray) -> np.ndarray:
    """Return the 4-connected components of `mask`, numbered from 1, with 0 outside it."""
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]


def select_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the 4-connected components of `mask` that overlap the boolean `seeds`."""
    components = label_mask(mask)
    is_selected = np.zeros(components.max() + 1, bool)
    is_selected[components[seeds & mask]] = True
    return is_selected[components]
