"""Detection of a sheet of paper in a photo, among other quadrilaterals such as a mat or a light box."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from edgehub.errors import InputError, format_parameter
from edgehub.geometry.transform import Transform
from edgehub.imaging.conversion import convert_image, fit_shape, resize
from edgehub.imaging.sampling import sample_profiles
from edgehub.segmentation.sheet.rectification import SheetGeometry, compute_homography, make_rectangle

_SEARCH_SIZE = 640  # pixels on the longer side of the image in which candidates are found
# Each is tried as the limit of the paper's smooth region, in intensity (0 to 1) per pixel.
_GRADIENT_THRESHOLDS = (0.004, 0.007, 0.012, 0.02, 0.035, 0.06)
_SEARCH_RADIUS = 10  # pixels of that image between a smooth region's boundary and the paper's edge
_MIN_AREA_FRACTION = 0.05  # of the image
_MIN_QUADRILATERAL_FILL = 0.95  # fraction of the enclosing quadrilateral that a region's convex hull covers
_MIN_EDGE_CONTRAST = 0.02  # intensity (0 to 1) by which the paper differs from its surroundings
_MAX_EDGE_RESIDUAL = 0.004  # fraction of a side's length, for 70% of its points
_FOCAL_LENGTHS = np.geomspace(0.5, 5, 40)  # in multiples of the image's longer side
_MAX_ANISOTROPY = 0.15  # see `_measure_anisotropy`
_ANISOTROPY_MARGIN = 0.03  # by which a quadrilateral must fit better than another to be preferred
_MIN_DUPLICATE_IOU = 0.93
_MAX_SPLIT_CONTRAST = 0.15  # relative, between two regions of a sheet that an object divides
_MIN_SUPPORT_CONTRAST = 1.05  # intensity ratio of a sheet to the mat under it
# Relative intensities of backlit paper to the light box, and of an opaque object to that paper.
_MIN_PAPER_TRANSMITTANCE, _MAX_OBJECT_TRANSMITTANCE = 0.25, 0.6
_MIN_OBJECT_FRACTION = 0.001  # of a backlit sheet
_MAX_BACKLIT_VARIATION = 0.2  # relative deviation from the median colour, for half of a backlit sheet
# An exposure for a light box nearly saturates it, and leaves its surroundings black.
_MIN_LIGHT_BOX_INTENSITY, _MAX_UNLIT_INTENSITY = 0.9, 0.15
_CROP_PADDING = 0.03  # fraction of a sheet's extent that a suggested crop adds on each side
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class _Candidate(NamedTuple):
    """A quadrilateral that can be a view of the page, with the median intensity along its inner side."""

    geometry: SheetGeometry
    anisotropy: float
    intensity: float
    is_lighter_inside: bool
    is_backlit: bool
    is_light_box: bool

    def supports(self, other: "_Candidate") -> bool:
        """Whether `other` lies within this quadrilateral."""
        outer, inner = (shapely.Polygon(candidate.geometry.corners) for candidate in (self, other))
        return inner.area < outer.area and inner.intersection(outer).area > _MIN_DUPLICATE_IOU * inner.area


def detect_sheet(image: np.ndarray, page_size: tuple[float, float]) -> SheetGeometry:
    """Find the quadrilateral with straight sides that is a perspective view of the page.

    Paper is lighter than what it lies on, unless it is backlit. Of several such quadrilaterals, one that
    fills the image is selected, and otherwise one whose proportions fit distinctly best.

    Args:
        image: Grey (H, W) or RGB (H, W, 3), as uint8 or as float32 in [0, 1].
        page_size: The page's two sides in millimetres, in either order.

    Raises:
        InputError: The image shows no such sheet, or more than one.
    """
    candidates = _select_paper(list(_find_candidates(image, page_size)))
    page = f"{page_size[0]:g} x {page_size[1]:g} mm"
    if not candidates:
        raise InputError(
            f"shows no sheet of {page}; {format_parameter('sheet')} needs all four corners of the paper in "
            "the image, on a darker background or a light box"
        )
    min_anisotropy = min(candidate.anisotropy for candidate in candidates)
    sheets = [c.geometry for c in candidates if c.anisotropy < min_anisotropy + _ANISOTROPY_MARGIN]
    for candidate in candidates:
        extent = np.ptp(candidate.geometry.corners, axis=0)
        if (extent * (1 + 3 * _CROP_PADDING) > image.shape[1::-1]).all():
            return candidate.geometry
    if len(sheets) > 1:
        crops = " or ".join(format_parameter("crop", _suggest_crop(sheet, image.shape)) for sheet in sheets)
        raise InputError(f"shows {len(sheets)} quadrilaterals that fit a sheet of {page}; select {crops}")
    return sheets[0]


def _select_paper(candidates: list[_Candidate]) -> list[_Candidate]:
    """Remove the mats and light boxes under a sheet, and the objects on a sheet."""
    papers = [candidate for candidate in candidates if candidate.is_lighter_inside or candidate.is_backlit]
    rejected = set()
    for (outer_index, outer), (inner_index, inner) in combinations(enumerate(papers), 2):
        if not outer.supports(inner):
            continue
        if inner.is_backlit and outer.is_light_box:
            rejected.add(outer_index)
        elif not inner.is_backlit:
            is_mat = inner.intensity > _MIN_SUPPORT_CONTRAST * outer.intensity
            rejected.add(outer_index if is_mat else inner_index)
    return [paper for index, paper in enumerate(papers) if index not in rejected]


def _suggest_crop(sheet: SheetGeometry, image_shape: tuple[int, ...]) -> str:
    padding = _CROP_PADDING * np.ptp(sheet.corners, axis=0)
    low = (sheet.corners.min(0) - padding).clip(0).astype(int)
    high = np.minimum(sheet.corners.max(0) + padding, image_shape[1::-1]).astype(int)
    return ",".join(map(str, [*low, *(high - low)]))


def _find_candidates(image: np.ndarray, page_size: tuple[float, float]) -> Iterator[_Candidate]:
    """Yield the distinct quadrilaterals with the page's proportions, from the largest to the smallest."""
    downscaled = convert_image(resize(image, fit_shape(image.shape, _SEARCH_SIZE)), "rgb")
    to_image = Transform.from_resize(downscaled.shape, image.shape)
    fitted: list[shapely.Polygon] = []

    def is_duplicate(corners: np.ndarray) -> bool:
        polygon = shapely.MultiPoint(corners).convex_hull
        return any((polygon & other).area > _MIN_DUPLICATE_IOU * (polygon | other).area for other in fitted)

    for coarse_corners in sorted(_find_quadrilaterals(downscaled), key=cv2.contourArea, reverse=True):
        if is_duplicate(to_image(coarse_corners)):
            continue
        corners = _refine_corners(image, to_image(coarse_corners), round(_SEARCH_RADIUS * to_image.scale))
        if corners is not None:  # a second pass, with the profiles centred on the edges
            corners = _refine_corners(image, corners, round(to_image.scale))
        if corners is None or is_duplicate(corners):
            continue
        fitted.append(shapely.MultiPoint(corners).convex_hull)
        anisotropy, size_mm = min(
            (_measure_anisotropy(corners, size, image.shape), size) for size in (page_size, page_size[::-1])
        )
        if anisotropy < _MAX_ANISOTROPY:
            downscaled_corners = Transform.from_resize(image.shape, downscaled.shape)(corners)
            appearance = _measure_appearance(downscaled, downscaled_corners)
            yield _Candidate(SheetGeometry(corners, size_mm), anisotropy, *appearance)


