"""Spatial calibration: the physical size of a pixel, and the georeferencing of an image."""

import math
import re
from typing import Any, NamedTuple

from edgehub.errors import UsageError, format_parameter
from edgehub.options.lengths import MM_PER_INCH, MM_PER_UNIT, normalise_unit, parse_quantities

# The preferred units, each with the smallest pixel size that uses it. A 4,800 dpi scan is still in mm.
_MIN_PIXEL_SIZE_MM_BY_UNIT = {"m": 100, "mm": 5e-3, "um": 1e-5, "nm": 0}
_PLACEHOLDER_DPI = (1, 72, 96)
_CAMERA_DPI = (180, 240, 300, 314, 350)  # nominal values, as a camera does not know the subject's distance
_DPI_TOLERANCE = 1e-3
_INTEGER_DPCM_TOLERANCE = 0.015  # JPEG can store integer dots per centimetre, so 72 dpi becomes 71.12


class Georeference(NamedTuple):
    """The mapping from an image's pixel coordinates (x, y) to map coordinates (X, Y)."""

    affine: tuple[float, ...]
    """(a, b, c, d, e, f), as in rasterio: X = a x + b y + c and Y = d x + e y + f, with (x, y) measured
    from the image's top left corner. With control points, it is their least-squares fit."""
    epsg: int | None = None
    unit: str = "map_units"
    """The unit of the coordinate reference system, if it is known."""
    wkt: str | None = None
    """The coordinate reference system as well-known text, if it is known."""
    unit_scale: float = 1.0
    """The size of the unit of X and Y, in `unit`. A GeoTIFF can override the unit of its EPSG code."""
    crs_tags: tuple[tuple[int, str, Any], ...] = ()
    """The code, type and value of each TIFF tag that describes the coordinate reference system."""
    control_points: tuple[tuple[float, ...], ...] = ()
    """Ground control points, each as (x, y, z, X, Y, Z)."""

    def crop_at(self, left: int, top: int) -> "Georeference":
        """Return the georeferencing of a crop whose top left pixel is (`left`, `top`)."""
        a, b, c, d, e, f = self.affine
        points = tuple((column - left, row - top, *rest) for column, row, *rest in self.control_points)
        affine = a, b, c + a * left + b * top, d, e, f + d * left + e * top
        return self._replace(affine=affine, control_points=points)

    def scale_pixels(self, x: float, y: float) -> "Georeference":
        """Return the georeferencing for pixels that are `x` times as wide and `y` times as high."""
        a, b, c, d, e, f = self.affine
        points = tuple((column / x, row / y, *rest) for column, row, *rest in self.control_points)
        return self._replace(affine=(a * x, b * y, c, d * x, e * y, f), control_points=points)


