"""Measurements of binary masks and of mask logits."""

import cv2
import numpy as np

from edgehub_sam.networks import MASK_SIDE

BACKGROUND_LOGIT = -32.0  # below SAM's logits, so that a union by maximum does not move boundaries
_MAX_BORDER_COVERAGE = 0.7  # of the image border; a mask that covers more is the background
_BORDER_INSET = 4  # mask pixels; SAM often omits the outermost ones from a background


def create_empty_logits() -> np.ndarray:
    return np.full((MASK_SIDE, MASK_SIDE), BACKGROUND_LOGIT, np.float32)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def compute_stability(logits: np.ndarray) -> float:
    """Return the IoU of the masks at the thresholds -1 and 1, which is high for a confident mask."""
    return compute_iou(logits > 1, logits > -1)


def compute_bounds(mask: np.ndarray) -> np.ndarray:
    """Return the bounding box (left, top, right, bottom), as fractions of the mask's width and height."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([x, y, x + width, y + height]) / np.tile(mask.shape[::-1], 2)


def is_background(mask: np.ndarray) -> bool:
    inner = mask[_BORDER_INSET:-_BORDER_INSET, _BORDER_INSET:-_BORDER_INSET]
    return bool(np.mean([inner[0], inner[-1], inner[:, 0], inner[:, -1]]) > _MAX_BORDER_COVERAGE)


def sample_values(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `values` at `points`, (2,) or (N, 2), in fractions of the width and height."""
    size = np.array(values.shape[::-1])
    columns, rows = np.clip((points * size).astype(int), 0, size - 1).T
    return values[rows, columns]


def find_components(mask: np.ndarray, min_area_ratio: float) -> list[np.ndarray]:
    """Return the connected components with at least `min_area_ratio` of the largest one's area."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    return [labels == index + 1 for index in np.flatnonzero(areas >= min_area_ratio * areas.max(initial=0))]


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the IoU of two boxes (left, top, right, bottom), of which one has a positive area."""
    overlap = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return overlap / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - overlap)
