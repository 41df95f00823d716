"""The closed outline of a subject, and the clipping of strokes to its interior."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
import shapely

from edgehub.geometry.contours import build_polygons, trace_boundaries
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.shapely_conversion import to_shapely_rings
from edgehub.geometry.smoothing import (
    compute_distance_transform,
    compute_normals,
    resample_polylines,
    smooth_point_values,
    smooth_polylines,
)
from edgehub.imaging.sampling import sample_profiles
from edgehub.sketching.flow_field import get_pixel_indices, split_into_pixel_lines


@dataclass(frozen=True)
class SilhouetteParameters:
    """Parameters of the outline, and of the band inside it in which no stroke may duplicate it."""

    width: float = 3.8  # pixels; 1.4 times the widest stroke
    sigma: float = 2.0  # pixels
    min_ring_length: float = 8  # outline widths; a shorter ring would be drawn as a dot
    band_width: float = 7  # pixels
    min_crossing_slope: float = 0.45  # sine of the angle to the outline, for a stroke in the band
    slope_sigma: float = 2.0  # pixels along the stroke
    min_points: int = 8  # of a clipped stroke


SILHOUETTE = SilhouetteParameters()


class Silhouette(NamedTuple):
    """The selected objects, at the working size.

    Attributes:
        outline: A closed line around each object and each of its holes.
        depths: Float32, (H, W): the distance to the outline inside the objects, and 0 outside them.
    """

    outline: PolylineArray
    depths: np.ndarray

    @classmethod
    def from_rings(cls, rings: PolylineArray, shape: tuple[int, ...], width: float, sigma: float) -> Self:
        """Smooth the `rings` of polygons by `sigma` pixels, and give them `width`, in an image of `shape`."""
        rings = rings.select(rings.compute_lengths() >= SILHOUETTE.min_ring_length * width)
        if not len(rings.closed):
            return cls(rings, np.zeros(shape, np.float32))
        rings = rings.select(~_is_narrow_hole(rings, width))
        outline = smooth_polylines(resample_polylines(rings), sigma).with_columns(width=width)
        # Where the image border cuts an object, the outline moves inward so that its full width is visible.
        inset = min(width, *shape) / 2
        bounds = inset - 0.5, np.subtract(shape[::-1], inset + 0.5)
        outline.points[:, :2] = outline.points[:, :2].clip(*bounds)

        pixel_lines = split_into_pixel_lines(outline)
        is_inside = cv2.fillPoly(np.zeros(shape, np.uint8), pixel_lines, 1)
        cv2.polylines(is_inside, pixel_lines, True, 0)
        return cls(outline, compute_distance_transform(is_inside.view(bool)))

    def clip_strokes(self, strokes: PolylineArray) -> PolylineArray:
        """Remove the parts of `strokes` that lie outside the objects, or that run along their outline."""
        if not len(strokes.closed):
            return strokes
        depths = self.sample_depths(strokes)
        tangents = compute_normals(strokes)[:, ::-1] * (1, -1)
        profiles = sample_profiles(self.depths, strokes.points, tangents, 1)
        slopes = abs(profiles[:, 2] - profiles[:, 0]) / 2
        slopes = smooth_point_values(slopes, strokes, SILHOUETTE.slope_sigma)[:, 0]
        is_crossing = (depths > 0) & (slopes > SILHOUETTE.min_crossing_slope)
        strokes = strokes.select_points(is_crossing | (depths > SILHOUETTE.band_width), SILHOUETTE.min_points)
        return strokes.select(strokes.compute_means(self.sample_depths(strokes) > SILHOUETTE.band_width) > 0)

    def sample_depths(self, paths: PolylineArray) -> np.ndarray:
        """Return the depth at each point of `paths`."""
        return self.depths[get_pixel_indices(paths, self.depths.shape)]


def _is_narrow_hole(rings: PolylineArray, width: float) -> np.ndarray:
    """Return whether each ring is a hole whose mean width is below `width`, which its outline would fill."""
    geometries = to_shapely_rings(rings)
    areas = shapely.area(shapely.polygons(geometries))
    return shapely.is_ccw(geometries) & (2 * areas < width * shapely.length(geometries))


def convert_mask_to_polygons(mask: np.ndarray) -> PolygonArray:
    """Return the connected components of a boolean `mask`."""
    boundaries = trace_boundaries(mask.view(np.uint8))
    return build_polygons(boundaries, boundaries.paths, np.zeros((2, 4)), np.array([False, True]))
