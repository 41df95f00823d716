"""Vectorisation of flat artwork: accuracy under blur, noise and compression, and the choice of background."""

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from shapely import Point, box
from skimage import data

from edgehub import outline
from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.classification import ImageClassifier
from edgehub.io.images import load_image
from edgehub.segmentation.artwork.pipeline import segment_artwork
from tests.support.artwork import (
    BLACK,
    GREY,
    PLATE,
    RED,
    WHITE,
    encode_image,
    quantise_image,
    render_layers,
    render_plate,
)

DISC_AND_SQUARE = Point(25, 40).buffer(9, 32) | box(60.2, 30.2, 80.2, 50.2)
OVERLAPPING_DISCS = [
    (Point(25 + 24 * index, 40).buffer(18, 32), colour) for index, colour in enumerate([GREY, BLACK, RED])
]


@pytest.fixture(scope="module")
def plate():
    return render_plate()


def outline_artwork(image):
    return to_shapely_polygons(outline(image, source="artwork").polygons)


def count_holes(shapes):
    return [len(shape.holes) for shape in shapes]


def assert_recovers_plate(loaded_image):
    assert ImageClassifier(loaded_image).is_artwork
    polygons, _ = segment_artwork(loaded_image)
    (polygon,) = to_shapely_polygons(polygons)
    segments = fit_segments(polygons.rings)
    assert 2 * segments.radii[segments.is_circle] == pytest.approx([50], abs=0.1)
    corners = shapely.MultiPoint(polygons.rings.points[polygons.rings.get_column("corner") > 0, :2])
    assert shapely.hausdorff_distance(corners, shapely.MultiPoint(PLATE.exterior.coords)) < 1.5
    assert shapely.Polygon(polygon.exterior).area == pytest.approx(
        160 * 120, abs=0.05 * PLATE.exterior.length
    )
    assert (polygon ^ PLATE).area < 0.1 * PLATE.length


@pytest.mark.parametrize(("blur_sigma", "noise_std"), [(0, 0), (0, 15), (1, 2), (3, 2), (8, 1)])
def test_segment_artwork_preserves_dimensions_under_blur_and_noise(plate, blur_sigma, noise_std):
    blurred = cv2.GaussianBlur(plate, (0, 0), blur_sigma) if blur_sigma else plate
    assert_recovers_plate(load_image(quantise_image(blurred, noise_std)))


def test_segment_artwork_preserves_dimensions_under_jpeg_compression(plate):
    assert_recovers_plate(load_image(encode_image(quantise_image(plate), "JPEG", quality=60)))


def test_segment_artwork_deconvolves_in_linear_light(plate):
    linear = np.interp(plate, (30, 220), (30**2.2, 220**2.2))
    image = quantise_image(cv2.GaussianBlur(linear, (0, 0), 2) ** (1 / 2.2), 1)
    assert_recovers_plate(load_image(image)._replace(gamma=2.2))


def test_segment_artwork_corrects_uneven_illumination(plate):
    illumination = np.linspace(0.55, 1, 240) * np.linspace(1, 0.9, 200)[:, None]
    assert_recovers_plate(load_image(quantise_image(plate * illumination, 2)))


def test_noise_on_dimly_lit_paper_produces_no_shapes(plate):
    image = quantise_image(cv2.GaussianBlur(plate, (0, 0), 1) * np.linspace(1.1, 0.3, 240), 6)
    assert len(outline_artwork(image)) == 1


def test_deconvolution_does_not_ring_on_upscaled_image(plate):
    downscaled = Image.fromarray(quantise_image(plate)).reduce(4)
    (polygon,) = outline_artwork(downscaled.resize((240, 200), Image.Resampling.BILINEAR))
    assert len(polygon.interiors) == 1
    assert (polygon ^ PLATE).area < 0.3 * PLATE.length


def test_tiled_deconvolution_preserves_areas_of_several_colours():
    layers = [(box(20.2, 20.2, 50.2, 50.2), BLACK), (Point(120, 90).buffer(15, 32), RED)]
    image = np.pad(render_layers(layers, (120, 150)), ((0, 99), (0, 99), (0, 0)), "edge")
    polygons = outline_artwork(cv2.GaussianBlur(image, (0, 0), 1.2))
    assert shapely.area(polygons) == pytest.approx([geometry.area for geometry, _ in layers], rel=0.005)


@pytest.mark.parametrize("width", [0.7, 1, 1.6])
@pytest.mark.parametrize("rise", [3, 20, 50])
def test_thin_stroke_stays_connected_and_keeps_its_width(width, rise):
    stroke = shapely.LineString([(30, 10.2), (80, 10.2 + rise)]).buffer(width / 2, cap_style="flat")
    _, polygon = outline_artwork(render_layers([(box(3, 3, 15, 15), BLACK), (stroke, BLACK)]))
    assert polygon.area == pytest.approx(stroke.area, rel=0.1)


