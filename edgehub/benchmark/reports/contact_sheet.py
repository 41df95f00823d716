"""Contact sheets: grids of captioned images, as `edgehub.compare` returns them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edgehub._utils.console import escape_control_characters, log_warning, progress
from edgehub._utils.validation import validate_arguments
from edgehub.detection.detector import compute_edge_map
from edgehub.detection.loading import DetectorCollection, load_detectors
from edgehub.errors import EdgehubError, format_error
from edgehub.imaging.conversion import convert_image, fit_shape, resize
from edgehub.imaging.intensity import RangeOption
from edgehub.io.encoders import encode_image
from edgehub.io.images import ImageSource, read_image

_MAX_CELL_SIDE_PX = 640
_MIN_CELL_WIDTH_PX = 160
_GAP_PX = 6
_CAPTION_HEIGHT_PX = 28
_FONT_SIZE_PX = 17
_FAILED_CELL_GREY = 200


class ContactSheet(np.ndarray):
    """An RGB array that notebooks display as an image."""

    def _repr_png_(self) -> bytes | None:
        is_rgb = self.dtype == np.uint8 and self.ndim == 3 and self.shape[2] == 3
        return encode_image(np.asarray(self), "png") if is_rgb else None

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False, /) -> Any:
        """Return plain arrays and scalars from ufuncs and reductions."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


@validate_arguments
def compare(
    picture: ImageSource,
    detectors: DetectorCollection = "all",
    *,
    max_side: int | None = None,
    range: RangeOption = None,
    device: str = "cpu",
) -> np.ndarray:
    """Render a contact sheet of an image and each detector's edge map.

    Args:
        picture: A path, the bytes of an image file, a PIL image, an RGB array or a tensor.
        detectors: As for `bench`. "all" skips detectors that would need a download.
        max_side: Downscale the image to this many pixels a side before detection; 0 disables a detector's
            default limit.
        range: The stored values that map to black and white, as for `read_image`.
        device: The device on which networks run: "cpu", "cuda" or "mps".

    Returns:
        An RGB uint8 array, (H, W, 3), which notebooks display as an image. A detector that fails gets a grey
        cell that is captioned "failed".

    Raises:
        UsageError: If an argument is invalid.
        InputError: If the image cannot be read.

    Examples:
        >>> edgehub.compare("photo.jpg", {"Canny": "canny", "Sobel": "sobel"}).shape[2]
        3
    """
    sheet, _ = render_comparison(read_image(picture, range=range), detectors, max_side, device)
    return sheet.view(ContactSheet)


def render_comparison(
    image: np.ndarray, detectors: DetectorCollection, max_side: int | None, device: str
) -> tuple[np.ndarray, int]:
    """Return the contact sheet of `compare`, and the number of detectors that failed."""
    loaded, skipped = load_detectors(detectors, device)
    for name, reason in skipped.items():
        log_warning(f"{name} was skipped: {reason}")
    cell_shape = fit_shape(image.shape, _MAX_CELL_SIDE_PX)
    cells, failure_count = [("input", resize(image, cell_shape))], 0
    for name, detector in progress(loaded, "comparing", len(loaded)):
        try:
            if isinstance(detector, EdgehubError):
                raise detector
            # Calling the detector itself would normalise the intensities a second time.
            edges = compute_edge_map(detector, image, max_side)
            cells.append((name, _downscale_edge_map(edges, cell_shape)))
        except EdgehubError as error:
            log_warning(format_error(error))
            cells.append((f"{name}: failed", np.full(cell_shape, _FAILED_CELL_GREY, np.uint8)))
            failure_count += 1
    column_count = max(min(3, len(cells)), math.isqrt(len(cells)))
    return render_contact_sheet(cells, column_count), failure_count


def _downscale_edge_map(edges: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Downscale a map, with a gain that partly restores the contrast that thin lines lose by averaging."""
    return (resize(edges, shape) * math.sqrt(edges.shape[0] / shape[0])).clip(0, 1)


def render_contact_sheet(cells: Sequence[tuple[str, np.ndarray]], column_count: int) -> np.ndarray:
    """Arrange (caption, image) pairs in a grid, and return it as RGB uint8, (H, W, 3)."""
    images = [
        convert_image(resize(image, fit_shape(image.shape, _MAX_CELL_SIDE_PX)), "rgb8") for _, image in cells
    ]
    cell_height = max(image.shape[0] for image in images) + _CAPTION_HEIGHT_PX
    cell_width = max(_MIN_CELL_WIDTH_PX, *(image.shape[1] for image in images))
    column_pitch, row_count = cell_width + _GAP_PX, math.ceil(len(cells) / column_count)
    sheet_size = column_count * column_pitch + _GAP_PX, row_count * cell_height + _GAP_PX
    sheet = Image.new("RGB", sheet_size, "white")
    font = ImageFont.load_default(_FONT_SIZE_PX)
    for index, ((caption, _), image) in enumerate(zip(cells, images, strict=True)):
        cell = Image.new("RGB", (cell_width, cell_height), "white")
        text = escape_control_characters(caption)
        ImageDraw.Draw(cell).text((0, _CAPTION_HEIGHT_PX - 4), text, "black", font, anchor="ld")
        cell.paste(Image.fromarray(image), (0, _CAPTION_HEIGHT_PX))
        row, column = divmod(index, column_count)
        sheet.paste(cell, (column * column_pitch + _GAP_PX, row * cell_height))
    return np.array(sheet)
