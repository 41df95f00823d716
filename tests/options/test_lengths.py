"""Lengths, sizes and choices in the spellings that users type."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.imaging.calibration import Calibration
from edgehub.options.lengths import parse_length_mm, parse_page_size
from edgehub.options.outline import ShapeFileOptions

SQUARE = np.pad(np.zeros((20, 20), np.uint8), 15, constant_values=255)


@pytest.mark.parametrize(
    ("text", "expected_mm"),
    [
        *[("80,5mm", 80.5), ("0,125", 0.125), (" 2 CM ", 20), (".5m", 500), ("96px", 25.4), ("72pt", 25.4)],
        *[(text, 76.2) for text in ("3in", "3inch", "3 inches", '3"', "3\u2033", "3''")],
        *[(text, 0.1) for text in ("100um", "100 \u00b5m", "100\u03bcm", "100 microns", "1e-1")],
        *[('1/8"', 3.175), ("8 1/2 in", 215.9), (1e-5, 1e-5), ("5\u00a0mm", 5)],
    ],
)
def test_length_spellings_are_accepted(text, expected_mm):
    assert parse_length_mm("pen", text) == pytest.approx(expected_mm)


@pytest.mark.parametrize("text", ["", "mm", "-1", "1.2.3", "1 2", "1/0", "3 apples", "1e999", "nan", "2x3"])
def test_malformed_length_is_rejected(text):
    with pytest.raises(edgehub.UsageError, match="pen must be a length"):
        parse_length_mm("pen", text)


@pytest.mark.parametrize(
    "text", ["A4 ", "210 x 297 mm", "210\u00d7297", "21cm X 297mm", "21,0*29,7 cm", "793.7008px x 1122.52px"]
)
def test_page_spellings_are_accepted(text):
    assert parse_page_size(text) == pytest.approx((210, 297))


@pytest.mark.parametrize("text", ["8in x 10", "8 x 10in"])
def test_single_unit_applies_to_both_sides(text):
    assert parse_page_size(text) == pytest.approx((203.2, 254))


def test_fit_and_offset_spellings_are_accepted():
    assert ShapeFileOptions(fit="80\u00d750mm").fit_mm == (80, 50)
    assert ShapeFileOptions(fit="80,5mm").fit_mm == (80.5, 80.5)
    assert ShapeFileOptions(offset="\u2212100um").offset_mm == pytest.approx(-0.1)


@pytest.mark.parametrize(("text", "hint"), [("1,200mm", "as 1200 or as 1.200"), ("80,50", "80x50")])
def test_ambiguous_comma_is_rejected(text, hint):
    with pytest.raises(edgehub.UsageError, match=hint):
        ShapeFileOptions(fit=text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,65 \u00b5m/px", (0.65, 0.65, "um")),
        ("100um x 0.2mm", (0.1, 0.2, "mm")),
        ('0.01"', (0.254, 0.254, "mm")),
        ("254 DPI", (0.1, 0.1, "mm")),
    ],
)
def test_pixel_size_spellings_are_accepted(text, expected):
    assert Calibration.parse(text)[:3] == expected


def test_choices_ignore_case(check_cli, save_image):
    save_image("a.png", SQUARE)
    assert edgehub.outline("a.png", source="Artwork", range="Type").read_as == "artwork"
    check_cli("outline", "a.png", "--source", "Photo", "-d", "sobel", "-o", "a.csv")
    check_cli("outline", "a.png", "--source", "Foto", "-o", "a.csv", exit_code=2)


@pytest.mark.parametrize("text", ["none", "None"])
def test_ground_none_retains_background(check_cli, save_image, text):
    save_image("a.png", SQUARE)
    check_cli("outline", "a.png", "--ground", text, "-o", "a.csv")
    assert len(Path("a.csv").read_text().splitlines()) == 3


def test_list_with_non_ascii_name_is_read_in_ascii_locale(run_python, save_image):
    save_image("caf\u00e9 a.png", SQUARE)
    Path("list.txt").write_text("caf\u00e9 a.png\n", encoding="utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run_python("-m", "edgehub", "outline", "list.txt", "-o", "all.csv", env=environment)
    (row,) = csv.DictReader(Path("all.csv").read_text(encoding="utf-8").splitlines())
    assert row["file"] == "caf\u00e9 a.png"
