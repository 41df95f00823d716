"""Conversion of the coarse mask of the objects on a sheet to polygons on their sharp edges.

Lengths are in pixels of the top view.
"""

import cv2
import numpy as np
import shapely
from scipy import ndimage
from skimage.measure import find_contours

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.corners import compute_turning_angles, to_complex, to_xy
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.shapely_conversion import from_shapely_geometries
from edgehub.geometry.smoothing import compute_normals, resample_polylines, smooth_polylines
from edgehub.geometry.transform import Transform
from edgehub.imaging.conversion import convert_image
from edgehub.imaging.masks import compute_interior_distances
from edgehub.segmentation.sheet.completion import complete_ring
from edgehub.segmentation.sheet.edge_search import EdgeImage
from edgehub.segmentation.sheet.masks import compute_bounds
from edgehub.segmentation.sheet.rectification import SheetGeometry

_WINDOW_MARGIN = 45
_MIN_PAPER_DISTANCE = 10  # from an object, where the noise is measured
_SHEET_EDGE_RADIUS = 3  # in which the sheet's own edge is ignored
# The smoothing sigma and the inward and outward search radii. A coarse mask may include a shadow.
_COARSE_SEARCH, _FINE_SEARCH = (4.0, 22, 8), (1.5, 3, 3)
_MIN_VISIBLE_SNR = 3.5
_MIN_POINT_STD, _POINT_STD_AT_UNIT_SNR = 0.15, 2.0
_CHORD_LENGTH, _MIN_CORNER_ANGLE = 4, 0.5  # radians between two chords; blur displaces such points
_MIN_CORNERED_LENGTH = 60  # A shorter ring turns by that angle everywhere.
_MAX_SMALL_HOLE_LENGTH = 40
_TURNING_COST = 4.0  # per radian, in units of the edge's score
_FINAL_SIGMA, _TOLERANCE = 3.0, 0.5
_MIN_AREA, _MIN_HOLE_AREA = 100, 8  # square pixels; smaller loops form where a ring crosses itself
_MIN_UNCERTAIN_LENGTH = 25  # A shorter gap is interpolated accurately.


def trace_outlines(
    mask: np.ndarray, top_view: np.ndarray, normalised: np.ndarray, sheet: SheetGeometry
) -> tuple[PolygonArray, float]:
    """Return a polygon for each component of `mask`, and the length of outline that shows no edge.

    Args:
        mask: Boolean (H, W), from `segment_objects`.
        top_view: The image, for the polygons' colours.
        normalised: Its flat-field corrected copy.
        sheet: Its geometry.
    """
    if not mask.any():
        return EMPTY_POLYGONS, 0.0
    left, top, right, bottom = (compute_bounds(mask) + _WINDOW_MARGIN * np.array([-1, -1, 1, 1])).clip(0)
    window, is_sheet = np.s_[top:bottom, left:right], np.zeros(mask.shape, np.uint8)
    is_sheet[sheet.sheet_slices] = 1
    mask, is_sheet = np.ascontiguousarray(mask[window]), is_sheet[window]
    distances = compute_interior_distances(~mask) - compute_interior_distances(mask)
    is_valid = cv2.morphologyEx(is_sheet, cv2.MORPH_GRADIENT, None, iterations=_SHEET_EDGE_RADIUS) == 0
    image = EdgeImage.from_rgb(
        normalised[window], (distances > _MIN_PAPER_DISTANCE) & (is_sheet > 0), is_valid
    )

    regions: dict[int, shapely.Geometry] = {}
    contours, (hierarchy,) = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    uncertain_length = 0
    for index, (contour, parent) in enumerate(zip(contours, hierarchy[:, 3], strict=True)):
        if len(contour) < 2 * _CHORD_LENGTH or (parent >= 0 and parent not in regions):
            continue
        if parent >= 0 and len(contour) < _MAX_SMALL_HOLE_LENGTH:
            regions[parent] -= _trace_small_hole(contour, image.channels[..., 0])
            continue
        points, snr = _refine_ring(contour[:, 0] @ (1, 1j), image, distances)
        uncertain_length += ndimage.grey_opening(
            snr < _MIN_VISIBLE_SNR, _MIN_UNCERTAIN_LENGTH, mode="wrap"
        ).sum()
        region = shapely.make_valid(shapely.Polygon(to_xy(points)), method="structure", keep_collapsed=False)
        if parent < 0:
            regions[index] = region
        else:
            regions[parent] -= region

    parts = [
        shapely.Polygon(
            part.exterior, [hole for hole in part.interiors if shapely.Polygon(hole).area > _MIN_HOLE_AREA]
        )
        for part in shapely.get_parts(shapely.union_all(list(regions.values())))
        if part.area > _MIN_AREA
    ]
    parts.sort(key=lambda part: part.bounds[1::-1])
    polygons, _ = from_shapely_geometries(np.array(parts, object), np.full((len(parts), 4), 255, np.uint8))
    if parts:
        labels, rgb = rasterise_polygons(polygons, mask.shape), convert_image(top_view[window], "rgb8")
        for channel in range(3):
            polygons.colours[:, channel] = ndimage.mean(
                rgb[..., channel], labels, np.arange(len(parts)) + 1
            ).round()
    polygons = polygons._replace(rings=polygons.rings.with_columns(tolerance=_TOLERANCE))
    return polygons.apply_transform(Transform.from_scale(1, 1, (int(left), int(top)))), float(
        uncertain_length
    )


