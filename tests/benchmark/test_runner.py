"""Running the benchmark: caching, failures, marks, the overwrite policy and argument checks."""

import json
import pickle
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub._utils.concurrency import WorkerPool
from edgehub._utils.filesystem import get_cache_directory
from edgehub.benchmark import runner
from edgehub.scoring import boundary
from tests.conftest import ALL_REPORT_ARGUMENTS

DETECTOR_TEMPLATE = """
import edgehub
class Custom(edgehub.Detector):
    trained_on = {trained_on}
    def detect(self, image):
        return {expression}
"""


def write_detector(expression, trained_on=()):
    Path("custom.py").write_text(DETECTOR_TEMPLATE.format(expression=expression, trained_on=trained_on))
    return "custom.py:Custom"


def detect_dim_red(image):
    return image[..., 0] // 4


def test_cache_skips_only_unchanged_images(custom_dataset, monkeypatch, save_image):
    calls, count_matches = [], boundary.count_matches

    def record_call(*arguments):
        calls.append(arguments)
        return count_matches(*arguments)

    def count_cache_misses(**options):
        calls.clear()
        edgehub.bench(detector, custom_dataset, **options)
        return len(calls)

    monkeypatch.setattr(boundary, "count_matches", record_call)
    detector = write_detector("image[..., 0]")
    assert count_cache_misses(limit=3) == 3
    assert count_cache_misses() == 1
    assert count_cache_misses() == 0
    assert count_cache_misses(max_dist=0.02) == 4
    write_detector("image[..., 1]")
    assert count_cache_misses() == 4
    save_image(f"{custom_dataset}/gt/0.png", edgehub.read_image(f"{custom_dataset}/gt/1.png"))
    assert count_cache_misses() == 1
    for path in get_cache_directory().rglob("*.counts"):
        path.write_bytes(path.read_bytes()[:200])
    assert count_cache_misses() == 4


def test_cache_recomputes_entry_with_flipped_bit(custom_dataset):
    expected = edgehub.bench("sobel", custom_dataset)["sobel"].curve
    entries = list(get_cache_directory().rglob("*.counts"))
    assert len(entries) == 4
    for path in entries:
        data = bytearray(path.read_bytes())
        data[20 * 32 + 1] ^= 1
        path.write_bytes(data)
    assert edgehub.bench("sobel", custom_dataset)["sobel"].curve == expected


def test_failing_detector_does_not_abort_other_rows(custom_dataset, run_cli):
    detectors = "-d", write_detector("1 / 0"), "-d", "sobel"
    result = run_cli("bench", *detectors, "--dataset", custom_dataset, "--json", "r.json", "--report", "page")
    assert result.exit_code == 1
    assert "Custom failed" in result.stdout
    failed, scored = json.loads(Path("r.json").read_text())["results"]
    assert failed["ods"] is None
    assert "ZeroDivisionError" in failed["error"]
    assert scored["ods"] > 0.5
    assert edgehub.Report.load("r.json").to_json() == Path("r.json").read_text()


def test_marks_appear_in_every_output(run_cli):
    detector = write_detector("image[..., 0]", trained_on=("shapes:train",))
    options = ["--split", "all", "--limit", 26, "--thresholds", 3, "--multiscale", "--max-side", 100]
    result = run_cli(
        "bench", "-d", detector, "--dataset", "shapes", *options, *ALL_REPORT_ARGUMENTS, "--bdry", "bdry"
    )
    assert result.exit_code == 0
    contents = [Path(name).read_text() for name in ("r.json", "r.csv", "r.md", "r.tex", "index.html")]
    bdry_name = next(Path("bdry").glob("*_bdry.txt")).name.replace("_", " ")
    for text in (result.stdout, *contents, bdry_name):
        for mark in ("subset", "trained on this split", "multiscale", "max-side 100"):
            assert mark in text
    assert edgehub.bench(detector, "shapes", thresholds=3)["Custom"].marks == []


def test_clear_lead_is_significant_and_interval_contains_ods():
    report = edgehub.bench(["canny", "canny:sigma=12"], "shapes", thresholds=9, metrics=[])
    low, high = report["canny"].ods_interval
    assert low < report["canny"].ods < high < low + 0.2
    assert report.lead.best == "canny"
    assert report.lead.p_value < 0.01


def test_p_value_has_lower_bound_on_few_images():
    assert edgehub.bench(["canny", "canny:sigma=12"], "shapes", limit=3).lead.p_value == 0.25