def test_adjacent_colours_share_boundary_without_slivers():
    # Grey is a palette colour, and also the mixture of black and white.
    polygons, _ = segment_artwork(load_image(render_layers(OVERLAPPING_DISCS)))
    assert sorted(map(tuple, polygons.colours[:, :3].tolist())) == [BLACK, GREY, RED]
    geometries = to_shapely_polygons(polygons)
    union = shapely.union_all(geometries)
    assert union.geom_type == "Polygon"
    assert not union.interiors
    assert union.area == pytest.approx(shapely.area(geometries).sum())
    expected = shapely.union_all([geometry for geometry, _ in OVERLAPPING_DISCS])
    assert union.area == pytest.approx(expected.area, rel=0.002)


def test_colours_option_limits_palette_including_background():
    shapes = outline(render_layers(OVERLAPPING_DISCS), colours=3)
    assert len(np.unique(shapes.polygons.colours, axis=0)) == 2


@pytest.mark.parametrize("quality", [50, 75, 90])
def test_jpeg_chroma_artefacts_produce_no_shapes(quality):
    rings = [
        Point(20 + 21 * index, 60).buffer(8) - Point(22 + 21 * index, 60).buffer(5) for index in range(4)
    ]
    layers = [(box(5, 5, 40, 40), BLACK), (box(55, 5, 90, 40), RED), *((ring, RED) for ring in rings)]
    shapes = outline(encode_image(render_layers(layers), "JPEG", quality=quality))
    assert sum(shape.colour[0] < 99 for shape in shapes) == 1


@pytest.mark.parametrize("quality", [60, 75, 100])
def test_resampling_overshoot_produces_no_hairline(quality):
    dark_blue_plate = (box(19.5, 19.5, 120.5, 100.5) - Point(70, 60).buffer(20), (17, 51, 102))
    image = Image.fromarray(render_layers([dark_blue_plate, (box(140, 40, 180, 80), BLACK)], (120, 200)))
    resampled = np.asarray(image.resize((100, 60), Image.Resampling.LANCZOS))
    assert sorted(count_holes(outline(encode_image(resampled, "JPEG", quality=quality)))) == [0, 1]


@pytest.mark.parametrize("margin", [0, 6])
def test_qr_code_modules_are_exact_squares(margin):
    modules = cv2.QRCodeEncoder.create().encode("edgehub")[2:-2, 2:-2] == 0
    code = np.pad(np.kron(modules, np.ones((3, 3))), margin)
    polygons, _ = segment_artwork(load_image(quantise_image(255 - 255 * code)))
    assert np.array_equal(rasterise_polygons(polygons, code.shape) > 0, code)
    assert shapely.area(to_shapely_polygons(polygons)).sum() == pytest.approx(code.sum())


def test_nodata_pixels_belong_to_no_polygon():
    image = render_layers([(box(9.5, 9.5, 59.5, 59.5), (0,))], background=(255,)) / 255
    image[20:30, 20:30] = np.nan
    assert shapely.area(outline_artwork(image)) == pytest.approx([2400])


def test_transparent_colour_is_background():
    ring = Point(50, 40).buffer(30, 64) - Point(50, 40).buffer(12, 64)
    image = np.dstack(
        [np.full((80, 100, 3), 255, np.uint8), render_layers([(ring, (255,))], background=(0,))]
    )
    polygons, background_name = segment_artwork(load_image(image))
    assert background_name == "transparent"
    assert polygons.colours.tolist() == [[255] * 4]
    assert (to_shapely_polygons(polygons)[0] ^ ring).area < 3


def test_white_is_background_of_tight_crop():
    expected = box(9.5, 9.5, 89.5, 69.5).buffer(10, 32)
    (polygon,) = outline_artwork(render_layers([(expected, BLACK)]))
    assert polygon.bounds == (-0.5, -0.5, 99.5, 79.5)
    assert (polygon ^ expected).area < 8  # the background ends in eight cusps


def test_white_shape_on_image_border_is_not_background():
    image = render_layers([(box(-5, 19.5, 29.5, 49.5), WHITE)], background=BLACK)
    assert shapely.area(outline_artwork(image)) == pytest.approx([900])


@pytest.mark.parametrize("colour", [BLACK, RED])
def test_white_spots_are_holes_only_if_ground_is_white(colour):
    image = render_layers([(DISC_AND_SQUARE, WHITE)], background=colour)
    assert count_holes(outline(image)) == [0, 0]
    assert count_holes(outline(image, ground="white")) == [2]


def test_two_colours_that_share_image_border_are_both_shapes():
    layers = [(box(49.5, -1, 101, 81), BLACK), (Point(25, 40).buffer(9), WHITE)]
    assert count_holes(outline(render_layers(layers, background=RED))) == [1, 0]


@pytest.mark.parametrize(("ground", "shape_count"), [("black", 2), ("#fafafa", 1), ("none", 3), ("blue", 3)])
def test_ground_option_selects_nearest_colour(ground, shape_count):
    image = render_layers([(DISC_AND_SQUARE, WHITE)], background=BLACK)
    assert len(outline(image, ground=ground)) == shape_count


