"""Conversion of label images to polygons."""

import cv2
import numpy as np
import pytest
import shapely

from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.io.images import LoadedImage
from edgehub.segmentation.polygonisation import convert_labels_to_polygons
from tests.support.drawings import rasterise_disc, render_coverage
from tests.support.label_images import SHAPE, label_discs


@pytest.mark.parametrize("stride", [1, 2])
def test_boundaries_are_refined_onto_image_edges(stride):
    image = render_coverage(rasterise_disc((100.3, 80.6), 40, SHAPE), noise=2)
    labels = label_discs([(101, 80)], 40.8)[::stride, ::stride].copy()
    polygons = convert_labels_to_polygons(labels, LoadedImage(image))
    radii = np.hypot(*(polygons.rings.points[:, :2] - (100.3, 80.6)).T)
    assert np.abs(radii - 40).max() < 0.15
    assert np.abs(polygons.colours - np.array([[210, 210, 210, 255]])).max() < 8


def test_polygons_tile_image_without_gaps_or_overlaps():
    labels = label_discs([(30, 30), (150, 60), (90, 140)], np.inf)
    image = cv2.resize((70 * labels).astype(np.uint8), (517, 376))
    polygons = to_shapely_polygons(convert_labels_to_polygons(labels, LoadedImage(image)))
    assert len(polygons) == 3
    assert shapely.is_valid(polygons).all()
    assert shapely.area(polygons).sum() == pytest.approx(517 * 376)
    assert shapely.union_all(polygons).area == pytest.approx(517 * 376)


def test_nodata_pixels_belong_to_no_object():
    labels = label_discs([(50, 80), (160, 80)], 30)
    loaded_image = LoadedImage(render_coverage(labels > 0), nodata_mask=np.indices(SHAPE)[1] >= 50)
    (half_disc,) = to_shapely_polygons(convert_labels_to_polygons(labels, loaded_image))
    assert half_disc.area == pytest.approx(np.pi * 30**2 / 2, rel=0.05)
    assert half_disc.bounds[2] < 50.5
