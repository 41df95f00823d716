"""Scoring on noisy, blurred and compressed images."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import edgehub
from edgehub.benchmark.degradations import Degradation, parse_degradations
from edgehub.benchmark.reports.plots import plot_degradations
from tests.conftest import ALL_REPORT_ARGUMENTS

FAST_OPTIONS = {"limit": 1, "thresholds": 9, "metrics": []}


def test_noise_has_stated_sigma_and_depends_only_on_sample_id():
    image, noise = np.full((100, 100, 3), 128, np.uint8), Degradation("noise", 20)
    noisy = noise.degrade_image(image, "a")
    assert (noisy.mean(), noisy.std()) == pytest.approx((128, 20), abs=0.3)
    np.testing.assert_array_equal(noisy, noise.degrade_image(image, "a"))
    assert not np.array_equal(noisy, noise.degrade_image(image, "b"))


def test_blur_matches_scipy(rgb_image):
    expected = ndimage.gaussian_filter(rgb_image.astype(float), (2, 2, 0), mode="mirror")
    np.testing.assert_allclose(Degradation("blur", 2).degrade_image(rgb_image, "a"), expected, atol=0.6)


@pytest.mark.parametrize("kind", ["noise", "blur", "jpeg"])
@pytest.mark.parametrize("is_float_grey", [False, True])
def test_error_grows_with_strength_and_format_is_preserved(rgb_image, kind, is_float_grey):
    image = rgb_image[..., 0] / np.float32(255) if is_float_grey else rgb_image
    degraded = [degradation.degrade_image(image, "a") for degradation in parse_degradations([kind])]
    mild, medium, severe = (np.abs(pixels.astype(float) - image).mean() for pixels in degraded)
    assert 0 < mild < medium < severe
    assert {(pixels.shape, pixels.dtype) for pixels in degraded} == {(image.shape, image.dtype)}


def test_degraded_score_equals_score_on_degraded_files(custom_dataset, save_image):
    clean = edgehub.bench("sobel", custom_dataset, **FAST_OPTIONS)["sobel"]
    result = edgehub.bench("sobel", custom_dataset, degrade="noise", **FAST_OPTIONS)["sobel"]
    path = f"{custom_dataset}/images/0.png"
    save_image(path, Degradation("noise", 40).degrade_image(edgehub.read_image(path), "0"))
    expected = edgehub.bench("sobel", custom_dataset, **FAST_OPTIONS)["sobel"]
    assert result.ods == clean.ods
    assert [scores.strength for scores in result.degraded] == [10, 20, 40]
    assert result.degraded[2].ods == expected.ods < clean.ods


def test_every_output_includes_degraded_scores(check_cli, custom_dataset):
    options = "--dataset", custom_dataset, "--limit", 1, "--thresholds", 9, "--degrade-plot", "plot.svg"
    degrade = "--degrade", "JPEG, blur", "--degrade", "noise"
    result = check_cli("bench", "-d", "sobel", *options, *degrade, *ALL_REPORT_ARGUMENTS)
    report = edgehub.Report.load("r.json")
    assert report.to_json() == Path("r.json").read_text()
    scores = [entry.ods for entry in report["sobel"].degraded]
    assert len(scores) == 9
    for text in (result.stdout, *(Path(name).read_text() for name in ("r.md", "r.tex", "index.html"))):
        assert "blur 4" in text
        assert f"{scores[5]:.3f}" in text
    assert "against the strength of each degradation" in Path("index.html").read_text()
    assert "<svg" in Path("plot.svg").read_text()
    (row,) = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert float(row["jpeg_5_ods"]) == pytest.approx(scores[8], abs=1e-6)
    (line,) = plot_degradations(report).axes[1].lines
    assert list(line.get_ydata()) == [report["sobel"].ods, *scores[3:6]]


def test_plain_run_does_not_overwrite_degraded_results(custom_dataset):
    edgehub.bench("sobel", custom_dataset, degrade=["blur"], **FAST_OPTIONS).save("r.json")
    with pytest.raises(edgehub.UsageError, match="force"):
        edgehub.bench("sobel", custom_dataset, **FAST_OPTIONS).save("r.json")


def test_table_joins_runs_with_different_degradations(custom_dataset):
    saved = edgehub.score(f"{custom_dataset}/gt", custom_dataset, **FAST_OPTIONS)
    blurred = edgehub.bench("sobel", custom_dataset, degrade="blur", **FAST_OPTIONS)
    table = edgehub.table([saved, blurred], columns=["blur 1"])
    assert [row[1] for row in table.rows] == ["-", f"{blurred['sobel'].degraded[0].ods:.3f}"]
    assert any("blur: sigma in pixels" in note for note in table.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench -d sobel --degrade noise,blurr", "blurr"),
        ("bench -d sobel --degrade-plot plot.png", "set --degrade"),
        ("bench -d sobel --degrade blur --degrade-plot plot.txt", "figure format"),
        ("score own/gt --degrade blur", "saved maps are not degraded"),
    ],
)
def test_invalid_degradation_arguments_are_rejected(check_cli, custom_dataset, arguments, message):
    assert message in check_cli(*arguments.split(), "--dataset", custom_dataset, exit_code=2).stderr