def test_is_artwork_rejects_micrograph_but_accepts_its_mask(plate):
    noisy, calibration = quantise_image(plate, 5), Calibration(0.5, 0.5, "um")
    assert not ImageClassifier(load_image(noisy.astype(np.uint16) * 12)).is_artwork
    assert not ImageClassifier(load_image(noisy)._replace(calibration=calibration)).is_artwork
    assert ImageClassifier(load_image(noisy / 255)).is_artwork
    assert ImageClassifier(
        load_image((plate < 99).astype(np.uint16) * 4095)._replace(calibration=calibration)
    ).is_artwork


@pytest.mark.parametrize("load_sample", [data.coins, data.camera, data.moon, data.brick])
def test_is_artwork_rejects_photographs(load_sample):
    assert not ImageClassifier(load_image(load_sample())).is_artwork


@pytest.mark.parametrize("noise_std", [0, 3])
def test_is_artwork_rejects_gradient(noise_std):
    assert not ImageClassifier(
        load_image(quantise_image(np.tile(np.arange(256.0), (100, 1)), noise_std))
    ).is_artwork


@pytest.mark.parametrize("load_sample", [data.horse, data.page])
def test_is_artwork_accepts_silhouette_and_scanned_page(load_sample):
    assert ImageClassifier(load_image(load_sample())).is_artwork


def generate_block_image(seed):
    """Return up to four colours in blocks, with a random size, channel count, blur and noise."""
    rng = np.random.default_rng(seed)
    (height, width), channel_count = rng.integers(1, 70, 2), rng.integers(1, 5)
    palette = rng.integers(0, 256, (4, channel_count), np.uint8)
    blocks = palette[rng.integers(0, 2 + seed % 3, rng.integers(1, 12, 2))]
    image = cv2.resize(blocks, (width, height), interpolation=seed % 2).astype(float)
    blurred = cv2.GaussianBlur(image, (0, 0), rng.choice([0.01, 0.01, 1, 3]))
    return quantise_image(blurred, rng.choice([0, 0, 8]))


def test_random_images_give_valid_polygons_within_image_bounds():
    nonempty_count = 0
    for seed in range(60):
        image = generate_block_image(seed)
        height, width = image.shape[:2]
        polygons = outline_artwork(image)
        assert shapely.is_valid(polygons).all(), f"seed {seed}"
        assert shapely.covers(box(-0.5, -0.5, width - 0.5, height - 0.5), polygons).all(), f"seed {seed}"
        nonempty_count += len(polygons) > 0
    assert nonempty_count >= 45


@pytest.mark.parametrize("colour_count", [None, 2])
def test_dots_between_palette_samples_are_shapes(colour_count):
    image = np.full((1500, 2000), 255, np.uint8)
    for index in range(10):
        image[140 * index + 40 :, 180 * index + 40 :][:3, :3] = 0
    assert [shape.area for shape in outline(image, colours=colour_count)] == pytest.approx([9] * 10, abs=0.6)


@pytest.mark.parametrize("noise_std", [0, 1.5])
def test_pale_square_and_small_coloured_dot_are_shapes(noise_std):
    image = np.full((600, 800, 3), 250.0)
    image[50:150, 50:750], image[250:400, 50:200], image[300:307, 400:407] = 10, 235, RED
    shapes = outline(quantise_image(image, noise_std))
    assert [shape.area for shape in shapes] == pytest.approx([70_000, 22_500, 49], rel=0.05)


def rasterise_regular_polygon(side_count, radius, seed):
    """Return a 1-bit image of a black polygon with a random rotation and subpixel position."""
    rng, size = np.random.default_rng(seed), 2 * radius + 12
    angles = rng.uniform(0, 7) + 2 * np.pi * np.arange(side_count) / side_count
    vertices = radius * np.column_stack([np.cos(angles), np.sin(angles)]) + size / 2 + rng.random(2)
    return render_layers([(shapely.Polygon(vertices), (0,))], (size, size), (255,), supersampling=1)


@pytest.mark.parametrize(("side_count", "radius"), [(3, 10), (6, 10), (7, 12), (7, 40)])
def test_one_bit_polygon_keeps_its_sides_and_circularity(side_count, radius):
    expected = np.pi / side_count / np.tan(np.pi / side_count)
    for seed in range(10):
        shapes = outline(rasterise_regular_polygon(side_count, radius, seed))
        assert shapes.table()[0]["circularity"] == pytest.approx(expected, abs=0.01), f"seed {seed}"
        assert len(fit_segments(shapes.polygons.rings).radii) == side_count, f"seed {seed}"


@pytest.mark.parametrize("radius", [7, 10, 20])
def test_one_bit_disc_is_circle(radius):
    for seed in range(10):
        shapes = outline(rasterise_regular_polygon(200, radius, seed))
        assert fit_segments(shapes.polygons.rings).is_circle.tolist() == [True], f"seed {seed}"


@pytest.mark.parametrize("radius", [6, 10, 14, 20])
@pytest.mark.parametrize("angle", [0, 17])
def test_one_bit_rounded_corners_are_not_chamfered(radius, angle):
    plate = shapely.affinity.rotate(box(45.2, 45.4, 125.2, 85.4).buffer(radius), angle)
    shapes = outline(render_layers([(plate, (0,))], (130, 170), (255,), supersampling=1))
    assert shapes.polygons.rings.get_column("corner").sum() < 8
