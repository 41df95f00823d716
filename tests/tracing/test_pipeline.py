"""The tracer from end to end, on images with sharp edges."""

from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import measure

import edgehub
from edgehub.datasets.shapes import generate_scene
from tests.support import drawings

SHAPE = (160, 160)
DETECTORS = ["canny", "sobel", "fdc"]


def compute_max_distance(points, reference_points):
    return KDTree(reference_points).query(points)[0].max()


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("seed", range(100, 106))
def test_polygons_are_one_closed_line_with_sharp_corners(detector, seed):
    rng = np.random.default_rng(seed)
    centre, colours = 80 + rng.uniform(-4, 4, 2), [(40, 210), (255, 0)][seed % 2]
    for corners in (
        drawings.make_box_vertices(centre, rng.uniform(15, 45, 2), rng.uniform(0, 3) * (seed % 3 > 0)),
        drawings.make_star_vertices(
            centre, rng.uniform(45, 70), rng.integers(4, 7), rng.uniform(0.38, 0.55), rng.random()
        ),
    ):
        (line,) = edgehub.trace(
            drawings.render_coverage(drawings.rasterise_polygon(corners, SHAPE), *colours), detector
        )
        assert line.closed
        assert compute_max_distance(corners, line.points) < 0.8
        assert compute_max_distance(line.points, drawings.sample_polyline([*corners, corners[0]])) < 1.3


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(
    ("letter", "outline_count"), [("A", 2), ("B", 3), ("M", 1), ("S", 1), ("k", 1), ("4", 2)]
)
def test_letter_outlines_are_closed(detector, letter, outline_count):
    lines = edgehub.trace(drawings.render_coverage(drawings.rasterise_letter(letter), 255, 0), detector)
    assert [line.closed for line in lines] == [True] * outline_count


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("radius", [10, 23, 60])
def test_disc_is_located_within_twentieth_of_pixel(detector, radius):
    centre = np.array([79.3, 80.6])
    (line,) = edgehub.trace(
        drawings.render_coverage(drawings.rasterise_disc(centre, radius, SHAPE), noise=2), detector
    )
    assert np.sqrt(np.mean((np.hypot(*(line.points - centre).T) - radius) ** 2)) < 0.05
    assert cv2.contourArea(np.float32(line.points)) == pytest.approx(np.pi * radius**2, rel=0.005)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("angle", [0, 0.05, 0.4, np.pi / 4])
def test_slanted_edge_is_located_and_extends_to_border(detector, angle):
    def compute_distance(x, y):
        return (x - 80.3) * np.cos(angle) + (y - 70) * np.sin(angle)

    (line,) = edgehub.trace(
        drawings.render_coverage(
            drawings.compute_coverage(lambda x, y: compute_distance(x, y) > 0, SHAPE), noise=2
        ),
        detector,
    )
    assert np.sqrt(np.mean(compute_distance(*line.points[4:-4].T) ** 2)) < 0.05 + 0.03 * (angle == 0)
    assert np.abs(line.points[[0, -1]] - 79.5).max(1) == pytest.approx([80, 80], abs=0.01)


@pytest.mark.parametrize(("noise", "illumination"), [(15, 1), (2, np.linspace(0.5, 1.1, 160))])
def test_trace_is_more_accurate_than_find_contours(noise, illumination):
    image = drawings.render_coverage(
        drawings.rasterise_disc((80, 80), 40, SHAPE), noise=noise, illumination=illumination
    )
    traced = max(edgehub.trace(image, "canny"), key=lambda line: line.length).points
    contour = max(measure.find_contours(image, 125 * np.mean(illumination)), key=len)
    errors = [np.sqrt(np.mean((np.hypot(*(points - 80).T) - 40) ** 2)) for points in (traced, contour)]
    assert errors[0] < 0.8 * errors[1]


def test_lines_from_downscaled_map_lie_on_full_resolution_edge():
    y, x = np.indices((1200, 1600))
    coverage = (0.5 + (400 - np.hypot(x - 801.5, y - 601.5)) / 4).clip(0, 1)
    (line,) = edgehub.trace(drawings.render_coverage(coverage), "fdc-contour", max_side=200)
    assert np.abs(np.hypot(*(line.points - (801.5, 601.5)).T) - 400).max() < 0.1


@given(
    st.integers(0, 999), st.sampled_from(["sobel", "canny", "ink"]), st.integers(1, 70), st.integers(1, 70)
)
def test_random_image_gives_valid_lines(seed, detector, height, width):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(height, width)), rng.uniform(0, 3))
    lines = edgehub.trace(np.uint8(128 + (60 * field / (field.std() + 1e-9)).clip(-120, 120)), detector)
    for line in lines:
        assert line.length > 0.4
        assert (
            np.abs(line.points - (width / 2 - 0.5, height / 2 - 0.5)) <= (width / 2 + 1e-6, height / 2 + 1e-6)
        ).all()
    assert lines.draw(2).shape == (height, width)
    lines.save("a.svg", force=True)
    assert len(ElementTree.parse("a.svg").getroot()) == len(lines)


@pytest.fixture(scope="module")
def scene_lines():
    image = np.hstack([generate_scene(seed) for seed in range(3)])
    return edgehub.trace(image, "sobel:sigma=1", threshold=0.05)


def test_lines_do_not_overlap(scene_lines):
    assert len(scene_lines) > 100
    drawn_length = scene_lines.draw(width=1, size=4 * 960).sum() / 4
    assert drawn_length > 0.97 * sum(line.length for line in scene_lines)


def test_pen_travel_is_shorter_than_nearest_neighbour_order(scene_lines):
    ends = np.array([line.points[[0, 0 if line.closed else -1]] for line in scene_lines])
    greedy_travel, remaining, position = 0, list(ends[1:]), ends[0, 1]
    while remaining:
        distances = np.linalg.norm(np.array(remaining) - position, axis=2)
        index, end = np.unravel_index(distances.argmin(), distances.shape)
        greedy_travel += distances.min()
        position = remaining.pop(index)[1 - end]
    assert np.hypot(*(ends[1:, 0] - ends[:-1, 1]).T).sum() < greedy_travel


@pytest.fixture
def plate_path(save_image):
    """An image of a 100 x 60 pixel plate with a hole, at 254 dpi (10 pixels per millimetre)."""
    plate = np.pad(np.ones((60, 100)), ((20, 40), (30, 30))) - drawings.rasterise_disc(
        (60, 50), 15, (120, 160)
    )
    return save_image("plate_path.png", drawings.render_coverage(plate, 255, 0), dpi=(254, 254))


def test_raster_output_has_requested_size_and_width(plate_path):
    wide = edgehub.detect(plate_path, "canny", width=3, size=800, min_length=150)
    assert wide.shape == (600, 800)
    assert wide.sum() == pytest.approx(3 * 5 * 320, rel=0.01)
    assert edgehub.detect(plate_path, "sobel", size=80).shape == (60, 80)
    assert edgehub.trace(plate_path, "canny")._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options",
    [
        "-o a.png --page a4",
        "-o a.svg --page a9",
        "-o a.svg --pen thick",
        "-o a.svg --width 2",
        "-o a.jpg --regions",
        "-o a.svg --page a4 --margin 1m",
    ],
)
def test_invalid_output_options_are_usage_errors(run_cli, plate_path, options):
    assert run_cli("detect", plate_path, *options.split()).exit_code == 2