def _measure_appearance(image: np.ndarray, corners: np.ndarray) -> tuple[float, bool, bool, bool]:
    """Return the last four fields of `_Candidate`. A backlit sheet is uniform, with a silhouette on it."""
    side, band = 200, 3  # pixels of a square top view, and of the bands along its boundary
    matrix = compute_homography(corners, make_rectangle((side, side)) + band - 0.5)
    view = cv2.warpPerspective(image, matrix, (side + 2 * band,) * 2, borderMode=cv2.BORDER_REPLICATE)
    interior = view[2 * band : -2 * band, 2 * band : -2 * band]
    outside, inside = (
        np.median([luma[0], luma[-1], luma[:, 0], luma[:, -1]], axis=1)
        for luma in (view @ LUMA_WEIGHTS, interior @ LUMA_WEIGHTS)
    )
    intensity = float(np.median(inside))
    is_backlit = (
        ((inside < outside) & (inside > _MIN_PAPER_TRANSMITTANCE * outside)).all()
        and np.median(abs(interior - intensity).max(2)) < _MAX_BACKLIT_VARIATION * intensity
        and np.mean(interior.max(2) < _MAX_OBJECT_TRANSMITTANCE * intensity) > _MIN_OBJECT_FRACTION
    )
    is_light_box = intensity > _MIN_LIGHT_BOX_INTENSITY and np.median(outside) < _MAX_UNLIT_INTENSITY
    return intensity, bool(np.median(inside - outside) > 0), bool(is_backlit), bool(is_light_box)


