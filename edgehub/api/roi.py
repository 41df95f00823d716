"""The region of interest (ROI) that the `crop` and `mask` options select."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgehub.errors import InputError, UsageError, format_parameter
from edgehub.imaging.conversion import convert_image, has_same_aspect_ratio, resize, to_uint8
from edgehub.io.images import LoadedImage, is_path, load_image, log_diagnostics
from edgehub.io.outputs import compute_checksum
from edgehub.options.common import RoiOptions


@dataclass(frozen=True, eq=False)
class Roi:
    crop: tuple[int, ...] | None = None
    """The left, top, width and height in pixels."""
    mask: np.ndarray | None = None
    """uint8 at any resolution, covering the uncropped image. Values above 127 are kept."""
    mask_files: tuple[Path, ...] = ()
    """The mask's file, if it has one. It is an input, so it must not be overwritten."""

    @classmethod
    def from_options(cls, options: RoiOptions) -> Self:
        mask = None if options.mask is None else _read_mask(options.mask)
        mask_files = (Path(options.mask),) if is_path(options.mask) else ()
        return cls(None if options.crop is None else _parse_crop(options.crop), mask, mask_files)

    def get_settings(self) -> dict[str, object]:
        """Return the crop and a checksum of the mask, for cache keys."""
        mask = None if self.mask is None else (self.mask.shape, compute_checksum(self.mask.data))
        return {"crop": self.crop, "mask": mask}

    def get_slices(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Return the crop's rows and columns in an image of this shape."""
        left, top, width, height = self.crop or (0, 0, shape[1], shape[0])
        if left + width > shape[1] or top + height > shape[0]:
            raise InputError(
                f"{format_parameter('crop', self.crop)} extends beyond the {shape[1]}x{shape[0]} image"
            )
        return slice(top, top + height), slice(left, left + width)

    def crop_mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return the boolean mask of the cropped image, whose uncropped shape is `shape`; or None."""
        if self.mask is None:
            return None
        if not has_same_aspect_ratio(self.mask.shape, shape):
            raise InputError(
                f"{format_parameter('mask')} is {self.mask.shape[1]}x{self.mask.shape[0]}, which does not "
                f"match the aspect ratio of the {shape[1]}x{shape[0]} image"
            )
        return resize(self.mask, shape[:2])[self.get_slices(shape)] > 127

    def crop_image(self, loaded_image: LoadedImage) -> LoadedImage:
        """Crop all of the image's arrays, and shift its georeference."""
        if self.crop is None:
            return loaded_image
        slices = self.get_slices(loaded_image.image.shape)
        calibration = loaded_image.calibration
        if calibration and calibration.geo:
            calibration = calibration._replace(geo=calibration.geo.crop_at(*self.crop[:2]))
        arrays: dict[str, Any] = {
            name: np.ascontiguousarray(value[slices])
            for name, value in loaded_image._asdict().items()
            if isinstance(value, np.ndarray)
        }
        return loaded_image._replace(calibration=calibration, **arrays)


def _read_mask(source: Any) -> np.ndarray:
    """Return the alpha channel of an image with a silhouette, or else its intensity, as uint8."""
    from edgehub.segmentation.silhouette import has_silhouette

    mask = load_image(source)
    if mask.alpha is not None and has_silhouette(mask):
        return to_uint8(mask.alpha)
    log_diagnostics(source, *mask.diagnostics)
    return convert_image(mask.image, "grey8")


def _parse_crop(crop: str | tuple[int, ...]) -> tuple[int, ...]:
    numbers = [str(number).strip() for number in (crop.split(",") if isinstance(crop, str) else crop)]
    if len(numbers) != 4 or not all(map(str.isdecimal, numbers)) or 0 in map(int, numbers[2:]):
        raise UsageError(
            f"{format_parameter('crop')} must be X,Y,W,H in pixels, such as 10,0,400,300, got {crop!r}"
        )
    return tuple(map(int, numbers))
