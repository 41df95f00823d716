"""Selection of an image's main subject: DINOv2 estimates where it is, and SAM's masks cover that region."""

from functools import partial

import cv2
import numpy as np

from edgehub.toolkit import resize
from edgehub_sam.masks import (
    compute_bounds,
    compute_iou,
    compute_stability,
    create_empty_logits,
    is_background,
)
from edgehub_sam.networks import DINO_GRID_SIDE, MASK_SIDE, Embedding
from edgehub_sam.selection import LOGIT_OFFSET, Selection, decode_whole_object, refine_components

# A logistic regression on `compute_saliency_cues`, fitted to 50 images of ECSSD by benchmarks/subjects.py.
_CUE_WEIGHTS = (0.47, -0.19, -0.04, -0.97, 0.93, 0.36, 1.2, -1.0, 15.7, -19.3, -0.53)
_AFFINITY_TEMPERATURE = 0.1  # of cosine similarity
_ATTENTION_FLOOR = 0.05  # of the mean attention
_MAX_SEED_COUNT = 6
_MIN_IOU_GAIN = 0.02  # with the foreground estimate, for a further mask to join the subject
_MAX_MISSED_FRACTION = 0.05  # of the foreground estimate that may lie more than a patch from the subject
_MIN_GROUP_STABILITY = 0.75  # of a group's mask, for its objects to be added
_RIDGE_PENALTY = 3.0
_MIN_SUBJECT_CONTRAST = 0.24  # cosine distance; uniform textures reach 0.2, and subjects start at 0.3


def segment_subject(embedding: Embedding, selection: Selection) -> np.ndarray:
    """Return the logits of the subject, which are all negative if the image has none."""
    attention, tokens = embedding.compute_dino_features()
    saliency = 1 / (1 + np.exp(-compute_saliency_cues(attention, tokens) @ _CUE_WEIGHTS))
    saliency /= saliency.max()
    foreground = _threshold_patches(saliency)
    masks = (
        decode_whole_object(embedding, seed, selection.exclude_points) + LOGIT_OFFSET > 0
        for seed in _sample_seeds(foreground)
    )
    candidates = [mask for mask in masks if not is_background(mask)]
    mask = _cover_foreground(candidates, foreground)
    mask = _cover_foreground(candidates, _threshold_patches((saliency + _regress_mask(mask, tokens)) / 2))
    logits = refine_components(embedding, mask, selection)
    logits = _add_missed_objects(embedding, logits, foreground, selection)
    mask = logits > 0
    if mask.any() and not is_background(mask) and _compute_contrast(mask, tokens) >= _MIN_SUBJECT_CONTRAST:
        return logits
    return create_empty_logits()


def _add_missed_objects(
    embedding: Embedding, logits: np.ndarray, foreground: np.ndarray, selection: Selection
) -> np.ndarray:
    """Add the objects of a group that outnumbers the seeds. One box around `foreground` selects them all."""
    mask = logits > 0
    kernel = np.ones((2 * MASK_SIDE // DINO_GRID_SIDE + 1,) * 2, np.uint8)
    is_missed = foreground & (cv2.dilate(mask.view(np.uint8), kernel) == 0)
    if is_missed.sum() <= _MAX_MISSED_FRACTION * foreground.sum():
        return logits
    masks = embedding.decode_masks(*selection._replace(box=compute_bounds(foreground))) + LOGIT_OFFSET
    group = max(masks, key=lambda logits: compute_stability(logits) + compute_iou(logits > 0, foreground))
    # A component that overlaps the subject is skipped, so that the boundaries found so far are unchanged.
    _, labels = cv2.connectedComponents((group > 0).view(np.uint8))
    is_added = np.isin(labels, np.setdiff1d(labels[is_missed], [0, *np.unique(labels[mask])]))
    gain = compute_iou(mask | is_added, foreground) - compute_iou(mask, foreground)
    if gain < _MIN_IOU_GAIN or compute_stability(group) < _MIN_GROUP_STABILITY:
        return logits
    return np.where(is_added, group, logits)


def compute_saliency_cues(attention: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the (patches, 11) evidence that each patch belongs to the subject.

    The columns are each head's log attention and the border indicator, both averaged over similar patches;
    the squared distance from the centre; the mean similarity to all patches and to border patches; and 1.
    """
    similarity = tokens @ tokens.T
    affinity = np.exp((similarity - 1) / _AFFINITY_TEMPERATURE)
    affinity /= affinity.sum(1, keepdims=True)
    is_border = np.pad(np.zeros((DINO_GRID_SIDE - 2,) * 2, bool), 1, constant_values=True).ravel()
    offsets = (np.indices((DINO_GRID_SIDE,) * 2).reshape(2, -1) + 0.5) / DINO_GRID_SIDE - 0.5
    log_attention = np.log(attention / attention.mean(1, keepdims=True) + _ATTENTION_FLOOR)
    return np.column_stack(
        [
            affinity @ log_attention.T,
            affinity @ is_border,
            (offsets**2).sum(0),
            similarity.mean(1),
            similarity[:, is_border].mean(1),
            np.ones(len(tokens)),
        ]
    )


def _compute_contrast(mask: np.ndarray, tokens: np.ndarray) -> float:
    """Return the cosine distance between the mean tokens inside and outside `mask`."""
    coverage = compute_patch_coverage(mask)
    inside, outside = coverage @ tokens, (1 - coverage) @ tokens
    return 1 - inside @ outside / np.linalg.norm(inside) / np.linalg.norm(outside)


def compute_patch_coverage(mask: np.ndarray) -> np.ndarray:
    return resize(mask.astype(np.float32), (DINO_GRID_SIDE, DINO_GRID_SIDE)).ravel()


def _threshold_patches(probabilities: np.ndarray) -> np.ndarray:
    return resize(probabilities.reshape(DINO_GRID_SIDE, -1), (MASK_SIDE, MASK_SIDE)) > 0.5


def _sample_seeds(foreground: np.ndarray) -> list[np.ndarray]:
    """Return well-separated interior points of `foreground`, as fractions of its size."""
    uncovered, seeds = np.pad(foreground, 1).astype(np.uint8), list[np.ndarray]()
    radius = int(np.sqrt(foreground.sum() / _MAX_SEED_COUNT / np.pi)) + 1
    while uncovered.any() and len(seeds) < _MAX_SEED_COUNT:
        position = cv2.minMaxLoc(cv2.distanceTransform(uncovered, cv2.DIST_L2, 5))[3]
        cv2.circle(uncovered, position, radius, 0, cv2.FILLED)
        seeds.append((np.array(position) - 0.5) / MASK_SIDE)
    return seeds


def _cover_foreground(candidates: list[np.ndarray], foreground: np.ndarray) -> np.ndarray:
    """Return the union of candidate masks that greedily maximises the IoU with `foreground`."""
    union = np.zeros_like(foreground)
    while True:
        best = max((union | mask for mask in candidates), key=partial(compute_iou, foreground), default=union)
        if compute_iou(best, foreground) < compute_iou(union, foreground) + _MIN_IOU_GAIN:
            return union
        union = best


def _regress_mask(mask: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the ridge regression of `mask` on the patch tokens, which extends it to similar patches."""
    features = np.pad(tokens, ((0, 0), (0, 1)), constant_values=1)
    gram = features.T @ features + _RIDGE_PENALTY * np.eye(features.shape[1], dtype=np.float32)
    return features @ np.linalg.solve(gram, features.T @ compute_patch_coverage(mask))