def test_p_value_of_identical_detectors_is_one():
    assert edgehub.bench(["canny", "canny"], "shapes", limit=8, thresholds=9).lead.p_value == 1


def test_max_dist_is_stored_with_its_unit(run_cli):
    result = run_cli("bench", "-d", "sobel", "--limit", 1, "--max-dist", "2.0px", "--json", "r.json")
    assert result.exit_code == 0
    assert "tolerance 2px" in result.stdout
    assert edgehub.Report.load("r.json").protocol.max_dist == "2px"


def test_max_dist_in_pixels_requires_unit(run_cli):
    result = run_cli("bench", "-d", "sobel", "--max-dist", "2")
    assert result.exit_code == 2
    assert "--max-dist 2 is invalid" in result.stderr
    assert "as in 2px" in result.stderr


def test_save_maps_does_not_overwrite_foreign_file(custom_dataset, save_image, rgb_image):
    original = save_image("saved/sobel/1.png", rgb_image).read_bytes()
    with pytest.raises(edgehub.UsageError, match=r"1\.png.*force"):
        edgehub.bench("sobel", custom_dataset, save_maps="saved")
    assert Path("saved/sobel/1.png").read_bytes() == original


@pytest.mark.parametrize(
    "output",
    [
        "--json r.json",
        "--csv r.csv",
        "--latex r.tex",
        "--report r",
        "--bdry r",
        "--save-maps r",
        "--grid r.png",
    ],
)
def test_only_equivalent_run_overwrites_results(custom_dataset, run_cli, save_image, rgb_image, output):
    def run_bench(*options, limit=2, thresholds=9):
        command = f"bench -d sobel --dataset {custom_dataset} --limit {limit} --thresholds {thresholds}"
        return run_cli(*command.split(), *output.split(), *options)

    def assert_is_rejected(result):
        assert result.exit_code == 2
        assert "--force" in result.stderr

    assert run_bench().exit_code == 0
    assert run_bench().exit_code == 0
    assert_is_rejected(run_bench(limit=1))
    assert_is_rejected(run_bench(thresholds=5))
    assert_is_rejected(run_bench("--crisp"))
    save_image(f"{custom_dataset}/images/0.png", rgb_image[:120, :160])
    assert_is_rejected(run_bench())
    assert run_bench("--force").exit_code == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda: edgehub.bench("sobel"),
        lambda: edgehub.bench(3, "shapes"),
        lambda: edgehub.bench([3], "shapes"),
        lambda: edgehub.bench("sobel", "shapes", limit="2"),
        lambda: edgehub.bench("sobel", "shapes", thresholds=2.5),
        lambda: edgehub.bench("sobel", "shapes", metrics=[["dsc"]]),
        lambda: edgehub.bench("sobel", "shapes", labels=[1]),
        lambda: edgehub.bench("sobel", "shapes", max_dist="wide"),
        lambda: edgehub.bench("sobel", "shapes", invert=True),
        lambda: edgehub.score([1, 2], "shapes"),
        lambda: edgehub.score({"a": None}, "shapes"),
        lambda: edgehub.score("maps", "shapes", treshold=3),
        lambda: edgehub.Scorer(0.01),
        lambda: edgehub.Scorer().update(None, None),
        lambda: edgehub.Scorer().merge(1),
        lambda: edgehub.table([1]),
        lambda: edgehub.compare(np.zeros((9, 9)), "sobel", max_side="9"),
        lambda: edgehub.load_dataset(None),
        lambda: edgehub.load_dataset("shapes", range=("a", None)),
        lambda: edgehub.load_dataset("shapes").select(limit="2"),
    ],
)
def test_invalid_argument_raises_usage_error(call):
    with pytest.raises(edgehub.UsageError):
        call()


def test_jobs_contain_no_path_objects(custom_dataset, monkeypatch):
    """A Linux worker cannot unpickle a Windows path."""
    payloads = []

    class RecordingPool(WorkerPool):
        def map(self, function, items):
            for item in items:
                payloads.append(pickle.dumps((function, item)))
                yield function(item)

    monkeypatch.setattr(runner, "open_pool", lambda cluster: nullcontext(RecordingPool(None, 1)))
    dataset = Path(custom_dataset)
    edgehub.score(dataset / "gt", dataset, detectors=[detect_dim_red], limit=1, save_maps=Path("saved"))
    assert [b"pathlib" in payload for payload in payloads] == [False, False]
