"""Images of flat parts whose exact geometry is known."""

import cv2
import numpy as np
import shapely

import edgehub
from edgehub.io.images import load_image
from edgehub.segmentation.polygonisation import convert_labels_to_polygons


def make_disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, quad_segs=128)


def render_coverage(geometry, shape, factor=4):
    """Return the fraction of each pixel that `geometry` covers."""
    y, x = (np.indices(np.multiply(shape, factor)) + 0.5) / factor - 0.5
    shapely.prepare(geometry)
    return shapely.contains_xy(geometry, x, y).reshape(shape[0], factor, shape[1], factor).mean((1, 3))


def render_part(geometry, shape, blur=0.0, noise=0.0, texture=0.0, seed=0):
    """Return a uint8 image of a light part, with streaks of the standard deviation `texture` on it."""
    rng = np.random.default_rng(seed)
    streaks = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 20, sigmaY=1)
    image = 40 + (140 + texture * streaks / streaks.std()) * render_coverage(geometry, shape)
    image = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    return np.rint(image + rng.normal(0, noise, shape)).clip(0, 255).astype(np.uint8)


def outline_by_threshold(image, calibration=None):
    """Return the shapes of a light part from rough labels, without a detector or a segmenter."""
    loaded_image = load_image(image)._replace(calibration=calibration)
    polygons = convert_labels_to_polygons((image > 100).astype(np.int32), loaded_image)
    return edgehub.Shapes(polygons, loaded_image, "photo")
