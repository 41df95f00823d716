"""The `sam` segmenter: it groups the prompts, crops around small objects, and assembles the label image."""

import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgehub import Download, Prompts, Segmenter
from edgehub.networks.backbones import DINOV2_SMALL
from edgehub.toolkit import LruCache, resize
from edgehub_sam import CHECKPOINT
from edgehub_sam.masks import compute_bounds, create_empty_logits
from edgehub_sam.networks import GRAPH_DIRECTORY, SAM_SIDE, Embedding, open_session
from edgehub_sam.selection import Selection, apply_points, refine_components, remove_fragments, segment_box
from edgehub_sam.subject import segment_subject

_CACHED_EMBEDDING_COUNT = 6  # images and crops, of about 20 MB each
_MAX_WORKING_SIDE = 1024  # pixels of the label image along the smallest crop, or else along the image
_MIN_CROP_SIDE = 256  # pixels
_MIN_CROP_TO_OBJECT_RATIO = 2  # the context around an object is part of the evidence
_MIN_CROP_ZOOM = 2  # for less, a second embedding gains too little resolution
_CROP_POSITION_COUNT = 4  # origins per crop side; quantisation lets nearby prompts share an embedding


class _Crop(NamedTuple):
    """A rectangle of the image, in pixels."""

    left: int
    top: int
    width: int
    height: int

    def to_fractions(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert points or a box from pixels of the image to fractions of the crop."""
        return ((coordinates.reshape(-1, 2) - self[:2]) / self[2:]).reshape(coordinates.shape)


class Sam(Segmenter):
    """SAM 2.1 (Hiera tiny) segments the objects at points and in boxes. DINOv2 locates the subject.

    The embeddings of the last few images are cached, so further prompts on an image are fast.
    """

    takes = "rgb8"
    accepts_prompts = True
    thread_safe = True

    def __init__(self) -> None:
        self.execution = open_session("decoder")[1]
        if not DINOV2_SMALL.path.is_file():
            DINOV2_SMALL.fetch()
        self._embeddings = LruCache(_CACHED_EMBEDDING_COUNT)

    def get_weight_files(self) -> Sequence[Path | Download]:
        return [CHECKPOINT, DINOV2_SMALL, *sorted(GRAPH_DIRECTORY.glob("*.onnx"))]

    def segment(self, image: np.ndarray, prompts: Prompts) -> np.ndarray:
        digest = hashlib.sha256(np.ascontiguousarray(image).data).digest()

        def embed_crop(crop: _Crop) -> Embedding:
            pixels = image[crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
            return self._embeddings.get_or_compute((digest, image.shape, crop), lambda: Embedding(pixels))

        full_image = _Crop(0, 0, image.shape[1], image.shape[0])
        masks = [
            _segment_selection(embed_crop, full_image, selection)
            for selection in _group_prompts(prompts, full_image)
        ]
        return _assemble_labels(masks, full_image)


def _group_prompts(prompts: Prompts, full_image: _Crop) -> list[Selection]:
    """Return the selection of each label, in pixels with the origin at the image's top left corner."""
    points, exclude_points = (
        np.reshape(rows, (-1, 2)) + 0.5 for rows in (prompts.points, prompts.exclude_points)
    )
    if not prompts.boxes:
        return [Selection(points, exclude_points)]
    boxes = np.array(prompts.boxes)
    boxes[:, 2:] += boxes[:, :2]
    boxes = boxes.clip(0, np.tile(full_image[2:], 2))
    point_owners, exclude_owners = (
        _find_nearest_boxes(points, boxes),
        _find_nearest_boxes(exclude_points, boxes),
    )
    return [
        Selection(points[point_owners == index], exclude_points[exclude_owners == index], box)
        for index, box in enumerate(boxes)
    ]


def _find_nearest_boxes(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the index of the box nearest to each point; of several that contain it, the smallest."""
    by_area = np.argsort(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), kind="stable")
    nearest_points = points[:, None].clip(boxes[by_area, :2], boxes[by_area, 2:])
    return by_area[np.linalg.norm(nearest_points - points[:, None], axis=2).argmin(1)]


def _segment_selection(
    embed_crop: Callable[[_Crop], Embedding], full_image: _Crop, selection: Selection
) -> tuple[_Crop, np.ndarray]:
    """Return the crop on which the selection was segmented, and its logits there."""
    if selection.box is not None:
        crop = _select_crop(selection.box, selection.points, full_image)
        logits = segment_box(embed_crop(crop), _crop_selection(selection, crop))
    else:
        embedding, prompts = embed_crop(full_image), _crop_selection(selection, full_image)
        logits = create_empty_logits() if len(prompts.points) else segment_subject(embedding, prompts)
        logits = remove_fragments(apply_points(embedding, logits, prompts), prompts.points)
        mask = logits > 0
        if not (mask.any() or len(prompts.points)):
            return full_image, logits
        bounds = compute_bounds(mask) * np.tile(full_image[2:], 2) if mask.any() else np.empty(0)
        if (crop := _select_crop(bounds, selection.points, full_image)) == full_image:
            return full_image, logits
        mask = _crop_logits(logits, crop, full_image) > 0
        logits = refine_components(embed_crop(crop), mask, _crop_selection(selection, crop))
    prompts = _crop_selection(selection, crop)
    return crop, remove_fragments(apply_points(embed_crop(crop), logits, prompts), prompts.points)


def _crop_logits(logits: np.ndarray, crop: _Crop, full_image: _Crop) -> np.ndarray:
    """Resample logits that cover `full_image` to an array of the same shape that covers `crop`."""
    scale = np.divide(crop[2:], full_image[2:])
    offset = np.divide(crop[:2], full_image[2:]) * logits.shape + (scale - 1) / 2
    matrix, flags = np.column_stack([np.diag(scale), offset]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(logits, matrix, logits.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _crop_selection(selection: Selection, crop: _Crop) -> Selection:
    """Convert a selection from pixels to fractions of `crop`, without the exclude points outside it."""
    exclude_points = crop.to_fractions(selection.exclude_points)
    return Selection(
        crop.to_fractions(selection.points),
        exclude_points[((exclude_points >= 0) & (exclude_points <= 1)).all(1)],
        None if selection.box is None else crop.to_fractions(selection.box),
    )


def _select_crop(box: np.ndarray, points: np.ndarray, full_image: _Crop) -> _Crop:
    """Return a crop around `box` and `points`, or `full_image` if cropping would gain little resolution."""
    corners = np.vstack([box.reshape(-1, 2), points])
    low, high = corners.min(0), corners.max(0)
    side = max(_MIN_CROP_TO_OBJECT_RATIO * (high - low).max(), _MIN_CROP_SIDE)
    side = round(2 ** (math.ceil(2 * math.log2(side)) / 2))  # quantised to half octaves
    image_size = np.array(full_image[2:])
    if image_size.max() < max(_MIN_CROP_ZOOM * side, SAM_SIDE):
        return full_image
    size, step = np.minimum(side, image_size), side / _CROP_POSITION_COUNT
    origin = (np.round((low + high - size) / 2 / step) * step).clip(0, image_size - size)
    return _Crop(*map(int, (*origin, *size)))


def _assemble_labels(masks: Sequence[tuple[_Crop, np.ndarray]], full_image: _Crop) -> np.ndarray:
    """Return the label image, at a size that resolves the smallest crop. Smaller objects lie on top."""
    scale = min(1, _MAX_WORKING_SIDE / min(max(crop[2:]) for crop, _ in masks))
    labels = np.zeros([max(round(length * scale), 1) for length in full_image[:1:-1]], np.int32)
    areas = [(logits > 0).mean() * crop.width * crop.height for crop, logits in masks]
    for index in np.argsort(areas, kind="stable")[::-1]:
        (left, top, width, height), logits = masks[index]
        corners = full_image.to_fractions(np.array([[left, top], [left + width, top + height]]))
        (left, top), (right, bottom) = np.round(corners * labels.shape[::-1]).astype(int)
        region = labels[top:bottom, left:right]
        region[resize(logits, region.shape) > 0] = index + 1
    return labels
