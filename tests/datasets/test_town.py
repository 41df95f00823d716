"""The generated `town` dataset."""

import cv2
import numpy as np
import pytest

import edgehub
from edgehub.datasets.town import find_colour_steps, render_scene


def test_scene_is_deterministic_and_readers_cannot_modify_it():
    sample = edgehub.load_dataset("town").select(limit=1)[0]
    sample.image()[:] = 0
    image, annotations = sample.read()
    expected = render_scene.__wrapped__(0)
    np.testing.assert_array_equal(image, expected.image)
    np.testing.assert_array_equal(annotations[0], expected.boundaries)
    assert image.shape == (320, 480, 3)


def test_splits_contain_different_scenes():
    dataset = edgehub.load_dataset("town")
    images = {dataset.select(split, 1)[0].read_image().tobytes() for split in dataset.splits}
    assert len(images) == 3


@pytest.mark.parametrize("seed", [0, 1000, 2000])
def test_every_long_contour_is_annotated(seed):
    scene = render_scene(seed)
    edges = cv2.Canny(cv2.GaussianBlur(scene.image, (0, 0), 1.5), 70, 70, L2gradient=True)
    _, components, statistics, _ = cv2.connectedComponentsWithStats(edges)
    edges = (edges > 0) & (statistics[components, cv2.CC_STAT_AREA] >= 30)  # excludes fine texture
    is_near_annotation = cv2.dilate(scene.boundaries.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    assert edges.sum() > 1000
    assert is_near_annotation[edges].mean() > 0.99
    assert is_near_annotation.mean() < 0.5


def test_find_colour_steps_marks_faint_steps_and_ignores_invisible_ones():
    colours = np.full((12, 30, 3), 0.5)
    colours[:, 10:, 2] += 8 / 255
    colours[:, 20:] += 2 / 255
    (columns,) = np.nonzero(find_colour_steps(colours)[6])
    assert columns.tolist() in ([9], [10])


def test_default_benchmark_ranks_network_above_sobel_and_explains_itself(check_cli):
    result = check_cli("bench", "-d", "sobel", "-d", "fdc-tiny", "--limit", 2, "--json", "r.json")
    report = edgehub.Report.load("r.json")
    assert report.dataset == "town"
    assert report["fdc-tiny"].ods > report["sobel"].ods > 0.7
    assert "ODS: F-measure at the best threshold for all images" in result.stdout
    assert "use the dataset bsds500" in result.stdout
