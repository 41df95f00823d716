"""Region and object scores, from edge maps to tables."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.io import savemat
from skimage.measure import label
from skimage.metrics import variation_of_information

import edgehub
from edgehub.benchmark.regions import count_ucm_regions
from edgehub.scoring.regions import ObjectScores
from tests.conftest import ALL_REPORT_ARGUMENTS
from tests.support.annotations import DISC_LABELS, compute_iou_matrix, list_masks, save_label_dataset


def build_ucm2(between_columns, between_rows):
    """Return a double-size contour map with these boundary strengths between adjacent pixels."""
    ucm2 = np.zeros((2 * len(between_columns) + 1, 2 * between_rows.shape[1] + 1), np.float32)
    ucm2[1::2, 2:-1:2], ucm2[2:-1:2, 1::2] = between_columns, between_rows
    ucm2[::2, ::2] = ndimage.maximum_filter(ucm2, 3)[::2, ::2]
    return ucm2


def compute_rand_index(first, second):
    a, b = np.triu_indices(first.size, 1)
    return np.mean((first.flat[a] == first.flat[b]) == (second.flat[a] == second.flat[b]))


@given(st.integers(0, 2**32 - 1), st.integers(2, 9), st.integers(2, 9), st.integers(1, 3))
def test_count_ucm_regions_matches_definitions(seed, height, width, annotator_count):
    rng = np.random.default_rng(seed)
    ucm2 = build_ucm2(rng.random((height, width - 1)), rng.random((height - 1, width)))
    segmentations = 7 * rng.integers(0, 4, (annotator_count, height, width))
    thresholds = np.array([0.2, 0.4, 0.6, 0.9])
    counts = count_ucm_regions(ucm2, segmentations, thresholds)

    annotated_masks = [mask for labels in segmentations for mask in list_masks(labels)]
    areas, best_ious = np.sum(annotated_masks, (1, 2)), []
    for index, threshold in enumerate(thresholds):
        predicted = label(ucm2 <= threshold, connectivity=2)[1::2, 1::2]
        best_ious.append(compute_iou_matrix(annotated_masks, list_masks(predicted)).max(1))
        rand_indices = [compute_rand_index(predicted, labels) for labels in segmentations]
        vois = [variation_of_information(predicted, labels).sum() for labels in segmentations]
        assert counts.covered_area[index] == pytest.approx(areas @ best_ious[-1])
        assert counts.pri[index] == pytest.approx(np.mean(rand_indices))
        assert counts.voi[index] == pytest.approx(np.mean(vois), abs=1e-9)
    assert counts.best_covered_area == pytest.approx(areas @ np.max(best_ious, 0))
    assert counts.total_area == segmentations.size


@pytest.mark.slow
def test_region_scores_match_official_benchmark(external_directory):
    oracle, data_dir = external_directory / "oracles/gpb-regions", external_directory / "data"
    (result,) = edgehub.score(oracle / "maps", "bsds500", data_dir=data_dir, regions=True, metrics=[])
    scores = result.regions
    covering = [scores.covering_threshold, scores.covering_ods, scores.covering_ois, scores.best_covering]
    pri = [scores.pri_threshold, scores.pri_ods, scores.pri_ois]
    voi = [scores.voi_threshold, scores.voi_ods, scores.voi_ois]
    assert covering == pytest.approx(np.loadtxt(oracle / "eval_cover.txt"), abs=1e-5)
    assert pri + voi == pytest.approx(np.loadtxt(oracle / "eval_RI_VOI.txt"), abs=1e-5)


@pytest.mark.parametrize("extension", ["mat", "png"])
def test_exact_ucm2_has_perfect_region_scores(save_image, extension):
    Path("maps").mkdir()
    for sample in edgehub.load_dataset("shapes").select(limit=2):
        (labels,) = sample.read_regions()
        ucm2 = build_ucm2(labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1])
        if extension == "mat":
            savemat(f"maps/{sample.id}.mat", {"ucm2": ucm2})
        else:
            save_image(f"maps/{sample.id}.png", np.uint8(255 * ucm2))
    scores = edgehub.score("maps", "shapes", limit=2, regions=True)["maps"].regions
    assert scores.covering_ods == pytest.approx(1)
    assert scores.pri_ods == pytest.approx(1)
    assert scores.voi_ods == pytest.approx(0)


def test_every_output_format_includes_region_scores(run_cli):
    options = "--dataset", "shapes", "--limit", 2, "--thresholds", 9, "--regions"
    result = run_cli("bench", "-d", "sobel", *options, *ALL_REPORT_ARGUMENTS)
    assert result.exit_code == 0
    scores = edgehub.Report.load("r.json")["sobel"].regions
    assert scores.best_covering >= scores.covering_ois >= scores.covering_ods > 0.6
    for text in (result.stdout, *(Path(name).read_text() for name in ("r.md", "r.tex", "index.html"))):
        assert "best covering" in text
        assert f"{scores.voi_ois:.3f}" in text
    (row,) = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert float(row["pri_ods"]) == pytest.approx(scores.pri_ods, abs=1e-6)

    blank = edgehub.bench(
        lambda image: np.zeros(image.shape[:2]), "shapes", limit=2, thresholds=9, regions=True
    )
    latex = edgehub.table(["r.json", blank], columns=["voi ods"]).to_latex()
    assert rf"\textbf{{{scores.voi_ods:.3f}}}" in latex

    without_regions = edgehub.bench("sobel", "shapes", limit=1, thresholds=9)
    assert sum("covering ODS" in title for title in edgehub.table(["r.json", without_regions]).header) == 1


def test_regions_option_rejects_dataset_of_lines(run_cli, custom_dataset):
    result = run_cli("bench", "-d", "sobel", "--dataset", custom_dataset, "--regions")
    assert result.exit_code == 2
    assert "contains lines, but no regions" in result.stderr


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(DISC_LABELS, id="labels"),
        pytest.param(np.uint16(DISC_LABELS) * 300, id="16-bit labels"),
        pytest.param(np.uint8(255 * (DISC_LABELS > 0)), id="mask"),
        pytest.param(np.uint8(255 * (DISC_LABELS == 0)), id="inverted mask"),
    ],
)
def test_bench_scores_objects_of_masks_and_label_images(save_image, labels):
    report = edgehub.bench("sobel", save_label_dataset(save_image, [labels] * 2), thresholds=9)
    assert report["sobel"].objects == ObjectScores(
        f1=1.0, count_error=0.0, matched=6, found=6, labelled=6, image_f1=(1, 1)
    )
    report.save("r.json")
    assert edgehub.Report.load("r.json")["sobel"].objects == report["sobel"].objects
    assert "object F1" in str(report)
    assert "finds 6 objects for 6 annotated" in str(report)


@pytest.mark.slow
def test_training_reports_object_scores(run_cli, save_image):
    pytest.importorskip("torch")
    dataset = save_label_dataset(save_image, [DISC_LABELS] * 2)
    options = "--steps", 1, "--set", "batch=1,crop=32,checks=1"
    result = run_cli("train", "--from", "fdc-tiny", "--dataset", dataset, *options, "-o", "run")
    assert result.exit_code == 0
    assert "object F1 1.000 (3 objects for 3)" in result.stderr
    (check,) = json.loads(Path("run/history.json").read_text())["checks"]
    assert check["object_f1"] == 1
    assert check["count_error"] == 0
