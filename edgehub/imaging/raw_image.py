"""`RawImage`: an image's stored values and their interpretation, before intensity normalisation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgehub.errors import InputError
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import to_uint8

_CAMERA_GAMMA = 2.2

# EXIF orientation: (transpose, row step, column step)
_ORIENTATION_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class RawImage:
    """The stored values of one image, page or video frame, with the metadata that interpret them."""

    bands: np.ndarray
    """(H, W, band count), in the stored dtype."""
    colour_band_count: int
    """The number of leading bands that contain the image: 1 or 3."""
    alpha_band: int | None = None
    is_premultiplied: bool = False
    max_value: int | None = None
    """The largest value that the file can store, if that is below the maximum of the dtype."""
    is_inverted: bool = False
    """Whether 0 is white."""
    nodata_value: float | None = None
    file_mask: np.ndarray | None = None
    """bool (H, W): true where the mask in the file or masked array marks missing data."""
    channel_index: int | None = None
    """The zero-based channel of a page in a multichannel stack."""
    calibration: Calibration | None = None
    is_from_camera: bool = False
    all_bands: np.ndarray | None = None
    """All bands of the file, if `bands` is a single selected band."""
    value_table: np.ndarray | None = None
    """The calibrated intensity of each stored integer, if the file has an intensity calibration."""
    warning: str = ""
    """A message for the user about data that the decoder ignored."""

    @classmethod
    def from_array(cls, array: np.ndarray) -> "RawImage":
        """Wrap an (H, W) or (H, W, C) array. With 2 or 4 channels, the last one is alpha."""
        if array.ndim not in (2, 3) or array.size == 0:
            raise InputError(f"expected shape (H, W) or (H, W, channels), got {array.shape}")
        if array.dtype.kind not in "biuf":
            raise InputError(f"expected numbers, got an array of {array.dtype}")
        bands = array if array.ndim == 3 else array[..., None]
        band_count = bands.shape[2]
        array_mask = np.asarray(getattr(bands, "mask", False))
        return cls(
            np.asarray(bands),
            colour_band_count=3 if band_count > 2 else 1,
            alpha_band=band_count - 1 if band_count in (2, 4) else None,
            file_mask=np.any(array_mask, axis=2) if array_mask.any() else None,
        )

    @property
    def colour(self) -> np.ndarray:
        """The colour bands, (H, W) or (H, W, 3)."""
        return self.bands[..., 0] if self.colour_band_count == 1 else self.bands[..., :3]

    @property
    def alpha(self) -> np.ndarray | None:
        """The stored alpha band, (H, W)."""
        return None if self.alpha_band is None else self.bands[..., self.alpha_band]

    @cached_property
    def opacity(self) -> np.ndarray | None:
        """Alpha as uint8 or as float32 in [0, 1]; None if the image is opaque."""
        if (alpha := self.alpha) is None:
            return None
        if alpha.dtype != np.uint8 or self.max_value:
            # A 16-bit file with 12-bit data usually has 12-bit alpha too.
            max_alpha = float(alpha.max())
            opaque_value = max_alpha if max_alpha in (1, 255, 1023, 4095, 16383) else self.type_range[1]
            alpha = np.nan_to_num(np.divide(alpha, opaque_value, dtype=np.float32)).clip(0, 1)
        alpha = np.ascontiguousarray(alpha)
        return None if to_uint8(alpha).min() == 255 else alpha

    @cached_property
    def nodata_mask(self) -> np.ndarray | None:
        """bool (H, W): true at masked, non-finite and no-data pixels; None if there are none."""
        values = self.bands[..., : self.colour_band_count]
        masks = [] if self.file_mask is None else [self.file_mask]
        if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
            masks.append(~np.isfinite(values).all(2))
        if self.nodata_value is not None:
            with np.errstate(over="ignore"):
                is_nodata = values == self.nodata_value
            # In 8 bits the no-data value is a valid intensity too: pure red has two bands at 0.
            masks.append(is_nodata.all(2) if values.dtype == np.uint8 else is_nodata.any(2))
        return np.logical_or.reduce(masks) if any(mask.any() for mask in masks) else None

    @property
    def gamma(self) -> float | None:
        """The gamma of an 8-bit camera image. High-bit-depth data may be linear, so it has None."""
        return _CAMERA_GAMMA if self.is_from_camera and self.bands.dtype == np.uint8 else None

    @property
    def type_range(self) -> tuple[float, float]:
        """The smallest and largest storable values; (0, 1) for floats."""
        if self.bands.dtype.kind in "bf":
            return 0, 1
        limits = np.iinfo(self.bands.dtype)
        return limits.min, self.max_value or limits.max

    def select_band(self, band: int | None) -> "RawImage":
        """Return the one-based `band` as a greyscale image, or this image if `band` is None."""
        if band is None:
            return self
        check_band(band, self.bands.shape[2])
        return replace(
            self,
            bands=self.bands[..., band - 1 : band],
            all_bands=self.bands,
            colour_band_count=1,
            alpha_band=None,
            warning="",
        )

    def apply_orientation(self, orientation: int) -> "RawImage":
        """Return the image rotated and flipped upright according to an EXIF `orientation`."""
        if orientation not in _ORIENTATION_TRANSFORMS:
            return self
        transpose, row_step, column_step = _ORIENTATION_TRANSFORMS[orientation]

        def orient_array(array: np.ndarray) -> np.ndarray:
            return (array.swapaxes(0, 1) if transpose else array)[::row_step, ::column_step]

        return replace(
            self,
            bands=orient_array(self.bands),
            file_mask=None if self.file_mask is None else orient_array(self.file_mask),
            calibration=self.calibration and self.calibration.apply_orientation(orientation),
        )


def check_band(band: int, band_count: int) -> None:
    """Raise an InputError unless the one-based `band` exists."""
    if not 1 <= band <= band_count:
        raise InputError(f"has no band {band}: there are {band_count}, counted from 1")
