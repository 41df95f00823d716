"""Reading annotation files, and inferring their kind."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.io import savemat
from skimage.measure import label
from skimage.metrics import variation_of_information

import edgehub
from edgehub.datasets.annotations import label_components, read_annotations
from tests.support.annotations import (
    DISC_LABELS,
    STAIRCASE,
    TWO_LABELS,
    VERTICAL_LINE,
    X,
    Y,
    assert_is_vertical_boundary,
    draw_ring,
    save_label_dataset,
)

WALLS = (np.abs(X % 32 - 16) < 3) | (np.abs(Y % 32 - 16) < 3)  # they separate 5 by 4 cells


def save_disc_dataset(save_image, annotate, name="a.png", radius=40, **save_options):
    """Write a grid of discs, with the annotation that `annotate` derives from their mask."""
    pitch = 2 * radius + 22
    y, x = np.indices((256, 256)) % pitch
    mask = np.hypot(x - radius - 9, y - radius - 9) <= radius
    extent = 256 // pitch * pitch
    mask[extent:] = mask[:, extent:] = False  # no partial discs
    save_image(f"discs/images/{Path(name).stem}.png", np.uint8(40 + 170 * mask))
    save_image(f"discs/gt/{name}", annotate(mask), **save_options)
    return "discs"


def draw_contours(mask, thickness=1):
    contours = cv2.findContours(np.uint8(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, 255, thickness)


def draw_nearly_opaque_contours(mask):
    rgba = np.dstack([draw_contours(mask)] * 3 + [np.full(mask.shape, 255, np.uint8)])
    rgba[0, 0, 3] = 254
    return rgba


def draw_averaged_contours(mask):
    shifts = (0, 0), (0, 0), (0, 0), (1, 0), (9, 9)
    return np.uint8(sum(np.roll(draw_contours(mask), shift, (0, 1)) / len(shifts) for shift in shifts))


@pytest.mark.parametrize(
    "pixels",
    [
        VERTICAL_LINE,
        VERTICAL_LINE.astype(np.uint8),
        VERTICAL_LINE * np.uint8(255),
        VERTICAL_LINE * np.uint16(65535),
        ~VERTICAL_LINE,
        np.dstack([VERTICAL_LINE * np.uint8(255)] * 3),
    ],
)
def test_read_annotations_accepts_any_bit_depth_and_polarity(save_image, pixels):
    assert np.array_equal(read_annotations(save_image("a.png", pixels)), VERTICAL_LINE[None])


def test_read_annotations_extracts_label_boundaries(save_image):
    assert_is_vertical_boundary(read_annotations(save_image("a.png", TWO_LABELS))[0])


def test_read_annotations_centres_region_boundaries(save_image):
    mask = np.hypot(*(np.indices((100, 100)) - 50)) < 30
    y, x = np.nonzero(read_annotations(save_image("a.png", mask))[0])
    assert [x.mean(), y.mean()] == pytest.approx([50, 50], abs=0.25)
    assert np.hypot(x - 50, y - 50).mean() == pytest.approx(30, abs=0.25)


def test_read_annotations_rejects_graded_lines(save_image):
    graded = VERTICAL_LINE * np.linspace(20, 255, 30).astype(np.uint8)[:, None]
    with pytest.raises(edgehub.InputError, match=r"a\.png: has graded values.*annotations='lines:0\.3'"):
        read_annotations(save_image("a.png", graded))


@pytest.mark.parametrize("variable", ["groundTruth", "edges"])
@pytest.mark.parametrize(
    "matrix", [STAIRCASE, STAIRCASE > 0, STAIRCASE / 255, sparse.csc_array(STAIRCASE / 255)]
)
def test_read_annotations_accepts_mat_file_with_plain_matrix(variable, matrix):
    savemat("a.mat", {variable: matrix})
    assert np.array_equal(read_annotations(Path("a.mat")), [STAIRCASE > 0])


def test_read_annotations_accepts_mat_file_with_matrix_per_annotator():
    annotators = np.empty((1, 2), object)
    annotators[0, 0], annotators[0, 1] = STAIRCASE, draw_ring(1)
    savemat("a.mat", {"groundTruth": annotators})
    assert np.array_equal(read_annotations(Path("a.mat")), [STAIRCASE > 0, draw_ring(1) > 0])


@pytest.mark.parametrize(
    ("kind", "annotate", "options"),
    [
        ("regions", lambda mask: mask, {"radius": 7}),
        ("regions", lambda mask: mask, {"radius": 4}),
        ("regions", lambda mask: np.uint16(ndimage.label(mask)[0]), {"radius": 7}),
        ("regions", lambda mask: np.uint8(255 * mask), {"name": "a.jpg", "quality": 60}),
        ("regions", lambda mask: cv2.GaussianBlur(np.uint8(255 * mask), (5, 5), 1), {}),
        ("lines", lambda mask: draw_contours(mask, 3), {}),
        (
            "lines",
            lambda mask: np.uint8(draw_contours(mask) // 255 * np.where(np.arange(256) < 60, 1, 4)),
            {},
        ),
        ("lines", lambda mask: 255 - draw_contours(mask, 2), {"name": "a.jpg"}),
        ("lines", draw_nearly_opaque_contours, {}),
    ],
)
def test_inferred_kind_gives_accurate_detector_high_ods(save_image, run_cli, kind, annotate, options):
    dataset = save_disc_dataset(save_image, annotate, **options)
    result = run_cli("bench", "-d", "canny:sigma=1", "--dataset", dataset, "--json", "r.json")
    assert result.exit_code == 0
    assert result.stderr.count(f"read as {kind}") == 1
    report = edgehub.Report.load("r.json")
    assert report.read_settings == [f"annotations {kind}"]
    assert report.results[0].ods > (0.85 if options.get("radius", 40) < 8 else 0.9)


def test_inferred_kind_applies_to_every_file(save_image):
    thin_bar = np.pad(np.ones((3, 60), bool), ((50, 203), (50, 146)))
    save_disc_dataset(save_image, lambda mask: mask)
    dataset = save_disc_dataset(save_image, lambda mask: thin_bar, "b.png")
    _, annotations = edgehub.load_dataset(dataset).select()[1].read()
    assert annotations.sum() > 100  # the bar's perimeter, not its centreline


@pytest.mark.parametrize(
    ("annotate", "hint", "annotations"),
    [
        (lambda mask: draw_contours(mask, 10), "--annotations lines or --annotations regions", "lines"),
        (draw_averaged_contours, "--annotations lines:0.3", "lines:0.5"),
    ],
)
def test_ambiguous_annotations_require_explicit_kind(save_image, run_cli, annotate, hint, annotations):
    dataset = save_disc_dataset(save_image, annotate)
    command = "bench", "-d", "canny:sigma=1", "--dataset", dataset, "--max-dist", 0.012, "--json", "r.json"
    rejected = run_cli(*command)
    assert rejected.exit_code == 1
    assert hint in rejected.stderr
    assert run_cli(*command, "--annotations", annotations).exit_code == 0
    assert edgehub.Report.load("r.json").results[0].ods > 0.9


@pytest.mark.parametrize("options", [[], ["--annotations", "lines"]])
def test_empty_annotations_are_rejected(save_image, run_cli, options):
    result = run_cli(
        "bench", "-d", "canny", "--dataset", save_disc_dataset(save_image, np.zeros_like), *options
    )
    assert result.exit_code == 1
    assert "all empty" in result.stderr


def test_read_regions_accepts_berkeley_and_pascal_files(save_image):
    classes = np.uint16(1 + (DISC_LABELS > 0))
    for name in "ab":
        save_image(f"mats/images/{name}.png", DISC_LABELS)
    Path("mats/gt").mkdir()
    annotators = np.array([{"Segmentation": DISC_LABELS}, {"Segmentation": classes}])
    savemat("mats/gt/a.mat", {"groundTruth": annotators})
    savemat("mats/gt/b.mat", {"LabelMap": classes})
    berkeley, pascal = edgehub.load_dataset("mats").select()
    assert np.array_equal(berkeley.read_regions(), [DISC_LABELS, classes])
    assert len(np.unique(pascal.read_regions())) == 4


@given(st.integers(0, 2**32 - 1))
def test_label_components_matches_scikit_image(seed):
    values = np.random.default_rng(seed).integers(1, 4, (7, 9))
    assert variation_of_information(label_components(values), label(values, connectivity=1)).sum() == 0


@pytest.mark.parametrize(
    ("labels", "annotations", "expected_count"),
    [
        pytest.param(np.uint8(DISC_LABELS * (np.abs(X - 24) > 1)), None, 3, id="split instance"),
        pytest.param(np.uint8((DISC_LABELS > 0) * (1 + (Y > 48))), None, 6, id="two classes"),
        pytest.param(np.uint8(255 * (DISC_LABELS > 0)), "regions:light", 1, id="light background"),
        pytest.param(DISC_LABELS + 1, None, 3, id="1-based labels"),
    ],
)
def test_read_objects_counts_instances_or_components(save_image, labels, annotations, expected_count):
    (sample,) = edgehub.load_dataset(
        save_label_dataset(save_image, [labels]), annotations=annotations
    ).select()
    assert len(np.unique(sample.read_objects()[0])) - 1 == expected_count


@pytest.mark.parametrize(
    ("labels", "annotations"),
    [(np.uint8(255 * ~WALLS), "regions"), (np.uint8(label(~WALLS)), "regions"), (np.uint8(WALLS), "cells")],
)
def test_cell_wall_becomes_single_boundary(save_image, labels, annotations):
    (sample,) = edgehub.load_dataset(
        save_label_dataset(save_image, [labels]), annotations=annotations
    ).select()
    boundaries = sample.read()[1][0]
    assert boundaries[0].sum() == 4
    assert WALLS[boundaries].all()
    cell_labels = np.unique(sample.read_objects()[0])
    assert len(cell_labels) == 20
    assert cell_labels.min() > 0


def test_dark_background_keeps_both_sides_of_walls(save_image):
    dataset = save_label_dataset(save_image, [np.uint8(255 * ~WALLS)])
    (sample,) = edgehub.load_dataset(dataset, annotations="regions:dark").select()
    assert sample.read()[1][0, 0].sum() == 8
