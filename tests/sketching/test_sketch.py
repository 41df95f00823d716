import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import av
import cv2
import ezdxf
import ezdxf.path
import hypothesis
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import data

import edgehub
from edgehub.imaging.classification import is_line_art
from edgehub.options.common import FileOptions
from edgehub.options.sketch import MediumOptions
from edgehub.sketching.hatching import trace_streamlines
from edgehub.sketching.rendering import compute_pen_paths
from edgehub.sketching.strokes import follow_ridges
from edgehub.vector.drawing import get_format
from tests.support.drawings import make_box_vertices, rasterise_disc, rasterise_polygon, render_coverage

SHAPE = (300, 400)
BOX_VERTICES = make_box_vertices(np.array([130.0, 150.0]), np.array([80, 60]), 0.3)
SKETCH_COMMAND = ("sketch", "-d", "sobel:sigma=1")


def create_sketch(image, **options):
    return edgehub.sketch(image, "fdc-tiny", **options)


def get_points(lines):
    return np.concatenate([line.points for line in lines])


def get_plot_lines(sketch, **file_options):
    drawing, _ = sketch.prepare_output(get_format("svg"), MediumOptions(), FileOptions(**file_options))
    return drawing.lines


@pytest.fixture(scope="module")
def still_life():
    """A dark box, and a light grey disc with a black pupil."""
    box = rasterise_polygon(BOX_VERTICES, SHAPE)
    disc, pupil = (rasterise_disc((320, 150), radius, SHAPE) for radius in (50, 4))
    return render_coverage(box + 0.2 * disc + 0.8 * pupil, 235, 25, noise=2)


@pytest.fixture
def photo_path(save_image, still_life):
    return save_image("photo.png", still_life)


@pytest.fixture
def cartoon():
    image = np.full((*SHAPE, 3), 250, np.uint8)
    cv2.circle(image, (120, 150), 80, (250, 200, 90), -1, cv2.LINE_AA)
    cv2.circle(image, (120, 150), 80, (0, 0, 0), 6, cv2.LINE_AA)
    cv2.circle(image, (120, 150), 12, (0, 0, 0), -1, cv2.LINE_AA)
    cv2.line(image, (240, 40), (370, 60), (0, 0, 0), 2, cv2.LINE_AA)
    cv2.circle(image, (310, 200), 45, (90, 170, 250), -1, cv2.LINE_AA)
    return image


@pytest.fixture
def ruled_page():
    """Five fine lines and a heavy line, all wider than the pen, that reach the image border."""
    image = np.full((800, 1100), 255, np.uint8)
    image[100:500:80] = image[101:500:80] = image[600:608] = 0
    return image


@pytest.mark.parametrize("detector", ["fdc-tiny", "fdc-open", "canny", "sobel:sigma=1"])
def test_strokes_lie_on_the_outlines_and_cover_them(still_life, detector):
    strokes = edgehub.sketch(still_life, detector, shade=0, source="photo")
    box = shapely.LinearRing(BOX_VERTICES)
    outlines = shapely.union_all([box, *(shapely.Point(320, 150).buffer(r).exterior for r in (50, 4))])
    assert np.quantile(shapely.distance(shapely.points(get_points(strokes)), outlines), 0.99) < 1.5
    assert KDTree(get_points(strokes)).query(shapely.get_coordinates(box.segmentize(1)))[0].max() < 2
    assert len(strokes) < 15


def test_nearly_straight_edge_becomes_a_straight_tapered_stroke():
    rows, columns = np.indices(SHAPE)
    ripple = 0.15 * np.sin(columns / 3)
    (line,) = create_sketch(render_coverage((rows - 100 - 0.2 * columns + ripple).clip(0, 1)), shade=0)
    assert [type(segment) for segment in line.segments] == [edgehub.Straight]
    assert max(line.widths[[0, -1]]) < 0.5 * line.width


