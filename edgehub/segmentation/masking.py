"""Application of a mask to finished polygons, so that those it does not cover are unchanged."""

import numpy as np
import shapely

from edgehub.geometry.contours import build_polygons, rasterise_polygons, trace_boundaries
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.shapely_conversion import (
    copy_point_attributes,
    from_shapely_geometries,
    to_shapely_polygons,
)
from edgehub.geometry.smoothing import smooth_polylines
from edgehub.imaging.filters import compute_local_range

_NEGLIGIBLE_FRACTION = 0.05  # of a polygon's area
_MIN_FRAGMENT_AREA = 2  # square pixels
# A mask that was painted from a label image can be a pixel off. So boundary pixels have almost no weight,
# and a negligible strip of up to this width is removed.
_BOUNDARY_PIXEL_WEIGHT = 1e-3
_MAX_STRIP_WIDTH = 1.5  # pixels


def apply_mask(polygons: PolygonArray, mask: np.ndarray) -> PolygonArray:
    """Remove the polygons that are almost entirely masked, and clip those that are partly masked.

    Args:
        polygons: In image pixels. One that is at most 5% masked is returned unchanged.
        mask: Boolean (H, W), true where polygons are retained.
    """
    fractions = _compute_retained_fractions(polygons, mask)
    intact_indices = np.flatnonzero(fractions >= 1 - _NEGLIGIBLE_FRACTION)
    clipped_indices = np.flatnonzero(
        (fractions > _NEGLIGIBLE_FRACTION) & (fractions < 1 - _NEGLIGIBLE_FRACTION)
    )
    if not len(clipped_indices):
        return polygons.select(intact_indices)
    fragments, parent_indices = _clip_polygons(polygons.select(clipped_indices), mask)
    order = np.argsort(np.append(intact_indices, clipped_indices[parent_indices]), kind="stable")
    return PolygonArray.concatenate([polygons.select(intact_indices), fragments]).select(order)


def _compute_retained_fractions(polygons: PolygonArray, mask: np.ndarray) -> np.ndarray:
    labels = rasterise_polygons(polygons, mask.shape)
    is_boundary = compute_local_range(labels.astype(np.float32)) > 0
    # A histogram over (label, is on a boundary, is retained), without the background's label.
    keys = 4 * labels + (2 * is_boundary.view(np.uint8) + mask)
    counts = np.bincount(keys.ravel(), minlength=4 * len(polygons.colours) + 4).reshape(-1, 2, 2)[1:]
    weighted_counts = np.array([1, _BOUNDARY_PIXEL_WEIGHT]) @ counts
    retained, total = weighted_counts[:, 1], weighted_counts.sum(1)
    # A polygon that contains no pixel centre takes the mask's value at its first vertex.
    first_vertices = polygons.rings.points[polygons.rings.offsets[polygons.offsets[:-1]], 1::-1]
    rows, columns = np.rint(first_vertices).astype(int).clip(0, np.subtract(mask.shape, 1)).T
    return np.divide(retained, total, out=mask[rows, columns].astype(float), where=total > 0)


def _clip_polygons(polygons: PolygonArray, mask: np.ndarray) -> tuple[PolygonArray, np.ndarray]:
    """Return the fragments inside the mask, and the index of each fragment's polygon."""
    geometries = to_shapely_polygons(polygons)
    intersections = shapely.intersection(geometries, _vectorise_mask(mask))
    fragments, parent_indices = from_shapely_geometries(intersections, polygons.colours)
    fragment_geometries = to_shapely_polygons(fragments)
    areas, perimeters = shapely.area(fragment_geometries), shapely.length(fragment_geometries)
    is_negligible = areas < _NEGLIGIBLE_FRACTION * shapely.area(geometries)[parent_indices]
    is_strip = (2 * areas < _MAX_STRIP_WIDTH * perimeters) & is_negligible
    indices = np.flatnonzero((areas >= _MIN_FRAGMENT_AREA) & ~is_strip)
    fragments = fragments.select(indices)
    copy_point_attributes(polygons.rings, fragments.rings)
    return fragments, parent_indices[indices]


def _vectorise_mask(mask: np.ndarray) -> shapely.Geometry:
    boundaries = trace_boundaries(mask.view(np.uint8))
    paths = boundaries.paths.with_columns()
    paths.points[:, :2] = smooth_polylines(paths, 1.0, paths.get_column("corner") > 0).points[:, :2]
    polygons = build_polygons(boundaries, paths, np.zeros((2, 4)), np.array([False, True]))
    return shapely.union_all(to_shapely_polygons(polygons))
