"""The choice among SAM's alternative masks, for a box or for points.

SAM's own estimate of a mask's IoU favours parts over whole objects, so masks are ranked by their stability
and by their agreement with the prompts instead. All functions return logits, (MASK_SIDE, MASK_SIDE).
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from edgehub_sam.masks import (
    BACKGROUND_LOGIT,
    compute_bounds,
    compute_box_iou,
    compute_iou,
    compute_stability,
    create_empty_logits,
    find_components,
    is_background,
    sample_values,
)
from edgehub_sam.networks import MASK_SIDE, Embedding

LOGIT_OFFSET = 0.5  # added to the logits, because SAM omits uncertain parts of an object

_WHOLE_OBJECT_INDEX = 1  # of the four masks, this one is most often the whole object and not a part
_EXTENT_LOGIT = -1.0  # above this, a pixel may belong to the object
_BOX_LOGIT_OFFSETS = (LOGIT_OFFSET, 1.5, 2.5)  # a box shows how much of the uncertain region belongs
_BOX_MARGIN = 0.1  # of the box's size: how far an object may extend beyond an imprecise box
_MIN_OBJECT_AREA_RATIO = 0.05  # to the largest component, for a component to be refined as an object
_MIN_FRAGMENT_AREA_RATIO = 0.01  # to the largest component; smaller components are noise
_MAX_OCCLUSION_WIDTH = 6  # mask pixels between two components of one object
_MAX_EXCLUDED_FRACTION = 0.75  # of the mask that one exclude point may remove


class Selection(NamedTuple):
    """The prompts for one label: (N, 2) points, and a box as (left, top, right, bottom).

    The functions of this module expect fractions of the embedded image's width and height.
    """

    points: np.ndarray
    exclude_points: np.ndarray
    box: np.ndarray | None = None


def segment_box(embedding: Embedding, selection: Selection) -> np.ndarray:
    """Segment the object that fills the selection's box."""
    box = selection.box
    assert box is not None
    masks = embedding.decode_masks(*selection)
    candidates = (logits + offset for logits in (*masks, masks.max(0)) for offset in _BOX_LOGIT_OFFSETS)
    logits = _select_mask(candidates, selection, lambda mask: compute_box_iou(compute_bounds(mask), box))
    centres = (np.arange(MASK_SIDE)[:, None] + 0.5) / MASK_SIDE
    margin = _BOX_MARGIN * (box[2:] - box[:2]) + 1 / MASK_SIDE
    columns, rows = ((centres > box[:2] - margin) & (centres < box[2:] + margin)).T
    return np.where(rows[:, None] & columns, logits, BACKGROUND_LOGIT)


def decode_whole_object(embedding: Embedding, point: np.ndarray, exclude_points: np.ndarray) -> np.ndarray:
    """Return SAM's coarsest mask at `point`, unless it includes the background and another mask does not."""
    masks = embedding.decode_masks(point[None], exclude_points)
    if not is_background(masks[_WHOLE_OBJECT_INDEX] > _EXTENT_LOGIT):
        return masks[_WHOLE_OBJECT_INDEX]
    objects = (
        logits
        for logits in masks
        if sample_values(logits, point) > 0 and not is_background(logits > _EXTENT_LOGIT)
    )
    return max(objects, key=lambda logits: (logits > 1).sum(), default=masks[_WHOLE_OBJECT_INDEX])


def segment_point(embedding: Embedding, point: np.ndarray, exclude_points: np.ndarray) -> np.ndarray:
    """Segment the whole object at `point`. A second pass, with the first mask's box, resolves its extent."""
    selection = Selection(point[None], exclude_points)
    first_logits = decode_whole_object(embedding, point, exclude_points)
    if not (extent := first_logits > _EXTENT_LOGIT).any():
        return first_logits
    masks = embedding.decode_masks(*selection._replace(box=compute_bounds(extent)))
    return _isolate_object(_select_mask([*masks, first_logits], selection) + LOGIT_OFFSET, point)


def refine_components(embedding: Embedding, mask: np.ndarray, selection: Selection) -> np.ndarray:
    """Segment each large component of an approximate `mask` again, with its bounding box as the prompt."""
    union = create_empty_logits()
    for component in find_components(mask, _MIN_OBJECT_AREA_RATIO):
        points = selection.points[sample_values(component, selection.points)]
        prompts = Selection(points, selection.exclude_points, compute_bounds(component))
        masks = embedding.decode_masks(*prompts) + LOGIT_OFFSET
        logits = _select_mask([*masks, masks.max(0)], prompts, partial(compute_iou, component))
        union = np.maximum(union, logits)
    return union


def apply_points(embedding: Embedding, logits: np.ndarray, selection: Selection) -> np.ndarray:
    """Add the object at each include point outside the mask, and remove the part at each exclude point."""
    for point in selection.points:
        if sample_values(logits, point) <= 0:
            logits = np.maximum(logits, segment_point(embedding, point, selection.exclude_points))
    for point in selection.exclude_points:
        if sample_values(logits, point) > 0:
            logits = _subtract_part(embedding, logits, point, selection.points)
    return logits


def remove_fragments(logits: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Remove the components that are much smaller than the largest and contain none of `points`."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    is_fragment = areas < _MIN_FRAGMENT_AREA_RATIO * areas[1:].max(initial=0)
    is_fragment[[0, *sample_values(labels, points)]] = False
    return np.where(is_fragment[labels], -logits, logits)


def _select_mask(
    candidates: Iterable[np.ndarray],
    selection: Selection,
    compute_agreement: Callable[[np.ndarray], float] = lambda mask: 0,
) -> np.ndarray:
    """Return the candidate that contradicts the fewest points, and then is most stable and agrees best."""

    def compute_rank(logits: np.ndarray) -> tuple[int, float]:
        mask = logits > 0
        match_count = sample_values(mask, selection.points).sum()
        match_count -= sample_values(mask, selection.exclude_points).sum()
        return match_count, compute_stability(logits) + compute_agreement(mask)

    return max(candidates, key=compute_rank)


def _isolate_object(logits: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Remove the components far from the one at `point`: on a plain background, SAM returns every object."""
    kernel = np.ones((_MAX_OCCLUSION_WIDTH + 1,) * 2, np.uint8)
    _, labels = cv2.connectedComponents(cv2.dilate((logits > 0).view(np.uint8), kernel))
    label = sample_values(labels, point)
    return np.where((labels == 0) | (labels == label), logits, BACKGROUND_LOGIT) if label else logits


def _subtract_part(
    embedding: Embedding, logits: np.ndarray, point: np.ndarray, include_points: np.ndarray
) -> np.ndarray:
    """Subtract the largest mask at `point` that leaves `include_points` and enough of the selection."""
    mask = logits > 0
    parts = [
        part
        for part in embedding.decode_masks(point[None], include_points) + LOGIT_OFFSET
        if sample_values(part, point) > 0
        and (sample_values(part, include_points) <= 0).all()
        and (part[mask] > 0).mean() <= _MAX_EXCLUDED_FRACTION
    ]
    if not parts:
        return logits
    # Dilation removes the slivers that would remain where the two masks' boundaries differ slightly.
    largest_part = cv2.dilate(max(parts, key=lambda part: (part > 0).sum()), None)
    return np.minimum(logits, -largest_part)