def _trace_small_hole(contour: np.ndarray, luma: np.ndarray) -> shapely.Geometry:
    """Return the half-maximum region in a hole's coarse contour, whose opposite edges are not resolved."""
    low, high = (contour.min((0, 1)) - _CHORD_LENGTH).clip(0), contour.max((0, 1)) + _CHORD_LENGTH + 1
    values = luma[low[1] : high[1], low[0] : high[0]]
    border_value = np.median(np.r_[values[0], values[-1], values[:, 0], values[:, -1]])
    rings = find_contours(np.pad(values, 1, constant_values=border_value), (border_value + values.max()) / 2)
    regions = [shapely.Polygon(ring[:, ::-1] + low - 1) for ring in rings if len(ring) > 3]
    return shapely.make_valid(max(regions, key=shapely.area, default=shapely.Polygon()))


def _refine_ring(
    points: np.ndarray, image: EdgeImage, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex points of a refined ring, and the SNR of the last edge search."""

    def score_curve(curve: np.ndarray) -> np.ndarray:
        path = _to_path(curve, is_closed=False)
        normals = to_complex(compute_normals(path))
        turns = abs(np.angle(np.r_[1, normals[1:] * normals[:-1].conj()]))
        return image.score_curve(path) * abs(np.gradient(curve)).clip(0, 1.2) - _TURNING_COST * turns

    for (sigma, inward, outward), limits in ((_COARSE_SEARCH, distances), (_FINE_SEARCH, None)):
        ring = resample_polylines(smooth_polylines(resample_polylines(_to_path(points)), sigma))
        ring = resample_polylines(_to_path(*image.search_edge(ring, inward, outward, limits)))
        points, snr = to_complex(ring.points), ring.get_column("strength")
        is_visible = snr > _MIN_VISIBLE_SNR
        if len(points) >= _MIN_CORNERED_LENGTH:
            is_visible &= (
                compute_turning_angles(ring, np.full(len(points), _CHORD_LENGTH)) < _MIN_CORNER_ANGLE
            )
        stds = np.hypot(_MIN_POINT_STD, _POINT_STD_AT_UNIT_SNR / snr.clip(1))
        points = complete_ring(
            points, stds, ndimage.minimum_filter1d(is_visible, 3, mode="wrap"), score_curve
        )
    return _smooth_between_corners(points), snr


def _smooth_between_corners(points: np.ndarray) -> np.ndarray:
    ring = _to_path(points)
    if len(points) < _MIN_CORNERED_LENGTH:
        return to_complex(smooth_polylines(ring, 1.0).points)
    angles = [compute_turning_angles(ring, np.full(len(points), length)) for length in (1, _CHORD_LENGTH)]
    is_corner = np.minimum(*angles) > _MIN_CORNER_ANGLE
    is_corner &= angles[0] > 0.7 * angles[1]  # all of the turn is at this point
    is_corner &= angles[1] == ndimage.maximum_filter1d(angles[1], 2 * _CHORD_LENGTH + 1, mode="wrap")
    return to_complex(smooth_polylines(ring, _FINAL_SIGMA, is_corner).points)


def _to_path(points: np.ndarray, strength: np.ndarray | float = 1.0, is_closed: bool = True) -> PolylineArray:
    columns = np.column_stack([to_xy(points), np.broadcast_to(strength, len(points))])
    return PolylineArray(columns, np.array([0, len(points)]), np.array([is_closed]))
