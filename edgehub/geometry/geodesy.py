"""Lengths, areas and local coordinates on the ellipsoid of a georeferenced image."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgehub._utils.console import log_warning
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.options.lengths import MM_PER_UNIT

if TYPE_CHECKING:
    from pyproj import Geod, Transformer

_POLE_TOLERANCE = 1.0  # degrees; a global grid with pixel centres on the poles extends beyond them


class GeodeticPaths(NamedTuple):
    """Polylines on an ellipsoid, whose measurements are free of the map projection's distortion.

    Attributes:
        paths: The lines, with longitude and latitude in degrees as x and y.
        ellipsoid: The ellipsoid, with its axes in `unit`.
        unit: The map's length unit, or "m" if it has none.
    """

    paths: PolylineArray
    ellipsoid: "Geod"
    unit: str

    @classmethod
    def from_pixels(cls, paths: PolylineArray, calibration: Calibration | None) -> "GeodeticPaths | None":
        """Convert `paths` from image pixels. Return None without a known coordinate reference system."""
        if not (calibration and calibration.geo and calibration.geo.wkt):
            return None
        unit = calibration.unit if calibration.unit in MM_PER_UNIT else "m"
        transformer, degrees_per_unit, ellipsoid = _load_crs(calibration.geo.wkt, unit)
        map_points = Transform.from_calibration(calibration)(paths.points)
        points = np.column_stack(transformer.transform(*map_points.T.tolist())) * degrees_per_unit
        if not (abs(points[:, 1]) <= 90 + _POLE_TOLERANCE).all():
            log_warning("coordinates lie outside the map projection's domain; measurements are in map units")
            return None
        points[:, 1] = points[:, 1].clip(-90, 90)
        return cls(paths._replace(points=points), ellipsoid, unit)

    def compute_lengths(self) -> np.ndarray:
        """Return each line's geodesic length."""
        starts, ends = self.paths.get_edges()
        distances = self.ellipsoid.inv(*starts.T, *ends.T)[2]
        return np.bincount(self.paths.get_line_indices(), distances, len(self.paths.closed))

    def compute_areas(self) -> np.ndarray:
        """Return the area that each closed line encloses, which must be less than a hemisphere."""
        rings = (self.paths.points[start:stop] for start, stop in pairwise(self.paths.offsets))
        return np.array([abs(self.ellipsoid.polygon_area_perimeter(*ring.T)[0]) for ring in rings])

    def project_locally(self) -> PolylineArray:
        """Return each line as (east, north), in the azimuthal equidistant projection at its first point."""
        origins = self.paths.points[self.paths.offsets[self.paths.get_line_indices()]]
        azimuths, _, distances = self.ellipsoid.inv(*origins.T, *self.paths.points.T)
        angles = np.radians(azimuths)
        points = np.column_stack([distances * np.sin(angles), distances * np.cos(angles)])
        return self.paths._replace(points=points)


@lru_cache(8)
def _load_crs(wkt: str, unit: str) -> "tuple[Transformer, float, Geod]":
    """Return the inverse projection, the size in degrees of its angular unit, and the ellipsoid in `unit`."""
    from pyproj import CRS, Geod, Transformer

    crs = CRS.from_wkt(wkt)
    geodetic_crs, ellipsoid = crs.geodetic_crs, crs.get_geod()
    assert geodetic_crs and ellipsoid
    return (
        Transformer.from_crs(crs, geodetic_crs, always_xy=True),
        math.degrees(geodetic_crs.axis_info[0].unit_conversion_factor),
        Geod(a=ellipsoid.a * MM_PER_UNIT["m"] / MM_PER_UNIT[unit], f=ellipsoid.f),
    )
