"""Measurement of objects on a photographed sheet of paper."""

import io
import re

import ezdxf
import ezdxf.path
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

import edgehub
from edgehub.datasets.shapes import generate_scene
from edgehub.segmentation.sheet.completion import complete_ring
from edgehub.segmentation.sheet.detection import detect_sheet
from tests.support.sheets import (
    compute_hausdorff_distance,
    convert_to_millimetres,
    generate_sheet_photo,
    render_scene,
)

SHADOW_WARNING = "indistinguishable from its shadow"
A4, PAPER = (210, 297), (shapely.box(0, 0, 297, 210), 225)
PLATE = (shapely.box(100, 80, 200, 130), 30)


class DarkPixels(edgehub.Segmenter):
    """Selects the dark pixels in a box. Like a network, it fills holes and misses thin parts."""

    takes = "grey"
    accepts_prompts = True

    def segment(self, image, prompts):
        left, top, width, height = map(int, prompts.boxes[0])
        window, mask = np.s_[top : top + height, left : left + width], np.zeros(image.shape, bool)
        mask[window] = ndimage.binary_opening(ndimage.binary_fill_holes(image[window] < 0.2), iterations=4)
        return mask


def outline_scene(*layers, **options):
    return edgehub.outline(render_scene(*layers), sheet="a4", segmenter=DarkPixels(), **options)


@pytest.fixture(scope="module")
def sheet_photo():
    return generate_sheet_photo(2)


@pytest.mark.network
def test_tool_on_tilted_sheet_is_measured_without_its_shadow(sheet_photo, caplog):
    photo, expected = sheet_photo
    shapes = edgehub.outline(photo, sheet="a4")
    assert len(shapes) == 1
    assert len(shapes[0].holes) == len(expected.interiors)
    assert compute_hausdorff_distance(convert_to_millimetres(shapes), expected) < 0.3
    assert SHADOW_WARNING not in caplog.text


@pytest.mark.network
def test_outline_that_is_hidden_by_shadow_is_interpolated_with_warning(caplog):
    photo, expected = generate_sheet_photo(1, deep_shadow=True)
    shapes = edgehub.outline(photo, sheet="a4")
    assert compute_hausdorff_distance(convert_to_millimetres(shapes), expected) < 1
    assert SHADOW_WARNING in caplog.text


@pytest.mark.parametrize("start_index", [0, 50, 170])
def test_complete_ring_restores_hidden_corner_side_and_arc(start_index):
    expected = shapely.box(0, 0, 120, 60) | shapely.Point(120, 30).buffer(30, 64)
    points = shapely.get_coordinates(expected.exterior.interpolate(np.arange(expected.length))) @ (1, 1j)
    points = np.roll(points, start_index)
    is_visible = abs(points[:, None] - [0, 70 + 60j, 150 + 30j]).min(1) > 12
    displaced, stds = points + (3 + 3j) * ~is_visible, np.where(is_visible, 0.15, 2)
    completed = complete_ring(displaced, stds, is_visible, lambda curve: np.zeros(len(curve)))
    actual = shapely.Polygon(np.column_stack([completed.real, completed.imag]))
    assert compute_hausdorff_distance(actual, expected) < 0.3


def test_small_holes_wire_and_part_near_edge_have_their_sizes():
    diameters = [1.2, 1.5, 1.8]
    holes = shapely.buffer(shapely.points([120, 150, 180], [105] * 3), np.divide(diameters, 2))
    plate = (PLATE[0] | shapely.box(200, 100, 240, 101)) - shapely.union_all(holes)
    part = shapely.box(2, 150, 32, 180)
    shapes = outline_scene(PAPER, (plate, 30), (part, 30))
    actual_plate, actual_part = (convert_to_millimetres(shapes, index) for index in range(len(shapes)))
    areas = sorted(shapely.Polygon(ring).area for ring in actual_plate.interiors)
    assert 2 * np.sqrt(np.divide(areas, np.pi)) == pytest.approx(diameters, abs=0.12)
    assert (actual_plate & shapely.box(210, 0, 230, 210)).area / 20 == pytest.approx(1, abs=0.1)
    assert actual_part.bounds == pytest.approx(part.bounds, abs=0.15)


@pytest.mark.parametrize("bounds", [(-20, 90, 110, 115), (140, -15, 165, 225)])
def test_overhang_is_included(bounds):
    (row,) = outline_scene(PAPER, (shapely.box(*bounds), 20)).table()
    assert row["area"] == pytest.approx(shapely.box(*bounds).area, rel=0.01)


