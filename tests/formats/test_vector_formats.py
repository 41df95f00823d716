"""Tests of each vector format, which an independent library reads back."""

import csv
import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import cv2
import ezdxf
import ezdxf.path
import numpy as np
import pytest
import shapely
import tifffile
from skimage import measure

import edgehub
from edgehub.imaging.calibration import Calibration
from tests.support import drawings

pyogrio, svgelements = pytest.importorskip("pyogrio"), pytest.importorskip("svgelements")

MM_PER_PIXEL = 25.4 / 96


def measure_hausdorff_distance(points, line):
    """Return the Hausdorff distance between a polyline and a `Line`."""
    ring = np.vstack([line.points, line.points[:1]]) if line.closed else line.points
    return shapely.hausdorff_distance(shapely.LineString(points), shapely.LineString(ring))


def read_svg_paths(path):
    """Return each path's commands, and its points in pixels of 1/96 inch."""
    paths = [shape for shape in svgelements.SVG.parse(path).elements() if isinstance(shape, svgelements.Path)]
    fractions = np.linspace(0, 1, 40)
    return [
        (
            "".join(segment.d()[0].upper() for segment in shape),
            np.vstack([segment.npoint(fractions) for segment in shape[1:]]),
        )
        for shape in paths
    ]


def flatten_dxf_entity(entity, tolerance):
    return np.array(list(ezdxf.path.make_path(entity).flattening(tolerance)))[:, :2]


@pytest.fixture
def plate_path(save_image):
    """A plate of 100 by 60 pixels with a hole, at 254 dpi: ten pixels to the millimetre."""
    plate = np.pad(np.ones((60, 100)), ((20, 40), (30, 30))) - drawings.rasterise_disc(
        (60, 50), 15, (120, 160)
    )
    return save_image("part.png", drawings.render_coverage(plate, 255, 0), dpi=(254, 254))


def test_svg_paths_are_within_tolerance(rgb_image):
    lines = edgehub.trace(rgb_image, "fdc-tiny")
    assert lines
    lines.save("a.svg")
    for line, (commands, points) in zip(lines, read_svg_paths("a.svg"), strict=True):
        assert commands.endswith("Z") == line.closed
        assert measure_hausdorff_distance(points - 0.5, line) < 1.1 * line.tolerance + 0.01


def test_dxf_entities_are_within_tolerance(rgb_image):
    lines = edgehub.trace(rgb_image, "fdc-tiny")
    assert lines
    lines.save("a.dxf")
    for line, entity in zip(lines, ezdxf.readfile("a.dxf").modelspace(), strict=True):
        assert (entity.dxftype() == "CIRCLE" or entity.closed) == line.closed
        points = flatten_dxf_entity(entity, 0.001) / MM_PER_PIXEL * (1, -1) + (-0.5, len(rgb_image) - 0.5)
        assert measure_hausdorff_distance(points, line) < 1.35 * line.tolerance + 0.01


@pytest.mark.browser
def test_svg_has_physical_units_and_few_segments(run_cli, plate_path, run_in_browser):
    assert run_cli("detect", plate_path, "-d", "canny", "-o", "part.svg").exit_code == 0
    root, ((sides, plate), (arcs, hole)) = ElementTree.parse("part.svg").getroot(), read_svg_paths("part.svg")
    assert (root.get("width"), root.get("height")) == ("16mm", "12mm")
    assert sides == "MLLLLZ"
    assert arcs == "MAAAZ"
    assert [*plate.min(0) * MM_PER_PIXEL, *plate.max(0) * MM_PER_PIXEL] == pytest.approx(
        [3, 2, 13, 8], abs=0.01
    )
    assert np.hypot(*(hole * MM_PER_PIXEL - (6.05, 5.05)).T) == pytest.approx(1.5, abs=0.005)

    layout = ("--page", "a4", "--margin", "1.5cm", "--pen", "0.5mm")
    assert run_cli("detect", plate_path, "-d", "canny", "-o", "a4.svg", *layout).exit_code == 0
    root, ((_, plate), _) = ElementTree.parse("a4.svg").getroot(), read_svg_paths("a4.svg")
    assert (root.get("width"), root.get("height")) == ("297mm", "210mm")
    assert root.get("stroke-width") == "0.5"
    assert np.ptp(plate, axis=0) * MM_PER_PIXEL == pytest.approx([150, 90], abs=0.2)
    probe = "<pre></pre><script>document.querySelector('pre').textContent = Math.round("
    probe += "document.querySelector('path').getBoundingClientRect().width * 25.4 / 96)</script>"
    assert run_in_browser(Path("a4.svg").read_text() + probe) == ["150"]


