"""The stored formats of results. `results-N.json` was written with schema N, the third by release 0.3.0."""

import json
import math
from pathlib import Path

import pytest

import edgehub
from tests.conftest import REPOSITORY_ROOT

RESULTS_2 = REPOSITORY_ROOT / "tests/files/results-2.json"
RESULTS_3 = REPOSITORY_ROOT / "tests/files/results-3.json"
REGION_KEYS = [
    *("covering_ods", "covering_ois", "best_covering", "pri_ods", "pri_ois", "voi_ods", "voi_ois"),
    *("covering_threshold", "pri_threshold", "voi_threshold"),
]


def test_json_keys_are_stable():
    stored = json.loads(edgehub.Report.load(RESULTS_3).to_json())
    assert list(stored) == [
        *("schema", "dataset", "split", "full_size", "protocol", "environment", "results", "lead", "caveat"),
        *("skipped", "published", "ids", "reading", "cited", "images_checksum", "degradations"),
    ]
    assert list(stored["protocol"]) == ["max_dist", "thresholds", "nms", "thinning"]
    assert list(stored["lead"]) == ["best", "runner_up", "margin", "p_value"]
    result = stored["results"][0]
    assert list(result) == [
        *("detector", "ods", "ois", "ap", "r50", "ods_interval", "threshold", "latency_ms", "metrics"),
        *("trained_on", "marks", "settings", "error", "eval_bdry", "curve", "images", "runs_on", "outdated"),
        *("regions", "objects", "degraded", "is_segmenter"),
    ]
    assert list(result["regions"]) == REGION_KEYS
    assert list(result["objects"]) == ["f1", "count_error", "matched", "found", "labelled", "image_f1"]


def test_new_run_stores_stable_keys_in_nested_dictionaries():
    stored = json.loads(edgehub.bench("sobel", "shapes", limit=1, thresholds=3).to_json())
    (result,) = stored["results"]
    assert list(result["metrics"]) == ["crispness", "dsc", "psnr", "ssim"]
    assert list(result["settings"]) == ["max_side", "plugin", "nms"]
    assert list(result["runs_on"]) == ["runtime", "precision", "device"]
    assert {"date", "edgehub", "python", "numpy", "system", "cpu", "cores", "device"} <= set(
        stored["environment"]
    )


def test_csv_keys_are_stable():
    header = edgehub.table(RESULTS_3).to_csv().splitlines()[0]
    assert header.split(",") == [
        *("detector", "ods", "ois", "ap", "r50", "threshold", "latency_ms", "ods_low", "ods_high"),
        *(
            "crispness",
            "dsc",
            "psnr",
            "ssim",
            *REGION_KEYS,
            "object_f1",
            "count_error",
            "mean_object_f1",
            "trained_on",
            "notes",
        ),
        *("error", "dataset", "split", "images", "protocol", "environment", "runs_on"),
    ]


def test_schema_3_file_migrates_without_changing_any_value():
    expected = json.loads(RESULTS_3.read_text()) | {"schema": 4, "degradations": []}
    for result in expected["results"]:
        result |= {"degraded": [], "is_segmenter": False}
        if result["objects"]:
            result["objects"]["image_f1"] = []
    report = edgehub.Report.load(RESULTS_3)
    assert json.loads(report.to_json()) == expected
    assert math.isnan(report["sobel"].objects.mean_f1)
    assert "mean object F1" not in edgehub.table(report).header


def test_schema_4_file_round_trips_exactly():
    path = REPOSITORY_ROOT / "tests/files/results-4.json"
    report = edgehub.Report.load(path)
    assert report.to_json() == path.read_text()
    assert [scores.strength for scores in report["sobel"].degraded] == [1, 2, 4]


def test_schema_3_file_loads_into_expected_attributes():
    report = edgehub.Report.load(RESULTS_3)
    assert report.expected_image_count == 2
    assert report.read_settings == ["annotations regions"]
    assert math.isnan(report["broken"].ods)
    point = report["sobel"].curve[1]
    assert [point.threshold, point.recall, point.precision, point.f] == [0.5, 0.3, 1.0, 0.461538]
    (published,) = report.cited_rows
    assert [published.ods, published.ois, published.ap] == [0.747, 0.76, 0.81]
    assert published.source == "Other_bdry.txt"


def test_provenance_key_equals_that_of_release_0_3_0():
    """Outputs store this key, so a rerun could not overwrite them if it changed."""
    assert edgehub.Report.load(RESULTS_2).compute_provenance_key() == "5ca333a263c9c415"
    report = edgehub.Report.load(RESULTS_3)
    assert report.compute_provenance_key() == "571baa2b4fa01d62"
    assert report.compute_provenance_key({"a": ["subset", "multiscale"]}) == "0dca00428997277f"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not an edgehub"),
        ("[]", "not an edgehub"),
        ('{"schema": 3}', "not an edgehub"),
        ('{"schema": 5}', "schema 5"),
    ],
)
def test_load_rejects_other_files(text, message):
    Path("other.json").write_text(text)
    with pytest.raises(edgehub.InputError, match=message):
        edgehub.Report.load("other.json")


def test_schema_2_scores_on_custom_lines_are_marked_outdated(custom_dataset):
    report = edgehub.bench("sobel", custom_dataset, limit=1, thresholds=3)
    Path("old.json").write_text(json.dumps(json.loads(report.to_json()) | {"schema": 2}))
    old_row, new_row = edgehub.table(["old.json", report]).rows
    assert "annotations not thinned" in old_row[-1]
    assert "annotations not thinned" not in new_row[-1]