@pytest.mark.parametrize(
    "layers",
    [
        [(shapely.box(-40, -28, 337, 238), 150), PAPER, PLATE],
        [
            (shapely.box(-60, -60, 357, 270), 8),
            (shapely.box(-40, -28, 337, 238), 245),
            (PAPER[0], 120),
            PLATE,
        ],
        [(shapely.box(-15, -10, 325, 220), 120), PAPER, (shapely.box(285, 60, 315, 150), 180), PLATE],
        [PAPER, (shapely.box(60, 50, 208.5, 155), 110)],
    ],
    ids=["mat", "light box", "clipboard", "plate with the page's proportions"],
)
def test_detect_sheet_selects_paper_among_nested_quadrilaterals(layers):
    expected = (np.array([(0, 0), (297, 0), (297, 210), (0, 210)]) + 60) * 3 - 0.5
    assert detect_sheet(render_scene(*layers), A4).corners == pytest.approx(expected, abs=0.5)


def test_two_sheets_are_rejected_with_crops_that_select_each():
    image = render_scene((shapely.box(-20, 0, 128.5, 210), 225), (shapely.box(170, 10, 304, 199.5), 225))
    with pytest.raises(edgehub.InputError, match="2 quadrilaterals") as error:
        detect_sheet(image, A4)
    crops = [tuple(map(int, crop)) for crop in re.findall(r"(\d+),(\d+),(\d+),(\d+)", str(error.value))]
    areas = [detect_sheet(image[y : y + h, x : x + w], A4).image_area / 9 for x, y, w, h in crops]
    assert areas == pytest.approx([148.5 * 210, 134 * 189.5], rel=0.005)


def test_page_never_rescales_measured_object(tmp_path):
    shapes = outline_scene(PAPER, PLATE)
    for page in ("a4", "a5", "a2"):
        shapes.save(tmp_path / "plate.dxf", page=page)
        (ring,) = ezdxf.readfile(tmp_path / "plate.dxf").modelspace()
        points = np.array(list(ezdxf.path.make_path(ring).flattening(0.01)))
        assert np.ptp(points, axis=0)[:2] == pytest.approx((100, 50), abs=0.15)
    with pytest.raises(edgehub.InputError, match="do not fit on the page"):
        shapes.save(tmp_path / "plate.svg", page="80x80mm", cut=True)


def test_sheet_is_detected_in_portrait_orientation():
    assert detect_sheet(np.rot90(render_scene(PAPER, PLATE)), A4[::-1]).size_mm == A4


@pytest.mark.network
def test_dxf_of_sheet_is_in_millimetres(run_cli, sheet_photo):
    photo, expected = sheet_photo
    Image.open(io.BytesIO(photo)).save("tool.png")
    assert run_cli("outline", "tool.png", "--sheet", "a4", "-o", "tool.dxf").exit_code == 0
    *_, outer_ring = ezdxf.readfile("tool.dxf").modelspace()
    polygon = shapely.Polygon([(x, 210 - y) for x, y, _ in ezdxf.path.make_path(outer_ring).flattening(0.01)])
    assert polygon.bounds == pytest.approx(expected.bounds, abs=0.3)


def test_mask_is_in_unrectified_coordinates():
    mask = np.zeros(render_scene().shape, np.uint8)
    mask[:, : (60 + 150) * 3] = 255
    (row,) = outline_scene(PAPER, PLATE, mask=mask).table()
    assert row["area"] == pytest.approx(50 * 50, rel=0.02)


def test_absent_cropped_or_mismatched_sheet_raises_input_error(sheet_photo):
    photo = edgehub.read_image(sheet_photo[0])
    cases = [(generate_scene(3), "a4"), (photo[:, :900], "a4"), (photo, "100x300mm"), (photo[:2, :2], "a4")]
    for image, page in cases:
        with pytest.raises(edgehub.InputError, match=r"no sheet of \d+ x \d+ mm"):
            edgehub.outline(image, sheet=page)


def test_empty_sheet_has_no_shapes(caplog):
    photo = np.pad(np.full((210, 297), 230, np.uint8), 60, constant_values=70)
    assert len(edgehub.outline(photo, sheet="a4")) == 0
    assert "the sheet is empty" in caplog.text
