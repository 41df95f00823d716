"""The objects that the `subject`, `points`, `boxes` and `segmenter` options select in each image."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from edgehub.errors import Diagnostic, InputError, UsageError, format_parameter
from edgehub.io.images import LoadedImage
from edgehub.models.serialisation import PortableModel
from edgehub.options.prompts import Prompts
from edgehub.options.selection import SelectionOptions
from edgehub.options.text import format_option_value

if TYPE_CHECKING:
    from edgehub.geometry.polygons import PolygonArray
    from edgehub.segmentation.segmenter import Segmenter

_loading_lock = threading.Lock()  # the threads of a batch share one instance of the default segmenter


@dataclass(frozen=True, eq=False)
class Selection:
    """The selected objects of one cropped image."""

    polygons: "PolygonArray"
    """In pixels of the cropped image, with boundaries on its edges."""
    shape: tuple[int, ...]
    """The cropped image's height and width."""
    hint: Diagnostic | None = None
    """Set if nothing is selected."""

    @cached_property
    def labels(self) -> np.ndarray:
        """Int32 (H, W): `i + 1` inside polygon `i`, and 0 in the background."""
        from edgehub.geometry.contours import rasterise_polygons

        return rasterise_polygons(self.polygons, self.shape)

    def restrict_mask(self, mask: np.ndarray | None, margin: float = 0) -> np.ndarray:
        """Return the pixels of the boolean `mask`, or of the image, within `margin` pixels of an object."""
        is_selected = self.labels > 0
        if margin and is_selected.any():
            is_selected = cv2.distanceTransform((~is_selected).view(np.uint8), cv2.DIST_L2, 5) <= margin
        return is_selected if mask is None else is_selected & mask


@dataclass(frozen=True)
class Selector:
    """Prompts in pixels of the uncropped image, and their segmenter. It is false if neither was specified."""

    prompts: Prompts
    segmenter: PortableModel | None = None
    """None for the default, which is loaded only when an image needs it."""
    device: str = "cpu"

    @classmethod
    def from_options(cls, options: SelectionOptions, device: str) -> Self:
        """Validate the prompts, and load `options.segmenter` if it is set."""
        prompts = options.to_prompts()
        if options.segmenter is None:
            return cls(prompts, None, device)
        from edgehub.segmentation.segmenter import load_cached_segmenter

        segmenter = load_cached_segmenter(options.segmenter, device)
        if prompts and not segmenter.accepts_prompts:
            raise UsageError(
                f"{format_parameter('segmenter', segmenter.name)} finds every object, and accepts no prompts"
            )
        return cls(prompts, PortableModel(segmenter), device)

    def __bool__(self) -> bool:
        return bool(self.prompts or self.segmenter)

    def get_segmenter(self) -> "Segmenter":
        """Return the specified segmenter, or else load the default one."""
        from edgehub.segmentation.segmenter import DEFAULT_PROMPT_SEGMENTER, load_cached_segmenter

        if self.segmenter:
            return self.segmenter.model
        with _loading_lock:
            return load_cached_segmenter(DEFAULT_PROMPT_SEGMENTER, self.device)

    def get_settings(self) -> dict[str, object]:
        """Return the prompts and the segmenter, for cache keys. edgehub's version pins the default one."""
        return {"prompts": self.prompts, "segmenter": self.segmenter} if self else {}

    def format_settings(self) -> list[str]:
        """Return the options as PNG metadata stores them, such as "subject" and "point 10,20"."""
        prompts = self.prompts
        rows = {"point": prompts.points, "exclude-point": prompts.exclude_points, "box": prompts.boxes}
        return [
            *(["subject"] if prompts.subject else []),
            *(f"{name} {format_option_value(row)}" for name in rows for row in rows[name]),
            *([f"segmenter {self.segmenter.model.name}"] if self.segmenter else []),
        ]

    def select_objects(self, image: LoadedImage, crop: tuple[int, ...] | None = None) -> Selection:
        """Segment an image, and refine the boundaries onto its edges.

        Args:
            image: The cropped image.
            crop: Its left, top, width and height in the uncropped image.

        Raises:
            InputError: A prompt lies outside `image`.
        """
        from edgehub.segmentation.polygonisation import convert_labels_to_polygons
        from edgehub.segmentation.refinement import refine_labels
        from edgehub.segmentation.segmenter import run_segmenter
        from edgehub.segmentation.silhouette import has_silhouette, trace_silhouette

        shape = image.image.shape[:2]
        prompts = self._crop_prompts(shape, crop)
        if prompts == Prompts(subject=True) and not self.segmenter and has_silhouette(image):
            polygons = trace_silhouette(image)
        else:
            segmenter = self.get_segmenter()
            labels = run_segmenter(segmenter, image.image, prompts)
            if segmenter.accepts_prompts:
                polygons = refine_labels(labels, image, segmenter, prompts)
            else:  # many small objects, which are accurate to a pixel already
                polygons = convert_labels_to_polygons(labels, image)
        return Selection(polygons, shape, None if len(polygons.colours) else self._describe_empty_selection())

    def _crop_prompts(self, shape: tuple[int, ...], crop: tuple[int, ...] | None) -> Prompts:
        """Return the prompts in pixels of the cropped image, whose shape is `shape`."""
        if crop is None:
            self.prompts.check_bounds(shape)
            return self.prompts
        prompts = self.prompts.transform(1, 1, *crop[:2])
        # The crop already excludes whatever lies outside it.
        exclude_points = [
            (x, y) for x, y in prompts.exclude_points if -1 < x < shape[1] and -1 < y < shape[0]
        ]
        prompts = replace(prompts, exclude_points=tuple(exclude_points))
        try:
            prompts.check_bounds(shape)
        except InputError:
            raise InputError(
                f"a point or a box lies outside {format_parameter('crop', crop)}; coordinates refer to the "
                f"uncropped image, got {', '.join(self.format_settings())}"
            ) from None
        return prompts

    def _describe_empty_selection(self) -> Diagnostic:
        points, boxes = format_parameter("points", flag="--point"), format_parameter("boxes", flag="--box")
        if self.prompts.points or self.prompts.boxes:
            return Diagnostic(
                "no_subject", f"no object was found for the prompts; try other {points} or {boxes} values"
            )
        if self.segmenter and not self.segmenter.model.accepts_prompts:
            return Diagnostic("no_subject", f"the segmenter {self.segmenter.model.name} found no objects")
        return Diagnostic("no_subject", f"no subject was found; select an object with {points} or {boxes}")
