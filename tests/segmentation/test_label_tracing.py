"""Outlining of label images, masks and cut-outs, and measurement of labels on another image."""

import csv

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from skimage import data

import edgehub


def generate_voronoi_labels(count, seed=0):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:90, :120]
    distances = abs((x + 1j * y)[..., None] - rng.uniform(0, (120, 90), (count, 2)) @ (1, 1j))
    return np.where(distances.min(2) < 9, distances.argmin(2) + 1, 0)


@pytest.fixture
def edited_labels():
    labels = np.zeros((60, 80), np.uint16)
    labels[10:20, 10:30], labels[20:40, 10:30], labels[30:50, 50:60] = 7, 40_000, 300
    return labels


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_label_output_reads_back_unchanged(tmp_path, suffix):
    labels = generate_voronoi_labels(60)
    edgehub.outline(labels).save(path := tmp_path / f"labels.{suffix}")
    shapes = edgehub.outline(path)
    assert shapes.read_as == "labels"
    assert np.array_equal(shapes.labels(), labels)
    assert [shape.area for shape in shapes] == pytest.approx(np.bincount(labels.ravel())[1:], abs=2)


@pytest.mark.parametrize("seed", range(5))
def test_random_labels_give_valid_shapes_with_their_own_pixels(seed):
    labels = np.random.default_rng(seed).integers(0, 4, (12, 14))
    shapes = edgehub.outline(labels, source="labels")
    assert all(shape.polygon.is_valid for shape in shapes)
    stored = np.array([0, *(row["stored_label"] for row in shapes.table())])
    assert np.array_equal(stored[shapes.labels()], labels)


def test_diagonally_connected_label_is_one_shape():
    labels = np.pad(np.kron([[1, 2], [0, 1]], np.ones((5, 5), int)), 3)
    assert [shape.area for shape in edgehub.outline(labels)] == pytest.approx([50, 25], abs=0.1)


def test_narrow_gap_separates_objects_only_in_mask(edited_labels):
    edited_labels[40, 50:60] = 0
    assert [shape.area for shape in edgehub.outline(edited_labels)] == pytest.approx([200, 190, 400], abs=0.1)
    assert len(edgehub.outline(edited_labels, label_image=edited_labels > 0)) == 3


def test_colours_are_labels_on_request(edited_labels):
    colours = np.dstack([edited_labels >> 8, edited_labels & 255, 0 * edited_labels]).astype(np.uint8)
    assert [shape.area for shape in edgehub.outline(colours, source="labels")] == [200, 200, 400]


def test_label_image_is_measured_on_original_intensities(edited_labels):
    image = np.random.default_rng(0).integers(0, 4000, edited_labels.shape, np.uint16)
    rows = edgehub.outline(image, label_image=edited_labels, pixel_size="2um", crop=(5, 5, 70, 50)).table()
    assert [row["stored_label"] for row in rows] == [7, 300, 40_000]
    assert [row["area"] for row in rows] == [800, 800, 1600]
    expected = [image[edited_labels == label].mean() for label in (7, 300, 40_000)]
    assert [row["mean_1"] for row in rows] == pytest.approx(expected)


def test_command_measures_label_image_and_never_overwrites_it(tmp_path, monkeypatch, run_cli, edited_labels):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("cells.tif", np.full(edited_labels.shape, 1200, np.uint16))
    tifffile.imwrite("edited.tif", edited_labels)
    arguments = ["outline", "cells.tif", "--label-image", "edited.tif", "-o"]
    result = run_cli(*arguments, "cells.csv")
    assert result.exit_code == 0
    rows = csv.DictReader((tmp_path / "cells.csv").read_text().splitlines())
    assert [float(row["mean_1"]) for row in rows] == [1200] * 3
    assert run_cli(*arguments, "edited.tif", "--force").exit_code == 2
    assert np.array_equal(tifffile.imread("edited.tif"), edited_labels)


def test_invalid_labels_are_rejected(edited_labels):
    with pytest.raises(edgehub.InputError, match="is 80x60, which does not match the 9x9 image"):
        edgehub.outline(np.zeros((9, 9)), label_image=edited_labels)
    with pytest.raises(edgehub.InputError, match=r"non-negative integers, got 3\.5"):
        edgehub.outline(edited_labels / 2, source="labels")
    with pytest.raises(edgehub.UsageError, match="colours=3 conflicts with label_image"):
        edgehub.outline(edited_labels, label_image=edited_labels, colours=3)


def test_mask_that_covers_most_of_image_border_is_not_inverted():
    mask = np.zeros((121, 121), np.uint8)
    for x, y in 30 * np.mgrid[:5, :5].reshape(2, -1).T:
        cv2.circle(mask, (int(x), int(y)), 13, 255, cv2.FILLED)
    shapes = edgehub.outline(mask)
    assert shapes.read_as == "mask"
    assert len(shapes) == 25


def test_cut_out_gives_its_silhouette():
    alpha = cv2.circle(np.zeros((128, 128), np.uint8), (64, 64), 50, 255, cv2.FILLED)
    photo = data.astronaut()[::4, ::4]
    (shape,) = edgehub.outline(np.dstack([photo, alpha]))
    assert (shape.polygon ^ shapely.Point(64, 64).buffer(50)).area < 100
    with pytest.raises(edgehub.InputError, match="no transparent pixels"):
        edgehub.outline(photo, source="silhouette")
