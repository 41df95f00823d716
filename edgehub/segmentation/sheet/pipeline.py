"""Measurement of the objects on a photographed sheet: detection, rectification, segmentation and outlines."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.transform import Transform
from edgehub.io.images import LoadedImage
from edgehub.segmentation.segmenter import Segmenter
from edgehub.segmentation.sheet.detection import detect_sheet
from edgehub.segmentation.sheet.masks import has_overhang, normalise_to_paper, segment_objects
from edgehub.segmentation.sheet.outlines import trace_outlines
from edgehub.segmentation.sheet.rectification import SheetGeometry, make_rectangle

_MAX_OVERHANG = 0.5  # fraction of the sheet's longer side
_OVERHANG_PADDING = 25  # pixels of the top view around an overhanging object


class SheetSegmentation(NamedTuple):
    """The objects on a sheet.

    Attributes:
        polygons: The objects, in pixels of `top_view`.
        top_view: The calibrated top view of the sheet, and of the objects that overhang it.
        sheet: The geometry of that view.
        uncertain_length_mm: The length of the outlines that shows no edge, and is interpolated.
    """

    polygons: PolygonArray
    top_view: LoadedImage
    sheet: SheetGeometry
    uncertain_length_mm: float


def segment_sheet(
    loaded_image: LoadedImage, page_size: tuple[float, float], get_segmenter: Callable[[], Segmenter]
) -> SheetSegmentation:
    """Find a sheet of `page_size` millimetres, and the objects on it.

    Raises:
        InputError: The image shows no such sheet, or more than one.
    """
    sheet = detect_sheet(loaded_image.image, page_size)
    surroundings, view = sheet, sheet.rectify_array(loaded_image.image)
    if has_overhang(normalised := normalise_to_paper(view, sheet)):
        surroundings = sheet.with_margins(_measure_visible_margins(sheet, loaded_image.image.shape))
        view = surroundings.rectify_array(loaded_image.image)
        normalised = normalise_to_paper(view, surroundings)
    mask = segment_objects(view, normalised, surroundings, get_segmenter)
    polygons, uncertain_length = trace_outlines(mask, view, normalised, surroundings)
    if len(points := polygons.rings.points[:, :2] - surroundings.margins[:2]):
        overhangs = np.r_[-0.5 - points.min(0), points.max(0) + 0.5 - sheet.sheet_size]
        sheet = sheet.with_margins(np.where(overhangs > 0, overhangs + _OVERHANG_PADDING, 0))
    offset = np.subtract(sheet.margins[:2], surroundings.margins[:2]).tolist()
    return SheetSegmentation(
        polygons.apply_transform(Transform.from_scale(1, 1, offset)),
        sheet.rectify_image(loaded_image),
        sheet,
        uncertain_length * sheet.calibration.x,
    )


def _measure_visible_margins(sheet: SheetGeometry, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return about how far the photo extends beyond each side of the sheet, in pixels of the top view."""
    corners = cv2.perspectiveTransform(make_rectangle(image_shape[1::-1])[None] - 0.5, sheet.homography)[0]
    margins = np.r_[-corners.min(0), corners.max(0) - sheet.sheet_size]
    return margins.clip(0, _MAX_OVERHANG * sheet.sheet_size.max())
