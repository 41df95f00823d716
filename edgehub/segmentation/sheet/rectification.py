"""Perspective rectification of a photographed sheet to a calibrated top view."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import fit_shape, resize
from edgehub.io.images import LoadedImage

# Pixels on the sheet's longer side, or 0.19 mm on A4. At a finer scale, lens blur resembles a penumbra.
_MAX_RECTIFIED_SIZE = 1600
_MAX_UPSCALING = 1.6  # With more, the sharpest edge would resemble a penumbra too.


class SheetGeometry(NamedTuple):
    """The position of a sheet in a photo, and the extent of its top view.

    Attributes:
        corners: (4, 2) x and y in image pixels, clockwise from the top left.
        size_mm: Width and height in millimetres, in the orientation in which the sheet appears.
        margins: Pixels by which the top view extends beyond the sheet's left, top, right and bottom.
    """

    corners: np.ndarray
    size_mm: tuple[float, float]
    margins: tuple[int, int, int, int] = (0, 0, 0, 0)

    @property
    def sheet_size(self) -> np.ndarray:
        """The sheet's width and height in pixels of the top view."""
        pixels_per_mm = _MAX_UPSCALING * np.sqrt(self.image_area / np.prod(self.size_mm))
        pixels_per_mm = min(pixels_per_mm, _MAX_RECTIFIED_SIZE / max(self.size_mm))
        return np.rint(np.multiply(self.size_mm, pixels_per_mm)).astype(int)

    @property
    def sheet_slices(self) -> tuple[slice, slice]:
        """The sheet's rows and columns in the top view."""
        (left, top), (right, bottom) = self.margins[:2], self.sheet_size + self.margins[:2]
        return np.s_[top:bottom, left:right]

    @property
    def calibration(self) -> Calibration:
        """The size of the top view's pixels."""
        width, height = (self.size_mm / self.sheet_size).tolist()
        return Calibration(width, height, "mm")

    @property
    def image_area(self) -> float:
        """The sheet's area in square pixels of the photo."""
        return cv2.contourArea(self.corners.astype(np.float32))

    @property
    def homography(self) -> np.ndarray:
        """The (3, 3) map from pixels of the photo to pixels of the top view."""
        return compute_homography(self.corners, make_rectangle(self.sheet_size) + self.margins[:2] - 0.5)

    def with_margins(self, margins: np.ndarray) -> Self:
        """Return a copy with these four margins, rounded up. Negative margins become 0."""
        return self._replace(margins=tuple(np.ceil(margins).clip(0).astype(int).tolist()))

    def rectify_array(self, pixels: np.ndarray) -> np.ndarray:
        """Warp an array of the photo's size to the top view. Its border pixels are replicated."""
        scale = np.sqrt(self.sheet_size.prod() / self.image_area)
        # A perspective warp has no anti-aliasing, so a large reduction is done beforehand.
        source = resize(pixels, fit_shape(pixels.shape, None, scale)) if scale < 0.8 else pixels
        corners = Transform.from_resize(pixels.shape, source.shape)(self.corners)
        matrix = compute_homography(corners, make_rectangle(self.sheet_size) + self.margins[:2] - 0.5)
        size = (self.sheet_size + self.margins[:2] + self.margins[2:]).tolist()
        return cv2.warpPerspective(source, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    def rectify_image(self, loaded_image: LoadedImage) -> LoadedImage:
        """Return the top view of the photo and of its raw bands, calibrated in millimetres."""
        bands = loaded_image.raw_bands
        if bands is not None:
            bands = np.dstack(
                [self.rectify_array(band.astype(np.float32)) for band in np.moveaxis(bands, 2, 0)]
            )
        return LoadedImage(
            self.rectify_array(loaded_image.image),
            self.calibration,
            gamma=loaded_image.gamma,
            raw_bands=bands,
            value_table=loaded_image.value_table,
        )


def make_rectangle(size: tuple[float, ...] | np.ndarray) -> np.ndarray:
    """Return the (4, 2) corners of a rectangle at the origin, clockwise from the top left."""
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size


def compute_homography(source_corners: np.ndarray, target_corners: np.ndarray) -> np.ndarray:
    return cv2.getPerspectiveTransform(source_corners.astype(np.float32), target_corners.astype(np.float32))
