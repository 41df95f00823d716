"""`outline` from end to end: the choice of source, filters, measurements, batches and invalid options."""

import csv
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import shapely
import tifffile
from shapely import Point, box
from skimage import measure

import edgehub
from edgehub.segmentation.hierarchy import RegionHierarchy
from tests.support.artwork import BRACKET, CANVAS_SHAPE, DOTS, RED, WASHER, render_shapes
from tests.support.drawings import count_matched_regions, make_touching_cells


def read_csv_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_holes_belong_to_their_shape(bracket_shapes):
    assert [len(shape.holes) for shape in bracket_shapes] == [2, 1]
    assert [shape.outer.closed for shape in bracket_shapes] == [True, True]
    assert [shape.area for shape in bracket_shapes] == pytest.approx([BRACKET.area, WASHER.area], rel=0.01)


@pytest.mark.parametrize("index", [slice(1, None), [False, True], [-1]])
def test_indexing_with_slice_or_list_returns_shapes(bracket_shapes, index):
    selection = bracket_shapes[index]
    assert isinstance(selection, edgehub.Shapes)
    assert np.array_equal(selection.labels(), bracket_shapes.labels() == 2)


def test_empty_selection_has_empty_table(bracket_shapes):
    assert bracket_shapes[:0].table() == []


def test_index_out_of_range_raises_index_error(bracket_shapes):
    with pytest.raises(IndexError):
        bracket_shapes[2]


def test_shapes_display_as_png_in_notebooks(bracket_shapes):
    assert bracket_shapes._repr_png_().startswith(b"\x89PNG")


def test_artwork_loads_no_detector(run_cli, dots_path, monkeypatch):
    monkeypatch.setattr("edgehub.api.task.load_cached", None)
    result = run_cli("outline", dots_path)
    assert result.exit_code == 0
    assert result.stdout == "dots.outline.svg\n"
    assert "flat artwork" in result.stderr
    assert len(edgehub.outline(dots_path)) == 4


def test_detect_suggests_outline_only_for_vector_output_of_artwork(run_cli, dots_path):
    vector_result = run_cli("detect", "-d", "canny", dots_path, "-o", "a.svg")
    assert vector_result.exit_code == 0
    assert "edgehub outline" in vector_result.stderr
    raster_result = run_cli("detect", "-d", "canny", dots_path, "-o", "a.png")
    assert raster_result.exit_code == 0
    assert raster_result.stderr == ""


def test_outline_separates_touching_cells_and_matches_detect_regions():
    images, expected = zip(*(make_touching_cells(seed) for seed in range(100, 106)), strict=True)
    labels = [edgehub.outline(image, source="photo").labels() for image in images]
    assert sum(map(count_matched_regions, labels, expected)) >= 0.95 * 84
    assert np.array_equal(edgehub.detect(images[0], regions=True), labels[0])


def test_edge_map_builds_hierarchy_once_for_all_details(caplog):
    edge_map = edgehub.edge_map(make_touching_cells(1)[0], "fdc-tiny")
    with mock.patch.object(RegionHierarchy, "from_edge_map", wraps=RegionHierarchy.from_edge_map) as build:
        coarse, default, fine = (edge_map.outline(source="photo", detail=detail) for detail in (0, None, 1))
    assert build.call_count == 1
    assert len(coarse) <= len(default) <= len(fine)
    assert len(coarse) < len(fine)
    assert f"detail={default.detail}" in caplog.text
    assert edge_map.outline(source="photo", crop=(10, 20, 100, 90)).shape == (90, 100)


def test_table_matches_regionprops_and_shapely_for_anisotropic_pixels():
    ellipse = shapely.affinity.rotate(shapely.affinity.scale(Point(100, 60).buffer(30, 64), 2, 1), 25)
    image = 4000 - np.uint16(render_shapes(ellipse - box(90, 50, 110, 64))[..., 0]) * 14
    shapes = edgehub.outline(image, pixel_size="0.5x2um", source="artwork")
    (row,) = shapes.table()
    (region,) = measure.regionprops(shapes.labels(), image, spacing=(2, 0.5))
    calibrated = shapely.affinity.scale(ellipse, 0.5, 2, origin=(0, 0))
    rotated_bounds = (shapely.affinity.rotate(calibrated, step / 4).bounds for step in range(720))
    widths = [right - left for left, _, right, _ in rotated_bounds]
    assert row == {
        "label": 1,
        "area": pytest.approx(region.area, rel=0.005),
        "perimeter": pytest.approx(calibrated.length, rel=0.003),
        "centroid_x": pytest.approx(region.centroid[1], abs=0.1),
        "centroid_y": pytest.approx(region.centroid[0], abs=0.1),
        "equivalent_diameter": pytest.approx(region.equivalent_diameter_area, rel=0.003),
        "feret_max": pytest.approx(max(widths), rel=0.003),
        "feret_min": pytest.approx(min(widths), abs=0.2),
        "circularity": pytest.approx(4 * np.pi * region.area / calibrated.length**2, rel=0.01),
        "mean_1": pytest.approx(region.intensity_mean),
        "holes": 1,
        "touches_frame": False,
        "unit": "um",
    }


