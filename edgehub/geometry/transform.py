"""`edgehub.Transform`: an affine transform with a unit."""

from dataclasses import dataclass

import numpy as np

from edgehub.imaging.calibration import Calibration


@dataclass(frozen=True)
class Transform:
    """An affine transform from image pixels to world or page coordinates. Call it with points.

    Attributes:
        affine: Six coefficients a to f, which map (x, y) to (a x + b y + c, d x + e y + f).
        unit: The unit of the result, such as "mm"; "px" if the image is not calibrated.
        epsg: The EPSG code of the coordinate reference system, if the image is georeferenced.
    """

    affine: tuple[float, ...] = (1, 0, 0, 0, 1, 0)
    unit: str = "px"
    epsg: int | None = None

    @classmethod
    def from_calibration(cls, calibration: Calibration | None) -> "Transform":
        """Return the transform to map coordinates, or else a scaling about the first pixel's centre."""
        if calibration is None:
            return cls()
        if geo := calibration.geo:
            affine = tuple(coefficient * geo.unit_scale for coefficient in geo.affine)
            return TO_CORNER_ORIGIN.chain_transform(cls(affine, calibration.unit, geo.epsg))
        return cls.from_scale(calibration.x, calibration.y, unit=calibration.unit)

    @classmethod
    def from_scale(
        cls, x: float, y: float, shift: tuple[float, float] = (0, 0), unit: str = "px"
    ) -> "Transform":
        """Return a scaling by `x` and `y`, followed by a translation by `shift`."""
        return cls((x, 0, shift[0], 0, y, shift[1]), unit)

    @classmethod
    def from_resize(cls, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> "Transform":
        """Return the transform from an image of `shape` to the same image resized to `new_shape`."""
        scaling = cls.from_scale(new_shape[1] / shape[1], new_shape[0] / shape[0], (-0.5, -0.5))
        return TO_CORNER_ORIGIN.chain_transform(scaling)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Transform points.

        Args:
            points: (..., 2), as x and y. Further columns are ignored.

        Returns:
            Float64, (..., 2), in `unit`.
        """
        a, b, c, d, e, f = self.affine
        x, y = np.moveaxis(np.asarray(points, float)[..., :2], -1, 0)
        return np.stack([a * x + b * y + c, d * x + e * y + f], -1)

    def chain_transform(self, other: "Transform") -> "Transform":
        """Return the composition that applies this transform first, and then `other`."""
        product = np.reshape(other.affine, (2, 3)) @ np.reshape((*self.affine, 0, 0, 1), (3, 3))
        return Transform(tuple(product.ravel().tolist()), other.unit, other.epsg)

    @property
    def scale(self) -> float:
        """The side of a square that has the area of one pixel, in `unit`."""
        a, b, _, d, e, _ = self.affine
        return abs(a * e - b * d) ** 0.5


TO_CORNER_ORIGIN = Transform.from_scale(1, 1, (0.5, 0.5))
"""Moves the origin from the first pixel's centre to the image's top left corner."""
