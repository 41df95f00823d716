"""Boundary refinement and hole recovery, on rendered objects with deliberately coarse labels."""

import cv2
import numpy as np
import pytest
import shapely

import edgehub
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.io.images import LoadedImage
from edgehub.segmentation.refinement import refine_labels

BACKGROUND, OBJECT = (200, 205, 195), (150, 40, 30)


class ObedientSegmenter(edgehub.Segmenter):
    """Returns `labels`, without each component of `removable` that has an exclude point."""

    accepts_prompts = True

    def __init__(self, labels, removable):
        self.labels = labels
        self.components = cv2.connectedComponents(removable.astype(np.uint8))[1]

    def segment(self, image, prompts):
        excluded = {self.components[round(y), round(x)] for x, y in prompts.exclude_points} - {0}
        return self.labels * ~np.isin(self.components, list(excluded))


def render_disc(shape, centre, radius):
    """Return the disc's coverage of each pixel."""
    rows, columns = (np.arange(length, dtype=np.float32) for length in shape)
    return (radius + 0.5 - np.hypot(columns - centre[0], rows[:, None] - centre[1])).clip(0, 1)


def render_image(coverage):
    colours = np.linspace(BACKGROUND, OBJECT, 256).round().astype(np.uint8)
    return LoadedImage(colours[np.rint(coverage * 255).astype(np.uint8)])


def to_labels(coverage):
    return (coverage > 0.5).astype(np.int32)


@pytest.mark.parametrize(
    ("shape", "radius", "label_scale", "shift"),
    [((600, 800), 200, 1, 4), ((3000, 4000), 1100, 4, 18), ((3000, 4000), 40, 2, 2)],
)
def test_refine_labels_moves_boundary_onto_edge(shape, radius, label_scale, shift):
    centre = np.array(shape[::-1]) / 2 + 0.3
    label_shape = (shape[0] // label_scale, shape[1] // label_scale)
    labels = to_labels(
        render_disc(label_shape, (np.add(centre, (shift, 0))) / label_scale, radius / label_scale)
    )
    polygons = refine_labels(labels, render_image(render_disc(shape, centre.tolist(), radius)))
    assert len(polygons.rings.closed) == 1
    assert np.hypot(*(polygons.rings.points[:, :2] - centre).T) == pytest.approx(radius, abs=0.15)


def test_refine_labels_retains_boundary_without_contrast():
    coverage = render_disc((200, 200), (100, 100), 60)
    polygons = refine_labels(to_labels(coverage), render_image(0 * coverage))
    assert np.hypot(*(polygons.rings.points[:, :2] - 100).T) == pytest.approx(60, abs=0.75)


def test_refine_labels_removes_speckle_unless_prompted():
    coverage = render_disc((200, 200), (100, 100), 60) + render_disc((200, 200), (20, 20), 5)
    labels = to_labels(coverage)
    labels[90:110:4, 90:110:4] = 0
    assert len(refine_labels(labels, render_image(coverage)).rings.closed) == 1
    prompts = edgehub.Prompts(points=[(100, 70), (20, 20)])
    assert len(refine_labels(labels, render_image(coverage), prompts=prompts).rings.closed) == 2


def test_refine_labels_retains_link_of_background_colour():
    coverage = render_disc((300, 600), (150, 150), 100) + render_disc((300, 600), (356, 150), 100)
    labels = to_labels(coverage)
    labels[146:155, 240:266] = 1
    assert len(refine_labels(labels, render_image(coverage)).colours) == 1


def test_refine_labels_orders_adjacent_objects_by_label():
    coverage = np.zeros((100, 200))
    coverage[20:80, :160] = 1
    labels = to_labels(coverage) * np.where(np.arange(200) < 100, 2, 1).astype(np.int32)
    first, second = to_shapely_polygons(refine_labels(labels, render_image(coverage)))
    assert [first.area, second.area] == pytest.approx([3600, 6000], rel=0.01)
    assert shapely.touches(first, second)
    assert second.bounds[0] == -0.5


@pytest.mark.parametrize(
    ("hole_radius", "has_background_colour", "is_confirmed"),
    [(20, True, True), (85, True, True), (20, True, False), (20, False, True)],
)
def test_hole_needs_background_colour_and_confirmation(hole_radius, has_background_colour, is_confirmed):
    outer, inner = (render_disc((300, 300), (150, 150), radius) for radius in (100, hole_radius))
    image, labels = render_image(outer - inner), to_labels(outer)
    if not has_background_colour:
        image.image[inner > 0.5] = (20, 20, 200)
    segmenter = ObedientSegmenter(labels, (inner > 0.5) & is_confirmed)
    (polygon,) = to_shapely_polygons(refine_labels(labels, image, segmenter))
    expected_areas = [np.pi * hole_radius**2] if has_background_colour and is_confirmed else []
    assert [shapely.Polygon(ring).area for ring in polygon.interiors] == pytest.approx(
        expected_areas, rel=0.01
    )


def test_non_uniform_marking_of_background_colours_is_no_hole():
    outer, inner = (render_disc((300, 300), (150, 150), radius) for radius in (100, 20))
    image, labels = render_image(outer - inner), to_labels(outer)
    is_dark = np.random.default_rng(0).random(labels.shape) < 0.4
    image.image[is_dark & (outer - inner == 0)] = (140, 170, 150)
    assert len(refine_labels(labels, image, ObedientSegmenter(labels, inner > 0.5)).rings.closed) == 1


def test_known_hole_reveals_shadowed_hole():
    outer = render_disc((300, 300), (150, 150), 120)
    lit, shadowed = (render_disc((300, 300), (x, 150), 12) for x in (100, 200))
    image, labels = render_image(outer - lit), to_labels(outer)
    image.image[shadowed > 0.5] = (175, 180, 170)
    removable = (lit + shadowed) > 0.5
    segmenter = ObedientSegmenter(labels, removable)
    segmenter.components = removable.astype(int)
    (polygon,) = to_shapely_polygons(refine_labels(labels, image, segmenter))
    assert len(polygon.interiors) == 2


@pytest.mark.parametrize("seed", range(8))
def test_refine_labels_returns_valid_polygons_for_noise(seed):
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(1, 60, 2))
    labels = generator.integers(seed % 2, 4, [-(-length // (seed + 1)) for length in shape], np.int32)
    image = LoadedImage(generator.integers(0, 256, shape, np.uint8))
    assert shapely.is_valid(to_shapely_polygons(refine_labels(labels, image))).all()
