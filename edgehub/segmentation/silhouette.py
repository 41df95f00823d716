"""The silhouette of an image with transparency."""

import numpy as np

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.polygons import PolygonArray
from edgehub.io.images import LoadedImage
from edgehub.segmentation.patches import compute_mean_colours
from edgehub.segmentation.polygonisation import convert_labels_to_polygons


def has_silhouette(loaded_image: LoadedImage) -> bool:
    """Return whether some pixel has at most half of the image's maximum opacity."""
    alpha = loaded_image.alpha
    return alpha is not None and bool(alpha.min() <= alpha.max() / 2)


def trace_silhouette(loaded_image: LoadedImage) -> PolygonArray:
    """Return the regions above half of the maximum opacity, with subpixel boundaries, in image pixels.

    Args:
        loaded_image: An image for which `has_silhouette` is true.
    """
    alpha = loaded_image.alpha
    assert alpha is not None
    polygons = convert_labels_to_polygons((alpha > alpha.max() / 2).astype(np.int32), LoadedImage(alpha))
    labels = rasterise_polygons(polygons, alpha.shape)
    colours = compute_mean_colours(labels, loaded_image.image, len(polygons.colours) + 1)
    return polygons._replace(colours=colours[1:])