def test_dxf_is_in_millimetres_with_y_upward_and_circle_entities(run_cli, plate_path):
    assert run_cli("detect", plate_path, "-d", "canny", "-o", "part.dxf").exit_code == 0
    drawing = ezdxf.readfile("part.dxf")
    plate, hole = drawing.modelspace()
    corners = np.array(plate.get_points("xy"))
    assert drawing.units == ezdxf.units.MM
    assert plate.closed
    assert len(plate) == 4
    assert not plate.has_arc
    assert [*corners.min(0), *corners.max(0)] == pytest.approx([3, 4, 13, 10], abs=0.01)
    assert [*hole.dxf.center, hole.dxf.radius] == pytest.approx([6.05, 6.95, 0, 1.5], abs=0.005)
    extents = [drawing.header[name][:2] for name in ("$EXTMIN", "$EXTMAX", "$LIMMIN", "$LIMMAX")]
    assert extents == [(0, 0), (16, 12)] * 2
    assert not drawing.audit().has_errors


def test_csv_and_label_images_of_a_calibrated_image(run_cli):
    cell = drawings.render_coverage(drawings.rasterise_disc((80, 70), 30, (160, 160)))
    tifffile.imwrite("cell.tif", cell, imagej=True, resolution=(2, 4), metadata={"unit": "um"})
    assert run_cli("detect", "cell.tif", "-d", "canny", "-o", "points.csv").exit_code == 0
    rows = list(csv.DictReader(Path("points.csv").read_text().splitlines()))
    assert list(rows[0]) == ["line", "closed", "x", "y", "strength", "x_um", "y_um"]
    points = np.array([(row["x_um"], row["y_um"]) for row in rows], float)
    assert np.hypot(*((points - (40, 17.5)) / (15, 7.5)).T) == pytest.approx(1, abs=0.004)
    for name in ("labels.tif", "labels.png", "labels.npy"):
        assert run_cli("detect", "cell.tif", "-d", "canny", "--regions", "-o", name).exit_code == 0
        (region,) = measure.regionprops(np.load(name) if "npy" in name else cv2.imread(name, -1))
        assert region.label == 1
        assert region.area == pytest.approx(np.pi * 900, rel=0.005)


@pytest.fixture
def sample_lines():
    """A circle, a figure of eight, a wave of width 3, a closed line with no area, and a dot."""
    angles, x = np.linspace(0, 2 * np.pi, 120, endpoint=False), np.arange(10.0, 110)
    circle = edgehub.Line(np.column_stack([30 + 20 * np.cos(angles), 25 - 20 * np.sin(angles)]), True)
    eight = edgehub.Line([(70, 10), (100, 40), (100, 10), (70, 40)], True)
    wave = edgehub.Line(np.column_stack([x, 65 + 8 * np.sin(x / 9)]), widths=3)
    flat, dot = edgehub.Line([(5, 85), (25, 85), (15, 85)], True), edgehub.Line([(50, 85)] * 2)
    return edgehub.Lines([circle, eight, wave, flat, dot], shape=(96, 120))


def trace_geotiff(affine, keys):
    """Trace a GeoTIFF with a disc of radius 20 pixels, centred 40 and 30 pixels from its corner."""
    x, y, left, top = affine
    directory = (1, 1, 0, len(keys), *(n for key, value in keys.items() for n in (key, 0, 1, value)))
    tags = [
        (33550, "d", 3, (x, y, 0)),
        (33922, "d", 6, (0, 0, 0, left, top, 0)),
        (34735, "H", len(directory), directory),
    ]
    tifffile.imwrite(
        "map.tif",
        drawings.render_coverage(drawings.rasterise_disc((39.5, 29.5), 20, (64, 96))),
        extratags=tags,
    )
    return edgehub.trace("map.tif", "canny")


def read_features(path):
    """Return the coordinate reference system, the geometries and the fields, as GDAL reads them."""
    metadata, _, geometries, columns = pyogrio.raw.read(path)
    return metadata["crs"], shapely.from_wkb(geometries), dict(zip(metadata["fields"], columns, strict=True))


@pytest.mark.parametrize("extension", ["svg", "dxf", "pdf", "geojson", "csv"])
@pytest.mark.parametrize("selection", [slice(None), slice(0), slice(2, 3)])
def test_output_is_reproducible_for_any_selection(sample_lines, extension, selection):
    for name in "ab":
        sample_lines[selection].save(f"{name}.{extension}")
    assert Path(f"a.{extension}").read_bytes() == Path(f"b.{extension}").read_bytes()


