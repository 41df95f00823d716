"""Conversion of a label image to polygons whose boundaries are refined onto the image's edges."""

import numpy as np
import shapely

from edgehub.geometry.contours import build_polygons, trace_boundaries
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.geometry.smoothing import smooth_polylines
from edgehub.imaging.conversion import resize
from edgehub.io.images import LoadedImage
from edgehub.segmentation.patches import compute_mean_colours
from edgehub.tracing.subpixel import refine_onto_edges

_STAIRCASE_SIGMA = 1.5  # points; smoothing that removes the pixel grid's staircase
# A seam lies between objects whose colours differ by fewer 8-bit levels. It has no edge to be refined onto.
_MAX_SEAM_CONTRAST = 16
_SEAM_SIGMA = 4.0  # points
_SEAM_TOLERANCE = 0.5  # pixels of the label image
_MIN_AREA = 6  # square pixels of the label image; smaller loops form where two refined boundaries cross
_COORDINATE_DECIMALS = 9  # rounding puts rescaled points exactly on the image border again


def convert_labels_to_polygons(labels: np.ndarray, loaded_image: LoadedImage) -> PolygonArray:
    """Return a polygon for each object, in image pixels. Adjacent polygons share their boundary.

    Args:
        labels: Int32 (H, W) objects, with 0 for the background. It may be smaller than the image.
        loaded_image: The image. Its no-data pixels belong to no object.
    """
    if not labels.any():
        return EMPTY_POLYGONS
    image, nodata_label = loaded_image.image, labels.max() + 1
    if loaded_image.nodata_mask is not None:
        is_nodata = resize(loaded_image.nodata_mask.view(np.uint8), labels.shape, nearest=True)
        labels = np.where(is_nodata, nodata_label, labels)
    boundaries = trace_boundaries(labels)
    colours = compute_mean_colours(labels, image, nodata_label + 1)

    side_labels = boundaries.side_labels
    is_fixed = boundaries.on_image_border | (side_labels == nodata_label).any(1)
    contrasts = np.ptp(colours[side_labels], axis=1).max(1)
    is_seam = ~is_fixed & side_labels.all(1) & (contrasts < _MAX_SEAM_CONTRAST)
    is_edge = ~is_fixed & ~is_seam

    groups = [boundaries.paths.select(is_fixed)]
    if is_seam.any():
        seams = smooth_polylines(boundaries.paths.select(is_seam), _SEAM_SIGMA)
        groups.append(seams.with_columns(tolerance=_SEAM_TOLERANCE))
    if is_edge.any():
        edges = smooth_polylines(boundaries.paths.select(is_edge), _STAIRCASE_SIGMA)
        edges = refine_onto_edges(edges, image, labels.shape, loaded_image.gamma or 1.0)
        groups.append(edges.rescale(image.shape[:2], labels.shape))
    original_indices = np.concatenate([np.flatnonzero(mask) for mask in (is_fixed, is_seam, is_edge)])
    paths = PolylineArray.concatenate(groups).select(np.argsort(original_indices))

    is_object = ~np.isin(np.arange(nodata_label + 1), (0, nodata_label))
    polygons = build_polygons(boundaries, paths, colours, is_object)
    polygons = polygons.select(shapely.area(to_shapely_polygons(polygons)) >= _MIN_AREA)
    rings = polygons.rings.rescale(labels.shape, image.shape[:2])
    rings.points[:, :2] = rings.points[:, :2].round(_COORDINATE_DECIMALS)
    return polygons._replace(rings=rings)