def test_outline_is_wider_than_crease():
    image = np.full(SHAPE, 220, np.uint8)
    image[:, :100], image[40:260, 280:282] = 70, 150
    strokes = create_sketch(image, shade=0, source="photo")
    outline_width, crease_width = (
        max(line.width for line in strokes if abs(line.points[:, 0].mean() - x) < 5) for x in (100, 281)
    )
    assert outline_width > 1.3 * crease_width


def test_scan_border_is_not_drawn(still_life):
    image = still_life.copy()
    image[:2] = image[:, -2:] = 0
    x, y = get_points(create_sketch(image, source="photo")).T
    assert y.min() > 20
    assert x.max() < 380


def test_strokes_are_independent_of_image_resolution():
    large = cv2.resize(data.coffee(), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    small = cv2.resize(large, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    small_points, large_points = (
        get_points(create_sketch(image, shade=0)) * 1000 / image.shape[1] for image in (small, large)
    )
    assert (KDTree(large_points).query(small_points)[0] < 2).mean() > 0.9


def test_detail_and_shade_are_monotonic_and_reuse_the_edge_map(monkeypatch):
    edge_map = edgehub.edge_map(data.coffee(), "fdc-tiny")
    monkeypatch.setattr("edgehub.detection.detector.run_detector", None)
    values = np.linspace(0, 1, 5)
    lengths = [edge_map.sketch(detail=detail, shade=0).paths.compute_lengths().sum() for detail in values]
    coverages = [1 - edge_map.sketch(shade=shade).draw().mean() for shade in values]
    assert np.diff(lengths).min() > 0
    assert np.diff(coverages).min() > 0.01


@pytest.mark.parametrize("exposure", [1, 0.2])
@pytest.mark.parametrize("pen", ["0.3mm", "1mm"])
def test_dark_regions_are_hatched_and_accents_filled(run_cli, save_image, still_life, exposure, pen):
    save_image("photo.png", np.uint8(still_life * exposure))
    options = ("--pen", pen, "--size", 1600, "--shade", 0.7)
    assert run_cli("sketch", "photo.png", "-d", "fdc-tiny", "-o", "x.png", *options).exit_code == 0
    coverage = 1 - cv2.resize(cv2.imread("x.png", 0), SHAPE[::-1], interpolation=cv2.INTER_AREA) / 255
    assert 0.25 < coverage[120:180, 90:170].mean() < 0.7
    assert coverage[148:153, 318:323].mean() > 0.85
    assert coverage[:40].max() == 0


def test_streamlines_follow_the_field_at_the_requested_spacing():
    rows, columns = np.indices((200, 200)) - 99.5
    circular_flow = np.complex64(np.sign((1j * (columns + 1j * rows)) ** 2))
    annulus = (np.hypot(rows, columns) > 30) & (np.hypot(rows, columns) < 95)
    paths = trace_streamlines(circular_flow, np.float32(5 * annulus), 2.0, 8, 90)
    assert paths.compute_lengths().sum() == pytest.approx(annulus.sum() / 5, rel=0.15)
    for radii in np.split(np.hypot(*(paths.points - 99.5).T), paths.offsets[1:-1]):
        assert np.ptp(radii) < 3


def test_line_art_gets_one_stroke_per_line_at_its_width(cartoon, caplog):
    sketch = create_sketch(cartoon)
    *_, thin_line, colour_edge, thick_line = sorted(sketch, key=lambda line: line.length)
    expected_lengths = [131, 283, 503]
    assert "has drawn lines" in caplog.text
    assert [thin_line.length, colour_edge.length, thick_line.length] == pytest.approx(
        expected_lengths, rel=0.04
    )
    assert thick_line.width > 1.8 * thin_line.width > 0
    assert sketch.draw()[143:158, 113:128].max() < 0.1
    photo_sketch = create_sketch(cartoon, source="photo", shade=0)
    assert photo_sketch.paths.compute_lengths().sum() > 1.3 * sum(expected_lengths)


@pytest.mark.parametrize("shade", [None, 0.5])
def test_light_lines_on_dark_are_drawn_like_their_inverse(ruled_page, shade):
    page = ruled_page[:, :400]
    expected, actual = (create_sketch(image, shade=shade) for image in (page, 255 - page))
    assert len(actual) == len(expected) >= 6
    assert np.allclose(actual.paths.points, expected.paths.points, atol=0.05)


def test_wide_line_of_varying_strength_gives_one_stroke():
    rows, columns = np.indices(SHAPE)
    strengths = np.exp(-0.5 * ((rows - 150) / 4) ** 2) * (3 + 0.3 * np.sin(columns / 3))
    paths = follow_ridges(np.float32(strengths))
    assert len(paths.closed) == 1
    assert np.abs(paths.points[:, 1] - 150).max() < 0.5


def test_solid_black_region_keeps_its_corners(cartoon):
    cartoon[205:285, 180:250] = 0
    assert create_sketch(cartoon, source="artwork").draw()[207:283, 182:248].max() < 0.5


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea", "camera", "coins", "rocket", "horse"])
def test_is_line_art_rejects_photos_and_silhouettes(name):
    assert not is_line_art(edgehub.read_image(getattr(data, name)()))


@pytest.mark.parametrize("side", [24, 32, 48])
def test_is_line_art_rejects_thumbnails(side):
    assert not is_line_art(cv2.resize(data.astronaut(), (side, side), interpolation=cv2.INTER_AREA))


def test_plot_has_a_layer_per_pen_and_reports_length_and_lifts(run_cli, photo_path):
    options = ("--page", "a5", "--pen", "0.4mm", "--pens", 2)
    result = run_cli(*SKETCH_COMMAND, photo_path, "-o", "plot.svg", *options)
    assert result.exit_code == 0
    root = ElementTree.parse("plot.svg").getroot()
    inkscape = "{http://www.inkscape.org/namespaces/inkscape}"
    assert [group.get(f"{inkscape}groupmode") for group in root] == ["layer", "layer"]
    assert [group.get(f"{inkscape}label") for group in root] == ["1 pen 0.4 mm", "2 pen 0.8 mm"]
    widths = [{path.get("stroke-width", root.get("stroke-width")) for path in group} for group in root]
    assert widths == [{"0.4"}, {"0.8"}]
    assert Path("plot.svg").read_text().count("fill=") == 1
    metres, lifts = re.search(r"([\d.]+) m drawn, (\d+) lifts", result.stderr).groups()
    assert sum(map(len, root)) == int(lifts)

    assert run_cli(*SKETCH_COMMAND, photo_path, "-o", "plot.dxf", *options).exit_code == 0
    entities = ezdxf.readfile("plot.dxf").modelspace()
    lengths = [
        shapely.LineString([*ezdxf.path.make_path(entity).flattening(0.01)]).length for entity in entities
    ]
    assert len(lengths) == int(lifts)
    assert sum(lengths) / 1000 == pytest.approx(float(metres), abs=0.07)
    assert {entity.dxf.layer for entity in entities} == {"pen1", "pen2"}


def test_plot_segments_start_at_the_first_point_of_each_path(photo_path):
    lines = get_plot_lines(create_sketch(photo_path), pen="0.3mm")
    assert len(lines) > 10
    assert np.allclose([line.segments[0].start for line in lines], [line.points[0] for line in lines])


@pytest.mark.parametrize("width", [1, 1.6, 2.5, 7])
@pytest.mark.parametrize("closed", [False, True])
def test_pen_passes_cover_the_stroke_width(width, closed):
    angles = np.linspace(0, 2 * np.pi if closed else 3, 180, endpoint=False)
    stroke = edgehub.Line(40 * np.column_stack([np.cos(angles), np.sin(angles)]), closed, widths=width)
    passes = edgehub.Lines([stroke]).with_paths(compute_pen_paths(stroke.to_polylines(), 1.0, 1))

    def buffer_line(line, width):
        return (shapely.LinearRing if line.closed else shapely.LineString)(line.points).buffer(width / 2)

    actual = shapely.union_all([buffer_line(line, 1) for line in passes])
    expected = buffer_line(stroke, width)
    assert actual.symmetric_difference(expected).area < 0.06 * expected.area


def test_printed_svg_outlines_a_stroke_of_varying_width():
    svgelements = pytest.importorskip("svgelements")
    x = np.arange(10.0, 111)
    varying = edgehub.Line(np.column_stack([x, np.full_like(x, 20)]), widths=np.linspace(2, 8, len(x)))
    uniform = edgehub.Line([(10, 40), (110, 40)], widths=3)
    edgehub.Sketch([varying, uniform], shape=(60, 120)).save("x.svg")
    filled, stroked = (
        path for path in svgelements.SVG.parse("x.svg").elements() if isinstance(path, svgelements.Path)
    )
    assert filled.fill == "#000000"
    outline = shapely.Polygon(np.vstack([segment.npoint(np.linspace(0, 1, 10)) for segment in filled[1:]]))
    cross_sections = [shapely.LineString([(x + 0.5, 0), (x + 0.5, 60)]) for x in (20, 60, 100)]
    assert shapely.length(shapely.intersection(outline, cross_sections)) == pytest.approx(
        [2.6, 5, 7.4], abs=0.1
    )
    assert stroked.stroke_width == pytest.approx(3)


def test_printed_svg_of_a_photo_has_filled_strokes(photo_path):
    create_sketch(photo_path, shade=0).save("x.svg")
    assert 'fill="#000000"' in Path("x.svg").read_text()


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs Poppler")
def test_printed_pdf_matches_the_png(photo_path):
    sketch = create_sketch(photo_path, shade=0)
    sketch.save("x.pdf")
    subprocess.run(["pdftoppm", "-r", "300", "-gray", "-singlefile", "x.pdf", "x"], check=True)
    sketch.save("x.png", page="a4")
    pdf_coverage, png_coverage = (1 - cv2.imread(name, 0)[:2480, :3508] / 255 for name in ("x.pgm", "x.png"))
    assert Image.open("x.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert np.abs(png_coverage - pdf_coverage).sum() < 0.25 * png_coverage.sum()


def test_transparent_png_stores_coverage_as_alpha(run_cli, photo_path):
    for name, options in (("opaque.png", []), ("transparent.png", ["--transparent"])):
        assert run_cli(*SKETCH_COMMAND, photo_path, "-o", name, "--size", 500, *options).exit_code == 0
    grey, rgba = np.asarray(Image.open("opaque.png")), np.asarray(Image.open("transparent.png"))
    assert rgba[..., :3].max() == 0
    assert rgba[..., 3].max() > 127
    assert np.abs(255 - grey.astype(int) - rgba[..., 3]).max() <= 1


@pytest.mark.parametrize("style", ["lineart", "scribble", "straight"])
def test_generator_styles_are_white_on_black_at_the_exact_size(still_life, style):
    image = create_sketch(still_life, style=style, size="640x512", output_type="pil")
    pixels = np.asarray(image)[..., 0]
    assert image.size == (640, 512)
    assert image.mode == "RGB"
    assert np.median(pixels) == 0
    assert pixels.max() == 255
    assert (len(np.unique(pixels)) == 2) == (style != "lineart")
    assert ndimage.binary_erosion(pixels > 127, np.ones((5, 5))).any() == (style == "scribble")
    vertices = np.rint((BOX_VERTICES + 0.5) * 1.6 - 0.5 + (0, 16)).astype(int)
    assert ndimage.maximum_filter(pixels, 9)[vertices[:, 1], vertices[:, 0]].min() > 100
    assert pixels[:, 400:].any() == (style != "straight")  # the disc


def test_list_and_batch_inputs_return_matching_containers(still_life):
    options = {"size": 64, "output_type": "numpy"}
    (expected,) = edgehub.sketch([still_life], "sobel", **options)
    assert np.array_equal(edgehub.sketch(still_life[None, ..., None], "sobel", **options), expected[None])


def test_crop_equals_sketching_the_cropped_image(photo_path, still_life):
    expected = create_sketch(still_life[80:220, 250:390])
    assert expected
    assert np.array_equal(
        create_sketch(photo_path, crop="250,80,140,140").paths.points, expected.paths.points
    )


def test_mask_clips_strokes_and_cannot_be_overwritten(run_cli, photo_path, save_image):
    mask = save_image("mask.png", np.uint8(255 * (np.indices((150, 200))[1] < 70)))
    assert 135 < get_points(create_sketch(photo_path, mask=mask))[:, 0].max() < 141
    result = run_cli(*SKETCH_COMMAND, photo_path, "--mask", mask, "-o", mask, "--force")
    assert result.exit_code == 2
    assert "is an input" in result.stderr


def test_transparent_pixels_are_not_shaded():
    alpha = np.uint8(255 * rasterise_disc((200, 150), 80, SHAPE))
    sketch = create_sketch(np.dstack([np.full(SHAPE, 255, np.uint8), alpha]), source="photo")
    assert np.hypot(*(get_points(sketch) - (200, 150)).T).max() < 83


def test_video_is_sketched_frame_by_frame(run_cli, still_life):
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("libx264", 10, width=400, height=300)
        for frame in (*[av.VideoFrame.from_ndarray(still_life, "gray") for _ in range(2)], None):
            clip.mux(stream.encode(frame))
    result = run_cli(*SKETCH_COMMAND, "clip.mp4")
    assert result.exit_code == 0
    assert result.stdout == "clip.sketch.mp4\n"
    with av.open("clip.sketch.mp4") as clip:
        frames = [frame.to_ndarray(format="gray") for frame in clip.decode()]
    assert [frame.shape for frame in frames] == [SHAPE] * 2
    assert max(frame[130:170, 110:150].mean() for frame in frames) < 235


@pytest.mark.parametrize(
    "options",
    [
        "-o x.svg --size 100",
        "-o x.jpg --transparent",
        "-o x.dxf --medium print",
        "--style scribble --shade 1",
        "--style colouring --shade 1",
        "--size 10by10",
        "--pens 2 --medium print",
        "--gamma 2",
    ],
)
def test_invalid_or_unused_options_are_rejected(run_cli, photo_path, options):
    assert run_cli(*SKETCH_COMMAND, photo_path, *options.split()).exit_code == 2


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 40), st.sampled_from(["photo", "artwork"]))
@hypothesis.example(1, 30, 40, "photo")
@hypothesis.settings(max_examples=10)
def test_sketch_of_any_image_stays_in_bounds_and_can_be_saved(seed, height, width, source):
    is_noise = seed % 3 > 0
    image = np.random.default_rng(seed).integers(0, 256 if is_noise else 1, (height, width), np.uint8)
    sketch = edgehub.sketch(image, "sobel", source=source, shade=0.5, page="a6", pen="2mm")
    if is_noise and source == "photo" and min(height, width) >= 20:
        assert sketch
    half_size = np.array([width, height]) / 2
    assert (np.abs(sketch.paths.points[:, :2] + 0.5 - half_size) <= half_size + 0.1).all()
    for name in ("x.svg", "x.png"):
        sketch.save(name, force=True, medium="plotter" if seed % 2 else "print")
    path_count = len(ElementTree.parse("x.svg").findall(".//{*}path"))
    assert min(len(sketch), 1) <= path_count <= 5 * len(sketch)


def test_explicit_default_page_and_pen_do_not_change_the_plot(still_life):
    square = still_life[:, :300]
    create_sketch(square).save("default.svg", page="a4")
    create_sketch(square, page="a4", pen="0.3mm").save("explicit.svg")
    assert "<path" in Path("default.svg").read_text()
    assert Path("default.svg").read_text() == Path("explicit.svg").read_text()


def test_plot_stays_on_the_page(ruled_page):
    cv2.line(ruled_page, (0, 799), (1099, 700), 0, 12)
    points = get_points(get_plot_lines(create_sketch(ruled_page, source="artwork"), page="a4", margin=0))
    assert (points >= -1e-9).all()
    assert (points <= (297, 210 + 1e-9)).all()


def test_fine_and_heavy_lines_get_different_pens(ruled_page):
    sketch = create_sketch(ruled_page, source="artwork", pens=2)
    assert [line.layer for line in sorted(sketch, key=lambda line: line.width)] == [0] * 5 + [1]
