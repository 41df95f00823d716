"""Polygons for images that are already segmented: label images and binary masks."""

import numpy as np
import shapely

from edgehub.geometry.contours import build_polygons, get_polygon_labels, trace_boundaries
from edgehub.geometry.corners import to_complex, to_xy
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.shapely_conversion import (
    copy_point_attributes,
    from_shapely_geometries,
    to_shapely_polygons,
)
from edgehub.geometry.smoothing import compute_normals, smooth_polylines
from edgehub.imaging.label_images import is_binary, is_label_image
from edgehub.io.images import LoadedImage
from edgehub.segmentation.artwork.boundaries import has_staircase
from edgehub.segmentation.artwork.pipeline import segment_artwork
from edgehub.segmentation.patches import compute_mean_colours

_STAIRCASE_SIGMA = 2.0  # points
_PROJECTION_COUNT = 3  # rounds of smoothing and projection
_MAX_OFFSET = 0.49  # pixels from a crack; at 0.5 a boundary would pass a pixel's centre
_MIN_COSINE = 0.3  # between the normals of a crack and of the smoothed line
_TOLERANCE = 0.42  # pixels, for curve fitting
_BRIDGE_RADIUS = 0.01  # pixels
_MAX_GAP = 4.0  # pixels; rasterisation breaks a thin neck into parts that are about this close
_MAX_PARTS_PER_LABEL = 2  # on average, if each label is one object


def trace_mask(loaded_image: LoadedImage) -> PolygonArray:
    """Return the nonzero regions of a mask or a label image; for any other image, its lighter half."""
    values = loaded_image.image if loaded_image.raw_bands is None else loaded_image.raw_bands[..., 0]
    if values.ndim != 2 or not (is_binary(values) or is_label_image(values)):
        grey = np.atleast_3d(loaded_image.image).max(2)
        values = grey > grey.max() / 2
    mask = LoadedImage(np.uint8(255) * (values > 0), nodata_mask=loaded_image.nodata_mask)
    if mask.image.all():
        return trace_labels(np.ones(values.shape, np.uint8), mask)
    return segment_artwork(mask, background_name="black")[0]


def trace_labels(labels: np.ndarray, loaded_image: LoadedImage) -> PolygonArray:
    """Return smooth polygons that contain the centres of exactly their labels' pixels.

    There is one for each label, in ascending order. If a label has parts that lie far apart, that is
    its largest, and the others follow at the end.

    Args:
        labels: (H, W) non-negative integers, with 0 for the background.
        loaded_image: The image of the same size from which the polygons take their colours.
    """
    if not labels.any():
        return EMPTY_POLYGONS
    distinct = np.union1d(np.zeros(1, labels.dtype), labels[:, :1])
    distinct = np.union1d(distinct, labels[:, 1:][labels[:, 1:] != labels[:, :-1]])
    indices = np.searchsorted(distinct, labels).astype(np.int32)
    boundaries = trace_boundaries(indices)
    paths = _remove_staircases(boundaries.paths, ~boundaries.on_image_border)
    colours = compute_mean_colours(indices, loaded_image.image, len(distinct))
    polygons = build_polygons(boundaries, paths, colours, distinct > 0)
    polygons = _join_fragments(polygons, indices, 0)
    # In a mask or an image of classes, a gap separates two objects.
    if 1 < len(polygons.colours) / (len(distinct) - 1) < _MAX_PARTS_PER_LABEL:
        polygons = _join_fragments(polygons, indices, _MAX_GAP)

    polygon_labels = get_polygon_labels(polygons, indices)
    order = np.lexsort((-shapely.area(to_shapely_polygons(polygons)), polygon_labels))
    is_fragment = np.diff(polygon_labels[order], prepend=0) == 0
    return polygons.select(np.append(order[~is_fragment], np.sort(order[is_fragment])))


