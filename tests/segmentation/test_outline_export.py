"""Files that `outline` writes for cutting, printing and GIS, checked from the image to the file."""

import json
import shutil
import subprocess
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import ezdxf
import ezdxf.path
import numpy as np
import pytest
import shapely
import tifffile
from shapely import Point, box

import edgehub
from tests.support.artwork import BLUE, BRACKET, DOTS, RED, WHITE, render_shapes


def read_dxf_entities(path):
    return list(ezdxf.readfile(path).modelspace())


def read_dxf_rings(path):
    paths = (ezdxf.path.make_path(entity) for entity in read_dxf_entities(path))
    return [shapely.Polygon([point.vec2 for point in path.flattening(0.002)]) for path in paths]


def test_inner_rings_are_cut_before_enclosing_rings(bracket_shapes):
    bracket_shapes.save("a.dxf")
    assert [entity.dxftype() for entity in read_dxf_entities("a.dxf")].count("CIRCLE") == 2
    rings = read_dxf_rings("a.dxf")
    assert len(rings) == 5
    for earlier, later in combinations(rings, 2):
        assert not earlier.contains(later)


def test_cut_svg_has_unfilled_path_per_ring(bracket_shapes):
    bracket_shapes.save("a.svg", cut=True)
    assert [path.get("fill") for path in ElementTree.parse("a.svg").getroot()] == [None] * 5


def test_cut_order_keeps_travel_short():
    holes = [Point(x, y).buffer(4) for x in range(14, 190, 17) for y in range(17, 110, 17)]
    edgehub.outline(render_shapes(box(3, 3, 197, 117) - shapely.union_all(holes))).save("a.dxf", fit=194)
    centres = shapely.get_coordinates(shapely.centroid(read_dxf_rings("a.dxf")[:-1]))
    assert len(centres) == len(holes)
    assert np.hypot(*np.diff(centres, axis=0).T).sum() < 1.25 * 17 * len(holes)


@pytest.mark.parametrize(("gap", "expects_warning"), [(0, True), (6, False)])
def test_shared_boundary_logs_double_cut_warning(caplog, gap, expects_warning):
    image = np.full((60, 90, 3), 255, np.uint8)
    image[15:45, 10:40], image[15:45, 40 + gap : 80] = (200, 0, 0), (0, 0, 200)
    edgehub.outline(image, source="artwork").save("parts.dxf")
    assert ("cut twice" in caplog.text) == expects_warning


@pytest.mark.parametrize("offset", [0, 0.1, -0.1, -1, 1])
def test_fit_scales_object_and_offset_preserves_circles_and_corners(bracket_shapes, offset):
    bracket_shapes[:1].save("a.dxf", fit="80mm", offset=offset)
    *holes, outer_ring = read_dxf_entities("a.dxf")
    expected_bounds = (0, 0, 80 + 2 * offset, 40 + 2 * offset)
    assert read_dxf_rings("a.dxf")[-1].bounds == pytest.approx(expected_bounds, abs=0.03)
    assert sorted(hole.dxf.radius for hole in holes) == pytest.approx([5 - offset, 12.5 - offset], abs=0.03)
    assert len(outer_ring) == (8 if offset == 1 else 4)


def test_kerf_offset_grows_adjacent_shapes_separately():
    image = render_shapes(box(20, 20, 100, 100), box(100, 20, 180, 100), colours=[RED, BLUE])
    edgehub.outline(image).save("a.dxf", fit="80mm", offset="0.1mm")
    assert shapely.area(read_dxf_rings("a.dxf")) == pytest.approx([40.2**2] * 2, abs=2)


def test_large_offset_closes_narrow_slot():
    slotted = box(20, 20, 180, 100) - box(94.5, 0, 105.5, 80)
    edgehub.outline(render_shapes(slotted), pixel_size="1mm").save("a.dxf", offset="5mm")
    (ring,) = read_dxf_rings("a.dxf")
    assert ring.length < 1.02 * ring.convex_hull.length


def test_large_offset_merges_nearby_shapes(dots_path):
    edgehub.outline(dots_path, pixel_size="1mm").save("a.dxf", offset="15mm")
    (ring,) = read_dxf_rings("a.dxf")
    expected = shapely.union_all(DOTS).buffer(22.5, 64).buffer(-7.5, 64)
    assert ring.area == pytest.approx(expected.area, rel=0.005)
    assert ring.length == pytest.approx(expected.length, rel=0.005)


def test_offset_that_removes_every_shape_raises_input_error(dots_path):
    with pytest.raises(edgehub.InputError, match="leaves nothing"):
        edgehub.outline(dots_path, pixel_size="1mm").save("a.dxf", offset="-2cm")


def test_fit_larger_than_page_raises_input_error(dots_path):
    with pytest.raises(edgehub.InputError, match="do not fit on the page"):
        edgehub.outline(dots_path, pixel_size="1mm").save("a.pdf", fit="40cm", page="a4")


@pytest.mark.parametrize(
    ("extension", "render_command"),
    [
        ("svg", "rsvg-convert -b white -z 1.7 a.svg -o a.png"),
        ("pdf", "pdftocairo -png -singlefile -r 163.2 a.pdf a"),
    ],
)
def test_filled_file_renders_colours_and_holes_without_seam(extension, render_command):
    arguments = render_command.split()
    if not shutil.which(arguments[0]):
        pytest.skip(f"needs {arguments[0]}")
    left = shapely.Polygon([(20, 20), (90, 20), (110, 100), (20, 100)]) - box(30, 50, 50, 70)
    right = shapely.Polygon([(90, 20), (180, 20), (180, 100), (110, 100)])
    edgehub.outline(render_shapes(left, right, colours=[RED, BLUE])).save(f"a.{extension}")
    subprocess.run(arguments, check=True)
    rendered = edgehub.read_image("a.png")
    assert rendered[102, [68, 110, 250]] == pytest.approx(np.array([WHITE, RED, BLUE]), abs=3)
    assert rendered[40:165, 120:220, 1].max() < 56


def test_geojson_and_label_tiff_preserve_georeferencing(run_cli):
    geo_keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 12, geo_keys)]
    tifffile.imwrite("map.tif", render_shapes(BRACKET), extratags=tags)
    for name in ("a.geojson", "a.tif"):
        assert run_cli("outline", "map.tif", "--crop", "10,5,180,100", "-o", name).exit_code == 0
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    polygon = shapely.geometry.shape(feature["geometry"])
    assert polygon.bounds == pytest.approx((5e5 + 40, 4e6 - 200, 5e5 + 360, 4e6 - 40), abs=0.2)
    # On its central meridian, UTM scales ground lengths by 0.9996.
    assert feature["properties"]["area"] == pytest.approx(polygon.area / 0.9996**2, rel=1e-4)
    assert len(polygon.interiors) == 2
    assert polygon.exterior.is_ccw
    row = edgehub.outline(Path("a.tif"), range=(0, 1)).table()[0]
    assert row["centroid_x"] == pytest.approx(polygon.centroid.x, abs=0.5)