class Calibration(NamedTuple):
    """The physical size of a pixel.

    Attributes:
        x: The width of a pixel, in `unit`.
        y: The height of a pixel, in `unit`.
        unit: A length unit such as "um" or "mm".
        geo: The georeferencing of a GeoTIFF, or None.
    """

    x: float
    y: float
    unit: str
    geo: Georeference | None = None

    @classmethod
    def parse(cls, text: str) -> "Calibration":
        """Parse a pixel size such as "0.65um", "0.1x0.2mm" or "300dpi".

        The units nm, um, mm and m are preserved, and any other is converted to one of them.

        Raises:
            UsageError: `text` is not a positive size with a known unit.
        """
        quantities = parse_quantities("pixel_size", re.sub(r"(?i)\s*(/|per)\s*(px|pixel)\s*$", "", str(text)))
        if len(quantities) in (1, 2):
            (x, x_unit), (y, unit) = quantities[0], quantities[-1]
            x = x if x_unit == unit else convert_length(x, x_unit, unit) or 0
            if x and y:
                if unit in ("dpi", "ppi"):
                    x, y, unit = 1 / x, 1 / y, "inch"
                if unit in _MIN_PIXEL_SIZE_MM_BY_UNIT:
                    return cls(x, y, unit)
                if unit in MM_PER_UNIT:
                    return cls(x, y, unit)._to_preferred_unit()
        raise UsageError(
            f"{format_parameter('pixel_size')} must be written like 0.65um, 0.1x0.2mm or 300dpi, got {text!r}"
        )

    @classmethod
    def from_pixel_size(cls, x: float, y: float, unit: str, y_unit: str = "") -> "Calibration | None":
        """Convert a file's pixel size to the preferred unit. Return None if it is invalid or unitless."""
        unit = normalise_unit(unit)
        if not (0 < x < math.inf and 0 < y < math.inf) or unit in ("", "pixel", "pixels"):
            return None
        if y_unit:
            y = convert_length(y, y_unit, unit) or y
        return cls(x, y, unit)._to_preferred_unit()

    @classmethod
    def from_resolution(
        cls, x: float, y: float, unit: str, has_exposure_time: bool = False
    ) -> "Calibration | None":
        """Convert a file's resolution, in pixels per `unit`. Return None for a placeholder such as 72 dpi.

        `has_exposure_time` distinguishes a camera, whose resolution is nominal, from a scanner.
        """
        calibration = cls.from_pixel_size(1 / x, 1 / y, unit) if x > 0 and y > 0 else None
        size_mm = calibration and calibration.to_millimetres()
        if not (size_mm and math.isclose(x, y, rel_tol=_DPI_TOLERANCE)):
            return calibration
        dpi = MM_PER_INCH / size_mm[0]
        tolerance = _INTEGER_DPCM_TOLERANCE if unit == "cm" and x == round(x) else _DPI_TOLERANCE
        placeholders = _PLACEHOLDER_DPI + (_CAMERA_DPI if has_exposure_time else ())
        is_placeholder = any(math.isclose(dpi, value, rel_tol=tolerance) for value in placeholders)
        return None if is_placeholder else calibration

    @classmethod
    def from_georeference(cls, geo: Georeference) -> "Calibration":
        """Derive the pixel size, in map units, from an affine transform."""
        a, b, _, d, e, _ = geo.affine
        return cls(math.hypot(a, d) * geo.unit_scale, math.hypot(b, e) * geo.unit_scale, geo.unit, geo)

    def to_millimetres(self) -> tuple[float, float] | None:
        """Return the pixel's (width, height) in millimetres, or None if `unit` is not a known length."""
        factor = MM_PER_UNIT.get(self.unit)
        return (self.x * factor, self.y * factor) if factor else None

    def scale_pixels(self, x: float, y: float) -> "Calibration":
        """Return the calibration for pixels that are `x` times as wide and `y` times as high."""
        return Calibration(self.x * x, self.y * y, self.unit, self.geo and self.geo.scale_pixels(x, y))

    def apply_orientation(self, orientation: int) -> "Calibration":
        """Return the calibration after an EXIF `orientation` is applied. Values 5 to 8 swap the axes."""
        return Calibration(self.y, self.x, self.unit) if orientation > 4 else self

    def _to_preferred_unit(self) -> "Calibration":
        if not (size_mm := self.to_millimetres()):
            return self
        longer_side_mm = _round_length(max(size_mm))
        unit = next(unit for unit, minimum in _MIN_PIXEL_SIZE_MM_BY_UNIT.items() if longer_side_mm >= minimum)
        x, y = (_round_length(side / MM_PER_UNIT[unit]) for side in size_mm)
        return Calibration(x, y, unit)


def convert_length(length: float, from_unit: str, to_unit: str) -> float | None:
    """Convert `length` between units. Return None if they differ and either is not a known length."""
    from_unit, to_unit = normalise_unit(from_unit), normalise_unit(to_unit)
    if from_unit in MM_PER_UNIT and to_unit in MM_PER_UNIT:
        return _round_length(length * MM_PER_UNIT[from_unit] / MM_PER_UNIT[to_unit])
    return length if from_unit == to_unit else None


def _round_length(length: float) -> float:
    """Round to 8 significant digits, so that one length compares equal after different conversions."""
    return float(f"{length:.8g}")