def _remove_staircases(paths: PolylineArray, is_interior: np.ndarray) -> PolylineArray:
    """Smooth the lines, while each point stays between the centres of the two pixels that it separates."""
    is_smoothed = is_interior & has_staircase(paths)
    cracks, lines, successors = (
        to_complex(paths.points),
        paths.get_line_indices(),
        paths.get_successor_indices(),
    )
    # The unit normal of each movable point's crack, to the left of its line.
    steps, is_vertical = cracks[successors] - cracks, cracks.real % 1 != 0
    normals = np.where(is_vertical, np.sign(steps.imag), -1j * np.sign(steps.real))
    normals *= is_smoothed[lines] & (paths.get_column("junction") == 0)
    movable_fractions = paths.compute_means(abs(normals)).clip(1e-9)

    result = paths.with_columns(tolerance=_TOLERANCE)
    for _ in range(_PROJECTION_COUNT):
        target = smooth_polylines(result, _STAIRCASE_SIGMA)
        target_normals = to_complex(compute_normals(target)).conj()
        cosines = (normals * target_normals).real
        distances = ((to_complex(target.points) - cracks) * target_normals).real
        offsets = distances * np.sign(cosines) / abs(cosines).clip(_MIN_COSINE)
        offsets -= (paths.compute_means(offsets) / movable_fractions)[lines]  # this preserves the areas
        result.points[:, :2] = to_xy(cracks + normals * offsets.clip(-_MAX_OFFSET, _MAX_OFFSET))
    return _restore_block_corners(result, is_interior & ~is_smoothed)


def _restore_block_corners(paths: PolylineArray, line_mask: np.ndarray) -> PolylineArray:
    """Insert the pixel corner that each diagonal step of the selected lines cuts off."""
    starts = paths.points[:, :2]
    ends = starts[paths.get_successor_indices()]
    indices = np.flatnonzero((starts != ends).all(1) & line_mask[paths.get_line_indices()])
    corners = paths.points[indices]
    corners[:, :2] = np.where(starts[indices] % 1 != 0, starts[indices], ends[indices])
    offsets = paths.offsets + np.searchsorted(indices, paths.offsets)
    result = PolylineArray(np.insert(paths.points, indices + 1, corners, 0), offsets, paths.closed)
    result.get_column("corner")[indices + 1 + np.arange(len(indices))] = 1
    return result


def _join_fragments(polygons: PolygonArray, labels: np.ndarray, max_gap: float) -> PolygonArray:
    """Join the polygons of one label that are at most `max_gap` apart, by bridges of negligible area."""
    polygon_labels = get_polygon_labels(polygons, labels)
    if len(np.unique(polygon_labels)) == len(polygon_labels):
        return polygons
    geometries = to_shapely_polygons(polygons)
    tree = shapely.STRtree(geometries.copy())
    pairs = tree.query(geometries, "dwithin", max_gap)
    pairs = pairs[:, (pairs[0] < pairs[1]) & (polygon_labels[pairs[0]] == polygon_labels[pairs[1]])]
    gaps = shapely.shortest_line(*geometries[pairs])
    order = shapely.length(gaps).argsort()
    owners, is_changed = np.arange(len(geometries)), np.zeros(len(geometries), bool)
    for pair, gap in zip(pairs.T[order], gaps[order], strict=True):
        first, second = owners[pair]
        if first == second or (bridge := _create_bridge(gap)) is None:
            continue
        neighbours = np.setdiff1d(owners[tree.query(bridge, "intersects")], (first, second))
        remainders = shapely.difference(geometries[neighbours], bridge)
        if (shapely.get_num_geometries(remainders) > 1).any():
            continue
        geometries[neighbours] = remainders
        geometries[first] = shapely.union_all([geometries[first], geometries[second], bridge])
        owners[owners == second] = first
        is_changed[[first, second, *neighbours]] = True
    if not is_changed.any():
        return polygons
    is_rebuilt = is_changed & (owners == np.arange(len(owners)))
    joined, _ = from_shapely_geometries(geometries[is_rebuilt], polygons.colours[is_rebuilt], 2.0)
    copy_point_attributes(polygons.select(is_changed).rings, joined.rings)
    joined.rings.get_column("tolerance")[:] = _TOLERANCE
    return PolygonArray.concatenate([polygons.select(~is_changed), joined])


def _create_bridge(gap: shapely.LineString) -> shapely.Polygon | None:
    """Return a thin polygon across `gap`, through a pixel's corner; None if it covers a pixel's centre."""
    start, end = shapely.get_coordinates(gap)
    corner = np.floor((start + end) / 2) + 0.5
    bridge = shapely.LineString([start, corner, end]).buffer(_BRIDGE_RADIUS, quad_segs=1)
    offsets = np.arange(-_MAX_GAP, _MAX_GAP) + 0.5
    covers_centre = shapely.intersects_xy(bridge, corner[0] + offsets, corner[1] + offsets[:, None]).any()
    return None if covers_centre else bridge