def test_shapes_from_one_band_are_measured_in_all_bands():
    (row,) = edgehub.outline(render_shapes(box(20, 20, 80, 70), colours=[RED]), band=2).table()
    assert (row["mean_1"], row["mean_2"], row["mean_3"]) == RED


def test_blank_image_succeeds_with_hint(run_cli, save_image):
    save_image("blank.png", render_shapes())
    commands = "outline -o a.dxf --fit 9mm", "outline -o a.csv --source photo", "detect -o a.tif --regions"
    for command in commands:
        result = run_cli(*command.split(), "blank.png")
        assert result.exit_code == 0
        assert "were found; try" in result.stderr
    assert Path("a.csv").read_text().startswith("file,label,area,")


def test_area_and_frame_filters_remove_shapes(caplog):
    image = render_shapes(*DOTS, box(0, 0, 30, 20))
    assert sum(shape.touches_frame for shape in edgehub.outline(image)) == 1
    shapes = edgehub.outline(image, pixel_size="2um", min_area=1000, max_area=3000, exclude_frame=True)
    assert sorted(row["feret_max"] for row in shapes.table()) == pytest.approx([44, 56], abs=0.4)
    assert not edgehub.outline(image, min_area=1e6)
    assert "no shapes are left after applying min_area=1000000" in caplog.text


def test_directory_gives_one_table_under_overwrite_policy(run_cli, save_image):
    save_image("=cells/=1+1.png", render_shapes(*DOTS))
    save_image("=cells/grey.png", render_shapes(BRACKET)[..., 0])
    command = ("outline", "=cells", "-o", "all.csv", "--skip-existing")
    for expected_stdout in ("all.csv\n", ""):
        result = run_cli(*command)
        assert result.exit_code == 0
        assert result.stdout == expected_stdout
    file_names = [row["file"] for row in read_csv_rows("all.csv")]
    assert file_names == ["'=cells/=1+1.png"] * 4 + ["'=cells/grey.png"]

    save_image("=cells/more.png", render_shapes(WASHER, colours=[RED]))
    Path("=cells/broken.png").write_text("no")
    assert [run_cli(*command).exit_code for _ in range(2)] == [1, 1]
    assert [row["mean_3"] != "" for row in read_csv_rows("all.csv")[-2:]] == [False, True]

    result = run_cli("outline", "=cells/grey.png", "-o", "all.csv")
    assert result.exit_code == 2
    assert "another source" in result.stderr


def test_stack_has_one_source_one_table_and_one_label_stack(run_cli):
    pages = [[render_shapes(*DOTS[: time + channel])[..., 0] for channel in (0, 1)] for time in range(3)]
    tifffile.imwrite("s.tif", 2000 - np.uint16(pages) * 7, imagej=True, metadata={"axes": "TCYX"})
    result = run_cli("outline", "s.tif", "-o", "s.csv")
    assert result.exit_code == 0
    assert result.stderr.count("is read as") == 1
    rows = read_csv_rows("s.csv")
    indices = [row["page"] + row["time"] + row["channel"] for row in rows if row["label"] == "1"]
    assert indices == ["212", "321", "422", "531", "632"]
    for row in rows:
        assert 1850 < float(row["mean_1"]) <= 2000
    assert run_cli("outline", "s.tif", "-o", "labels.tif").exit_code == 0
    assert tifffile.imread("labels.tif").reshape(6, -1).max(1).tolist() == [0, 1, 1, 2, 2, 3]


def test_video_gives_one_table_or_overlay_video(run_cli):
    av = pytest.importorskip("av")
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 5, width=CANVAS_SHAPE[1], height=CANVAS_SHAPE[0])
        for dot_count in (1, 2, 3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(render_shapes(*DOTS[:dot_count]))))
        container.mux(stream.encode())
    result = run_cli("outline", "clip.mkv", "-o", "a.csv")
    assert result.exit_code == 0
    assert result.stderr.count("is read as") == 1
    assert [int(row["frame"]) for row in read_csv_rows("a.csv")] == [1, 2, 2, 3, 3, 3]
    assert run_cli("outline", "clip.mkv", "-o", "a.mp4", "--overlay").exit_code == 0


@pytest.mark.parametrize(
    "options",
    [
        "-o a.csv --fit 80mm",
        "-o a.geojson --cut",
        "-o a.svg --overlay",
        "-o a.svg --pen 1mm",
        "-o a.png --offset 1mm",
        "-o a.png --depth 16",
        "-o a.jpg",
        "--fit 0",
        "--ground paper",
        "--ground white --source photo",
        "--offset wide",
        "--source artwork --detail 0.5",
        "--source artwork -d canny",
        "--source photo --colours 3",
        "--sheet a4 --pixel-size 1mm",
        "--min-area 9 --max-area 3",
    ],
)
def test_invalid_or_unused_option_is_one_line_usage_error(run_cli, dots_path, options):
    result = run_cli("outline", dots_path, *options.split())
    assert result.exit_code == 2
    assert result.stdout == ""
    assert re.fullmatch(r"edgehub: .*\n", result.stderr)