def test_svg_keeps_stroke_widths_unless_pen_is_set(sample_lines):
    for options, widths in (({}, [1, 1, 3, 1, 1]), ({"pen": "2px"}, [2] * 5)):
        sample_lines.save("a.svg", **options)
        assert [path.stroke_width for path in svgelements.SVG.parse("a.svg")] == pytest.approx(widths)


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs Poppler")
def test_pdf_renders_at_true_size(sample_lines):
    sample_lines.save("a.pdf")
    process = subprocess.run(
        ["pdftoppm", "-r", "768", "-gray", "-singlefile", "a.pdf", "a"], capture_output=True
    )
    assert process.returncode == 0
    assert process.stderr == b""
    is_dark, (rows, columns) = (
        cv2.imread("a.pgm", 0)[: 96 * 8, : 120 * 8] < 128,
        np.indices((96 * 8, 120 * 8)),
    )
    rings = [np.vstack([line.points, line.points[: int(line.closed)]]) for line in sample_lines]
    for margin, expected in ((-0.3, True), (0.3, False)):
        radii = [max(line.width, 1) / 2 + margin for line in sample_lines]
        area = shapely.union_all(shapely.buffer([shapely.LineString(ring) for ring in rings], radii))
        is_inside = shapely.contains_xy(area, (columns + 0.5) / 8 - 0.5, (rows + 0.5) / 8 - 0.5)
        assert (is_dark[is_inside == expected] == expected).all()
    sample_lines.save("a.pdf", page="a4")
    assert "841.89 x 595.276 pts" in subprocess.check_output(["pdfinfo", "a.pdf"], text=True)


def test_geojson_has_valid_geometries_in_pixels_and_calibrated_lengths(sample_lines):
    sample_lines.calibration = Calibration(0.5, 0.25, "um")
    sample_lines.save("a.geojson")
    _, shapes, fields = read_features("a.geojson")
    assert [shape.geom_type for shape in shapes] == [
        "Polygon",
        "MultiPolygon",
        "LineString",
        "LineString",
        "Point",
    ]
    assert shapely.is_valid(shapes).all()
    assert shapes[0].exterior.is_ccw
    assert shapes[0].bounds == (10.5, 5.5, 50.5, 45.5)
    assert shapes[1].area == 450
    assert fields["length_um"][[1, 3]] == pytest.approx([15 + 2 * np.hypot(15, 7.5), 20], abs=0.01)
    properties = json.loads(Path("a.geojson").read_text())["features"][3]["properties"]
    assert properties["objectType"] == "annotation"
    assert properties["measurements"]["length_um"] == 20


@pytest.mark.parametrize(
    ("affine", "keys", "expected_crs", "unit"),
    [
        ((30, 30, 500_000, 5_400_000), {1024: 1, 3072: 32633, 3076: 9001}, "EPSG:32633", ezdxf.units.M),
        ((2, 2, 6_000_000, 2_000_000), {1024: 1, 3072: 32767, 3076: 9002}, "LOCAL_CS", ezdxf.units.FT),
        ((1e-6, 1e-6, 8.5, 47.3), {1024: 2, 2048: 4326}, "EPSG:4326", 0),
    ],
)
def test_georeferenced_image_is_written_in_map_coordinates(affine, keys, expected_crs, unit):
    lines, (pixel_size, _, left, top) = trace_geotiff(affine, keys), affine
    centre = pytest.approx((left + 40 * pixel_size, top - 30 * pixel_size), abs=0.05 * pixel_size, rel=0)
    lines.save("a.geojson")
    crs, (disc,), fields = read_features("a.geojson")
    assert crs.startswith(expected_crs)
    assert disc.centroid.coords[0] == centre
    if expected_crs == "EPSG:4326":  # an ellipse on the ground, with semi-axes of 1.5125 and 2.2235 m
        assert fields["length_m"] == pytest.approx([11.843], rel=0.005)
    else:
        assert fields[f"length_{lines.transform.unit}"] == pytest.approx([40 * np.pi * pixel_size], rel=0.005)

    lines.save("a.dxf")
    document = ezdxf.readfile("a.dxf")
    (circle,) = document.modelspace()
    assert document.units == unit
    assert tuple(circle.dxf.center.vec2) == centre
    assert circle.dxf.radius == pytest.approx(20 * pixel_size, rel=0.005)
    assert document.header["$EXTMAX"] == pytest.approx(
        (left + 96 * pixel_size, top, 0), abs=0.01 * pixel_size, rel=0
    )


def test_anisotropic_pixels_turn_a_circle_into_an_ellipse(sample_lines):
    sample_lines.calibration = Calibration(0.2, 0.1, "mm")
    sample_lines[:1].save("a.dxf")
    (ellipse,) = ezdxf.readfile("a.dxf").modelspace()
    assert np.hypot(*((flatten_dxf_entity(ellipse, 0.001) - (6.1, 7.05)) / (4, 2)).T) == pytest.approx(
        1, abs=0.02
    )
