import numpy as np
import pytest
import shapely
from skimage.measure import label

from edgehub.geometry.components import label_components
from edgehub.geometry.contours import OUTSIDE_LABEL, build_polygons, rasterise_polygons, trace_boundaries
from edgehub.geometry.shapely_conversion import to_shapely_polygons

COLOURS = np.arange(16, dtype=np.uint8).reshape(4, 4)


def make_random_labels(seed):
    rng = np.random.default_rng(seed)
    return rng.choice(4, rng.integers(1, 24, 2), p=rng.dirichlet([0.6] * 4)).astype(np.int32)


@pytest.mark.parametrize("seed", range(10))
def test_label_components_matches_scikit_image(seed):
    labels = make_random_labels(seed)
    components, component_labels = label_components(labels)
    assert np.array_equal(components + 1, label(labels + 1, connectivity=1))
    assert np.array_equal(component_labels[components], labels)
    assert len(component_labels) == components.max() + 1


@pytest.mark.parametrize("seed", range(40))
def test_polygons_tile_the_image_and_rasterise_to_its_components(seed):
    labels = make_random_labels(seed)
    boundaries = trace_boundaries(labels)
    polygons = build_polygons(boundaries, boundaries.paths, COLOURS)
    geometries = to_shapely_polygons(polygons)
    assert shapely.is_valid(geometries).all()
    assert shapely.area(geometries).sum() == pytest.approx(labels.size)
    assert shapely.union_all(geometries).area == pytest.approx(labels.size)
    components = rasterise_polygons(polygons, labels.shape)
    assert np.array_equal(components, label(labels + 1, connectivity=1))
    assert np.array_equal(polygons.colours[components - 1], COLOURS[labels])


@pytest.mark.parametrize("seed", range(20))
def test_polygons_stay_valid_when_refined_boundaries_cross(seed):
    boundaries = trace_boundaries(make_random_labels(seed))
    points = boundaries.paths.points.copy()
    points[:, :2] += np.random.default_rng(seed).normal(0, 0.4, (len(points), 2))
    geometries = to_shapely_polygons(
        build_polygons(boundaries, boundaries.paths._replace(points=points), COLOURS)
    )
    assert shapely.is_valid(geometries).all()
    assert shapely.area(geometries).sum() == pytest.approx(np.prod(boundaries.shape), rel=0.2)


def test_boundary_records_the_label_on_each_side():
    boundaries = trace_boundaries(np.array([[1, 2], [1, 2]]))
    (interior,) = np.flatnonzero(~boundaries.on_image_border)
    assert boundaries.paths.select([interior]).points[:, :2].tolist() == [[0.5, y] for y in (-0.5, 0, 1, 1.5)]
    assert boundaries.side_labels[interior].tolist() == [2, 1]
    assert (boundaries.side_labels == OUTSIDE_LABEL).sum() == 6
