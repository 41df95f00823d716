"""The state that previews of one cropped image share, so that changing an option is fast."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from edgehub.api.cache import LruCache, TaskCache
from edgehub.api.detect import DetectTask
from edgehub.api.roi import Roi
from edgehub.api.task import Task, TaskResult
from edgehub.detection.inputs import apply_read_options
from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import fit_shape, resize
from edgehub.io.images import LoadedImage
from edgehub.options.common import ReadOptions
from edgehub.studio.masks import rasterise_edits

_MAX_PIXELS_WITHOUT_DRAFT = 1_500_000  # a larger image gets a low-resolution draft first
_DRAFT_SIDE = 720  # pixels
_PANE_COUNT = 2  # the client can compare two detectors side by side


class PreviewContext:
    """A cropped and optionally downscaled image, with the caches of the tasks that ran on it.

    Args:
        original: The uncropped image.
        roi: The crop.
        max_side: Downscale the crop to this side length, for drafts.

    Attributes:
        loaded_image: The image that tasks run on.
        shape: Its height and width.
        full_shape: The crop's height and width before downscaling.
        is_draft: Whether the two shapes differ.
    """

    def __init__(self, original: LoadedImage, roi: Roi, max_side: int | None = None) -> None:
        self.original, self.roi = original, roi
        self.loaded_image = roi.crop_image(original)
        self.full_shape = self.loaded_image.image.shape[:2]
        self.shape = fit_shape(self.full_shape, max_side)
        self.is_draft = self.shape != self.full_shape
        if self.is_draft:
            self.loaded_image = _downscale_image(self.loaded_image, self.shape)
        self.task_cache = TaskCache(_PANE_COUNT, collect_garbage=True)
        self.previews = LruCache(_PANE_COUNT + 1)
        self._masks = LruCache(1)

    @property
    def origin(self) -> tuple[int, ...]:
        """The crop's left and top in the uncropped image."""
        return (self.roi.crop or (0, 0))[:2]

    @property
    def scale(self) -> float:
        return max(self.shape) / max(self.full_shape)

    @cached_property
    def draft(self) -> "PreviewContext":
        """The low-resolution context of a large image, or else this one."""
        if np.prod(self.shape) > _MAX_PIXELS_WITHOUT_DRAFT:
            return PreviewContext(self.original, self.roi, _DRAFT_SIDE)
        return self

    def run_task(self, task: Task[Any], edits: str = "") -> TaskResult[Any]:
        """Run the task on `loaded_image`, which is already cropped, under the mask that `edits` describe."""
        mask = self._masks.get_or_compute(edits, lambda: self._rasterise_mask(edits)) if edits else None
        image = self.loaded_image._replace(calibration=self.get_calibration(task))
        return replace(task, roi=Roi(mask=mask)).run(image, self.task_cache)

    def get_default_threshold(self, task: DetectTask) -> float:
        return replace(task, roi=Roi()).compute_edge_map(self.loaded_image, self.task_cache).threshold

    def has_edge_map(self, task: Task[Any]) -> bool:
        return replace(task, roi=Roi()).edge_map_key in self.task_cache.edge_maps

    def get_calibration(self, task: Task[Any]) -> Calibration | None:
        """Return the calibration of `loaded_image`. A draft's keeps lengths in the full image's units."""
        pixel_size = task.read_options.pixel_size
        calibration = apply_read_options(self.original, ReadOptions(pixel_size=pixel_size), False).calibration
        if self.is_draft:
            return (calibration or Calibration(1, 1, "px")).scale_pixels(1 / self.scale, 1 / self.scale)
        return calibration if pixel_size else self.loaded_image.calibration

    def to_original_coordinates(self, points: np.ndarray, homography: np.ndarray | None) -> np.ndarray:
        """Map (N, 2) points of a result to coordinates from the uncropped image's top left corner.

        With `homography`, the points lie in the top view of a sheet: see `Shapes.to_photo`.
        """
        if homography is not None and len(points):
            points = cv2.perspectiveTransform(points[None], homography)[0]
        return Transform.from_resize(self.shape, self.full_shape)(points) + self.origin + 0.5

    def _rasterise_mask(self, edits: str) -> np.ndarray:
        shape = self.original.image.shape
        return resize(rasterise_edits(edits, shape)[self.roi.get_slices(shape)], self.shape, nearest=True)


def _downscale_image(loaded_image: LoadedImage, shape: tuple[int, int]) -> LoadedImage:
    nodata_mask, alpha = loaded_image.nodata_mask, loaded_image.alpha
    if nodata_mask is not None:
        nodata_mask = resize(nodata_mask.view(np.uint8), shape, nearest=True).view(bool)
    if alpha is not None:
        alpha = resize(alpha, shape)
    image = resize(loaded_image.image, shape)
    return loaded_image._replace(image=image, nodata_mask=nodata_mask, alpha=alpha, raw_bands=None)
