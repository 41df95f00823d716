"""The soft-edge style: wide, bright, graded lines like PiDiNet's, from any detector's edge map."""

import cv2
import numpy as np

_REFERENCE_SIDE = 512  # pixels; soft-edge conditioning images are usually detected at this size
_STRENGTH_AT_THRESHOLD = 0.6  # about PiDiNet's own threshold
_ODDS_EXPONENT = 1.5  # darkens the weak responses to texture, which widening spreads
_MIN_THRESHOLD = 0.01


def soften_edges(edges: np.ndarray, threshold: float) -> np.ndarray:
    """Widen and blur the lines in proportion to the map's size, and equalise detectors' strengths.

    Args:
        edges: A float32 (H, W) map in [0, 1].
        threshold: The detector's default threshold. The odds are scaled so that it has a fixed strength.

    Returns:
        A float32 map in [0, 1] of the same shape.
    """
    sigma = max(1.0, max(edges.shape) / _REFERENCE_SIDE)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(sigma) + 1,) * 2)
    widened = cv2.GaussianBlur(cv2.dilate(edges, kernel), (0, 0), sigma).clip(0, 1)
    threshold = min(max(float(threshold), _MIN_THRESHOLD), 1 - _MIN_THRESHOLD)
    edge = _STRENGTH_AT_THRESHOLD * (widened / threshold) ** _ODDS_EXPONENT
    background = (1 - _STRENGTH_AT_THRESHOLD) * ((1 - widened) / (1 - threshold)) ** _ODDS_EXPONENT
    return edge / (edge + background)
