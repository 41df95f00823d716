"""`--features`, `Shapes.measure_features` and the overlay's annotations."""

import csv
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely
from PIL import Image
from shapely import affinity

import edgehub
from edgehub.imaging.calibration import Calibration, Georeference
from tests.support.parts import make_disc, outline_by_threshold, render_part

SHAPE = (200, 260)
CHAMFER_HEIGHT = 80 * np.tan(np.radians(30))
PLATE = shapely.Polygon([(-100, -60), (100, -60), (100, 60 - CHAMFER_HEIGHT), (20, 60), (-100, 60)])
PLATE -= make_disc(-50, 0, 25) | make_disc(40, -20, 8)


def position_part(geometry, angle=11):
    """Rotate a part clockwise as displayed, and move its origin to (130, 100)."""
    return affinity.translate(affinity.rotate(geometry, angle, origin=(0, 0)), 130, 100)


def get_values(rows, kind, column):
    return sorted(row[column] for row in rows if row["kind"] == kind)


def read_colour_mask(path, colour):
    return (abs(np.asarray(Image.open(path), int) - colour) < 70).all(2)


@pytest.mark.parametrize("seed", range(4))
def test_textured_plate_is_gauged(seed):
    angle = 5 + 7 * seed
    image = render_part(position_part(PLATE, angle), SHAPE, blur=1.1, noise=3, texture=8, seed=seed)
    rows = outline_by_threshold(image, Calibration.parse("0.1mm")).measure_features()
    assert get_values(rows, "circle", "diameter") == pytest.approx([1.6, 5], abs=0.02)
    expected_lengths = np.array([120 - CHAMFER_HEIGHT, 2 * CHAMFER_HEIGHT, 120, 120, 200]) / 10
    assert get_values(rows, "line", "length") == pytest.approx(expected_lengths, abs=0.04)
    assert get_values(rows, "line", "turn") == pytest.approx([30, 60, 90, 90, 90], abs=0.15)
    longest = max(rows, key=lambda row: row["length"])
    assert longest["angle"] == pytest.approx(180 - angle, abs=0.1)
    hole = max(rows, key=lambda row: row["diameter"] or 0)
    expected_centre = np.array(position_part(shapely.Point(-50, 0), angle).coords[0]) / 10
    assert (hole["centre_x"], hole["centre_y"]) == pytest.approx(expected_centre, abs=0.01)
    assert len(rows) == 7
    assert all(0 < row["residual"] < 0.02 and row["unit"] == "mm" for row in rows)


def test_fillets_and_slot_are_tangent_arcs():
    slot = shapely.LineString([(-40, 0), (40, 0)]).buffer(15, quad_segs=64)
    part = shapely.box(-80, -40, 80, 40).buffer(12, quad_segs=64) - slot
    rows = outline_by_threshold(render_part(position_part(part), SHAPE, blur=0.8)).measure_features()
    assert get_values(rows, "arc", "diameter") == pytest.approx([24] * 4 + [30] * 2, abs=0.4)
    assert get_values(rows, "arc", "angle") == pytest.approx([90] * 4 + [180] * 2, abs=1)
    assert get_values(rows, "line", "length") == pytest.approx([80] * 4 + [160] * 2, abs=0.4)
    assert [row["turn"] for row in rows] == pytest.approx([0] * 12, abs=1)
    assert [row["hole"] for row in rows] == [0] * 8 + [1] * 4


def test_flat_in_hole_has_concave_corners():
    part = make_disc(0, 0, 80) - (make_disc(0, 0, 40) & shapely.box(-50, -50, 32, 50))
    rows = outline_by_threshold(render_part(position_part(part), SHAPE)).measure_features()
    assert get_values(rows, "arc", "diameter") == pytest.approx([80], abs=0.1)
    assert get_values(rows, "line", "length") == pytest.approx([48], abs=0.3)
    assert [row["turn"] for row in rows[1:]] == pytest.approx([-36.87] * 2, abs=0.3)


@pytest.mark.parametrize(
    ("calibration", "expected_diameter"),
    [
        (Calibration(0.1, 0.2, "mm"), 12),
        # At 60 degrees north, 1e-5 degrees of longitude are 0.558 m, and of latitude 1.114 m.
        (
            Calibration.from_georeference(
                Georeference((1e-5, 0, 10, 0, -1e-5, 60), 4326, "deg", pyproj.CRS(4326).to_wkt())
            ),
            66.9,
        ),
    ],
)
def test_circle_is_found_with_non_square_pixels(calibration, expected_diameter):
    image = render_part(position_part(affinity.scale(make_disc(0, 0, 30), 2, 1), 0), SHAPE)
    (row,) = outline_by_threshold(image, calibration).measure_features()
    assert row["kind"] == "circle"
    assert row["diameter"] == pytest.approx(expected_diameter, rel=0.002)


def test_out_of_round_hole_is_one_circle_with_residual():
    part = shapely.box(-80, -70, 80, 70) - affinity.scale(make_disc(0, 0, 50), 1.03, 0.97)
    rows = outline_by_threshold(render_part(position_part(part), SHAPE)).measure_features()
    (hole,) = (row for row in rows if row["hole"])
    assert hole["kind"] == "circle"
    assert (hole["diameter"], hole["residual"]) == pytest.approx((100, 1.5 / 2**0.5), abs=0.1)


def test_image_border_is_not_a_feature():
    shapes = outline_by_threshold(render_part(shapely.box(-9, 49.5, 79.5, 99.5), SHAPE))
    assert get_values(shapes.measure_features(), "line", "length") == pytest.approx([50, 80, 80], abs=0.2)
    assert shapes[:0].measure_features() == []


def test_command_writes_feature_rows_and_dimensions(check_cli, save_image):
    save_image("a.png", render_part(position_part(PLATE), SHAPE))
    command = "outline", "a.png", "--source", "artwork", "--pixel-size", "0.1mm", "--features", "-o"
    check_cli(*command, "a.csv")
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    diameters = sorted(float(row["diameter"]) for row in rows if row["kind"] == "circle")
    assert len(rows) == 7
    assert diameters == pytest.approx([1.6, 5], abs=0.01)
    check_cli(*command, "check.png", "--overlay")
    assert read_colour_mask("check.png", (255, 130, 255)).sum() > 500
    for name in ("b.png", "b.svg", "b.geojson"):
        assert "--features" in check_cli(*command, name, exit_code=2).stderr


def test_labels_do_not_hide_small_shapes_and_can_be_omitted():
    dots = shapely.union_all([make_disc(x, y, 4) for x in range(30, 240, 40) for y in (50, 150)])
    shapes = outline_by_threshold(render_part(dots, SHAPE))
    shapes.save("labelled.png", overlay=True)
    shapes.save("plain.png", overlay=True, no_labels=True)
    is_text = (np.asarray(Image.open("labelled.png")) != np.asarray(Image.open("plain.png"))).any(2)
    assert not is_text[shapes.labels() > 0].any()
    for shape in shapes:
        x, y = np.rint(shape.polygon.centroid.coords[0]).astype(int)
        assert is_text[y - 20 : y + 20, x - 20 : x + 20].sum() > 15
    assert not read_colour_mask("plain.png", (255, 255, 0)).any()
    with pytest.raises(edgehub.UsageError, match="no_labels"):
        shapes.save("labels.png", no_labels=True)
