"""Options, messages, help and completion of the command line."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import edgehub
from tests.support.discs import DISC, render_disc


@pytest.mark.parametrize(
    "options",
    [
        "-o x.svg --invert",
        "-o x.svg --thin",
        "-o x.svg --depth 16",
        "-o x.dxf --pen 1mm",
        "-o x.csv --margin 1mm",
        "-o x.npy --depth 16",
        "-o x.jpg --pixel-size 1mm",
        "-o x.png --gamma 2.2",
    ],
)
def test_detect_rejects_an_unused_option(run_cli, save_image, options):
    result = run_cli("detect", "-d", "sobel", save_image("a.png", DISC), *options.split())
    assert result.exit_code == 2
    assert f"{options.split()[2]} does nothing" in result.stderr
    assert not list(Path().glob("x*"))


@pytest.mark.parametrize("options", ["-o x.png", "-o x.csv", "-o x.png --thin"])
@pytest.mark.parametrize("name", ["canny", "sobel"])
def test_detect_logs_a_hint_for_an_empty_result(run_cli, save_image, name, options):
    command = ("detect", "-d", name, save_image("faint.png", render_disc(120, 130)), *options.split())
    result = run_cli(*command)
    assert result.exit_code == 0
    assert "faint.png: no " in result.stderr
    assert "try a lower --threshold" in result.stderr
    result = run_cli(*command, "--threshold", 0.02)
    assert result.exit_code == 0
    assert result.stderr == ""


def test_detect_counts_the_blank_pages_of_a_stack(run_cli):
    tifffile.imwrite("a.tif", np.stack([DISC, DISC * 0, DISC * 0, DISC, DISC]), photometric="minisblack")
    result = run_cli("detect", "-d", "canny", "a.tif", "-o", "x.tif")
    assert result.exit_code == 0
    assert "in 2 of 5 pages, no edge" in result.stderr
    assert [len(edgehub.trace("a.tif", "canny", frame=frame)) for frame in (0, 1)] == [1, 0]


def test_pixel_size_overrides_the_file_calibration(run_cli, save_image):
    save_image("a.png", DISC, dpi=(300, 300))
    assert run_cli("detect", "-d", "canny", "a.png", "-o", "a.csv", "--pixel-size", "2x0.5um").exit_code == 0
    table = np.genfromtxt("a.csv", delimiter=",", names=True)
    assert np.ptp(table["x_um"]) == pytest.approx(160, rel=0.003)
    assert np.ptp(table["y_um"]) == pytest.approx(40, rel=0.003)


def test_help_groups_the_options(run_cli):
    exit_code, text, _ = run_cli("detect", "--help")
    assert exit_code == 0
    assert text.index("Output file and page:") < text.rindex("--pen ") < text.index("Reading images:")


def test_list_includes_the_formats(run_cli):
    result = run_cli("list", "--json")
    assert result.exit_code == 0
    assert {"svg", "png"} < {entry["name"] for entry in json.loads(result.stdout)["formats"]}


def test_compare_writes_a_sheet_with_the_image_and_the_maps(run_cli, save_image, rgb_image):
    result = run_cli("compare", save_image("a.png", rgb_image), "-d", "canny", "-d", "sobel")
    assert result.exit_code == 0
    assert result.stdout == "a.compare.png\n"
    sheet = np.asarray(Image.open("a.compare.png"))
    canny_map = np.dstack([255 * edgehub.detect(rgb_image, "canny")] * 3).astype(np.uint8)
    for expected in (rgb_image, canny_map):
        assert cv2.matchTemplate(sheet, expected, cv2.TM_SQDIFF_NORMED).min() < 1e-4
    assert run_cli("compare", "a.png", "-o", "a.png", "--force").exit_code == 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [("edgehub be", "bench"), ("edgehub detect -d fdc-t", "fdc-tiny"), ("edgehub fdc tr", "train")],
)
def test_shell_completion_completes_commands_and_detectors(run_cli, monkeypatch, line, expected):
    monkeypatch.setenv("_EDGEHUB_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", line)
    monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
    result = run_cli()
    assert result.exit_code == 0
    assert result.stdout.split() == [expected]