def _find_quadrilaterals(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the corners, clockwise from the top left, of large smooth regions and of similar pairs."""
    smoothed = cv2.GaussianBlur(image, (0, 0), 1.2)
    dx, dy = cv2.Sobel(smoothed, -1, 1, 0, scale=1 / 8), cv2.Sobel(smoothed, -1, 0, 1, scale=1 / 8)
    gradient, luma = np.hypot(dx, dy).max(2), smoothed @ LUMA_WEIGHTS
    last_pixel, min_area = np.subtract(gradient.shape[::-1], 1), _MIN_AREA_FRACTION * gradient.size
    for threshold in _GRADIENT_THRESHOLDS:
        is_smooth = cv2.erode((gradient < threshold).view(np.uint8), None)
        regions = [
            (contour, np.median(luma[contour[:, 0, 1], contour[:, 0, 0]]))
            for contour in cv2.findContours(is_smooth, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
            if cv2.contourArea(contour) > min_area / 5
            and contour.min() > 0
            and (contour.max((0, 1)) < last_pixel).all()
        ]
        contours = [contour for contour, _ in regions] + [
            np.vstack([first, second])
            for (first, first_luma), (second, second_luma) in combinations(regions, 2)
            if abs(first_luma - second_luma) < _MAX_SPLIT_CONTRAST * first_luma
        ]
        for hull in map(cv2.convexHull, contours):
            if len(hull) >= 4 and cv2.contourArea(hull) > min_area:
                corners = cv2.approxPolyN(hull.astype(np.float32), 4).reshape(4, 2)
                if cv2.contourArea(hull) > _MIN_QUADRILATERAL_FILL * cv2.contourArea(corners):
                    yield _order_corners(corners)


def _order_corners(corners: np.ndarray) -> np.ndarray:
    """Order corners clockwise, starting with the side that points most nearly to the right."""
    corners = corners if cv2.contourArea(corners, oriented=True) > 0 else corners[::-1]
    directions = np.sign((np.roll(corners, -1, 0) - corners) @ (1, 1j))
    return np.roll(corners, -directions.real.argmax(), 0)


def _refine_corners(image: np.ndarray, corners: np.ndarray, search_radius: int) -> np.ndarray | None:
    """Intersect the lines that are fitted to the four sides. Return None if a side cannot be fitted."""
    lines = []
    for start, end in zip(corners, np.roll(corners, -1, 0), strict=True):
        if (line := _fit_side(image, start, end, search_radius)) is None:
            return None
        lines.append(line)
    intersections = np.cross(np.roll(lines, 1, 0), lines)
    return intersections[:, :2] / intersections[:, 2:]


def _fit_side(image: np.ndarray, start: np.ndarray, end: np.ndarray, search_radius: int) -> np.ndarray | None:
    """Return the edge near a side as a homogeneous line, or None unless it is straight and distinct."""
    length = np.hypot(*(end - start))
    normal = np.array([end[1] - start[1], start[0] - end[0]]) / length  # outward
    points = start + np.linspace(0.04, 0.96, 300)[:, None] * (end - start)
    profile_radius = search_radius + 3
    profiles = sample_profiles(image, points, np.tile(normal, (len(points), 1)), profile_radius)
    luma = profiles @ LUMA_WEIGHTS if profiles.shape[2] == 3 else profiles[..., 0]  # JPEG blurs the chroma
    decreases = -np.diff(cv2.GaussianBlur(luma, (5, 9), 0), axis=1)
    contrast = np.median(decreases.sum(1))
    decreases *= np.sign(contrast)  # on a light box, the paper is the darker side

    # The subpixel offset is the centroid of the 7 samples around the steepest decrease.
    window = cv2.blur(decreases, (1, 41))[:, 3:-3].argmax(1)[:, None] + np.arange(7)
    peak = np.take_along_axis(decreases, window, 1)
    peak = (peak - peak[:, 3:4] / 3).clip(1e-9)
    offsets = (peak * window).sum(1) / peak.sum(1) + 0.5 - profile_radius

    # Iteratively reweighted least squares ignores an object that lies across the edge.
    positions, weights = np.linspace(0, 1, len(offsets)), np.ones(len(offsets))
    for _ in range(10):
        fitted_offsets = np.polyval(np.polyfit(positions, offsets, 1, w=weights), positions)
        residuals = abs(offsets - fitted_offsets)
        weights = 1 / (1 + (residuals / (3 * np.median(residuals) + 0.01)) ** 2)

    is_straight = np.quantile(residuals, 0.7) <= max(_MAX_EDGE_RESIDUAL * length, 1)
    if abs(contrast) < _MIN_EDGE_CONTRAST or not is_straight:
        return None
    endpoints = (points + fitted_offsets[:, None] * normal)[[0, -1]]
    return np.cross(*np.column_stack([endpoints, (1, 1)]))


def _measure_anisotropy(
    corners: np.ndarray, size_mm: tuple[float, float], image_shape: tuple[int, ...]
) -> float:
    """Measure how far a quadrilateral is from every perspective view of a rectangle of this size.

    At the true focal length, the homography's first two columns are orthogonal and equally long. The result
    is the logarithm of the ratio of their singular values, minimised over `_FOCAL_LENGTHS`.
    """
    normalised = (corners - np.array(image_shape[1::-1]) / 2) / max(image_shape[:2])
    homography = compute_homography(make_rectangle(size_mm), normalised)
    axes = np.repeat(homography[None, :, :2], len(_FOCAL_LENGTHS), 0)
    axes[:, 2] *= _FOCAL_LENGTHS[:, None]
    larger, smaller = np.linalg.svd(axes, compute_uv=False).T
    # The penalty decides between portrait and landscape in favour of the more common focal length.
    return float((np.log(larger / smaller) + 0.02 * abs(np.log(_FOCAL_LENGTHS))).min())
