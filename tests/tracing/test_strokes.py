"""The `ink` detector and the stroke tracer, on synthetic pen strokes."""

import cv2
import numpy as np
import pytest
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

import edgehub
from edgehub_classic.ink import Ink
from tests.support import drawings
from tests.support.artwork import BLACK, render_layers

SHAPE = (160, 160)


def draw_strokes(strokes, width, shape=SHAPE):
    return drawings.rasterise_strokes(strokes, width, shape)


def draw_lines(lines, shape=SHAPE):
    """Return the coverage of traced lines at their own widths."""
    polylines = [np.vstack([line.points, line.points[: int(line.closed)]]) for line in lines]
    return np.max(
        [draw_strokes([points], line.width, shape) for points, line in zip(polylines, lines, strict=True)], 0
    )


def make_point(degrees, distance=70, centre=(80.3, 79.6)):
    return centre + distance * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def trace_coverage(coverage, noise=2):
    return edgehub.trace(drawings.render_coverage(coverage, 235, 25, noise), "ink")


def compute_deviation(line, stroke):
    """Return the maximum distance from the line's points to the stroke."""
    return KDTree(drawings.sample_polyline(stroke)).query(line.points)[0].max()


def assert_lines_match(lines, strokes, tolerance):
    """Assert that each stroke was traced as one line of its length, within `tolerance` pixels."""
    assert len(lines) == len(strokes)
    for stroke in strokes:
        line = min(lines, key=lambda line: compute_deviation(line, stroke))
        assert compute_deviation(line, stroke) < tolerance
        assert line.length == pytest.approx(len(drawings.sample_polyline(stroke)) / 10, abs=6 * tolerance)


@pytest.mark.parametrize("dark_paper", [False, True])
@pytest.mark.parametrize("width", [1, 2, 5, 10, 15])
def test_ink_follows_centrelines_under_uneven_illumination(width, dark_paper):
    def compute_distance(x, y):
        return 0.8 * (x - 80) - 0.6 * (y - 80)

    ring = drawings.compute_coverage(lambda x, y: np.abs(np.hypot(x - 80, y - 80) - 50) < width / 2, SHAPE)
    bar = drawings.compute_coverage(
        lambda x, y: (np.abs(compute_distance(x, y)) < width / 2) & (np.hypot(x - 80, y - 80) < 30), SHAPE
    )
    colours = (30, 220) if dark_paper else (230, 30)
    image = drawings.render_coverage(ring + bar, *colours, noise=3, illumination=np.linspace(0.45, 1, 160))
    stroke, loop = sorted(edgehub.trace(image, "ink"), key=lambda line: line.length)
    assert not stroke.closed
    assert loop.closed
    assert np.abs(np.hypot(*(loop.points - 80).T) - 50).mean() < 0.15
    assert np.median(np.abs(compute_distance(*stroke.points.T))) < 0.2


def test_ink_preserves_dots_and_gaps_of_small_writing():
    image = np.full((40, 40), 230, np.uint8)
    image[8:11, 10:13] = image[14:30, 10:13] = 30  # an i
    image[21:24, 16:23] = 30  # a hyphen
    dot, hyphen, stem = sorted(edgehub.trace(image, "ink"), key=lambda line: line.length)
    for line, centre in ((dot, (11, 9)), (hyphen, (19, 22)), (stem, (11, 21.5))):
        assert line.points.mean(0) == pytest.approx(centre, abs=0.6)


@pytest.mark.parametrize("rotation", [0, 17, 45, 80])
@pytest.mark.parametrize("angle", [20, 30, 50, 90])
@pytest.mark.parametrize("width", [2, 5, 9])
def test_strokes_continue_through_crossing(width, angle, rotation):
    strokes = [[make_point(a), make_point(a + 180)] for a in (rotation, rotation + angle)]
    lines = trace_coverage(draw_strokes(strokes, width))
    assert_lines_match(lines, strokes, 0.5 + width / 15)
    for line in lines:
        assert line.width == pytest.approx(width, abs=0.4)
        assert len(line.corners) == 0
        assert len(line.junctions) == 1


@pytest.mark.parametrize("rotation", [0, 25, 90])
@pytest.mark.parametrize("angle", [20, 35, 60, 90, 135])
@pytest.mark.parametrize("width", [3, 8])
def test_acute_turn_becomes_corner_without_stem(width, angle, rotation):
    apex = make_point(rotation + angle / 2, -30)
    stroke = np.array([make_point(rotation, 85, apex), apex, make_point(rotation + angle, 85, apex)]) + 20
    (line,) = trace_coverage(draw_strokes([stroke], width, (220, 220)))
    assert compute_deviation(line, stroke) < 1 + width / 8
    assert line.points[line.corners] == pytest.approx(stroke[1:2], abs=1.5 + width / 8)


def test_stem_of_letter_k_is_traced_once():
    strokes = [np.array([(30, 20), (30, 80)]), np.array([(62, 34), (35, 56), (64, 80)])]
    lines = trace_coverage(draw_strokes(strokes, 9, (100, 100)))
    assert sum(line.length for line in lines) == pytest.approx(60 + 35 + 38, abs=8)


@pytest.mark.parametrize("rotation", [0, 33])
@pytest.mark.parametrize("angle", [45, 90])
@pytest.mark.parametrize("widths", [(2, 2), (6, 6), (6, 1.2)])
def test_t_junction_ends_on_undistorted_stroke(widths, angle, rotation):
    bar, stem = (
        [make_point(rotation), make_point(rotation + 180)],
        [make_point(0, 0), make_point(rotation + angle)],
    )
    lines = trace_coverage(np.maximum(draw_strokes([bar], widths[0]), draw_strokes([stem], widths[1])))
    assert_lines_match(lines, [bar, stem], 0.45)
    first, second = (line.points[line.junctions] for line in lines)
    assert first == pytest.approx(second)
    assert first[0] == pytest.approx(stem[0], abs=0.8)


@pytest.mark.parametrize("offset", [0, 3, 6])
@pytest.mark.parametrize("rotation", [0, 20, 40])
def test_triple_crossing_has_no_spurious_loop(rotation, offset):
    strokes = [
        np.array([make_point(a), make_point(a + 180)]) for a in (rotation, rotation + 55, rotation + 120)
    ]
    strokes[0] += make_point(rotation + 90, offset, 0)
    assert_lines_match(trace_coverage(draw_strokes(strokes, 5)), strokes, 0.8)


@pytest.mark.parametrize("rotation", [0, 30])
def test_touching_rings_stay_separate(rotation):
    rings = [[make_point(a, 33, make_point(rotation, side)) for a in range(361)] for side in (-35, 35)]
    assert_lines_match(trace_coverage(draw_strokes(rings, 5)), rings, 1)


def test_crossbar_of_letter_h_is_preserved():
    strokes = [[(70, 30), (70, 130)], [(84, 30), (84, 130)], [(70, 80), (84, 80)]]
    assert_lines_match(trace_coverage(draw_strokes(strokes, 6)), strokes, 0.5)


@pytest.mark.parametrize(
    ("width", "pitch", "angles"), [(2, 5, [30]), (4, 7, [70]), (2, 9, [10, 100]), (4, 13, [20, 110])]
)
def test_dense_hatching_is_traced_as_straight_lines(width, pitch, angles):
    y, x = np.indices(SHAPE)

    def compute_distance(x, y, angle):
        return np.abs((x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))) % pitch - pitch / 2)

    coverage = np.max([(width / 2 + 0.5 - compute_distance(x, y, angle)).clip(0, 1) for angle in angles], 0)
    lines, interior = trace_coverage(coverage), np.s_[10:-10, 10:-10]
    assert np.abs(draw_lines(lines) - coverage)[interior].mean() < 0.08
    for line in lines:
        points = line.points[(np.abs(line.points - 80) < 70).all(1)]
        assert np.min([compute_distance(*points.T, angle) for angle in angles], 0).max(initial=0) < 0.5
        assert (np.abs(line.points[[0, -1, *line.corners]] - 80).max(1) > 70).all()


@pytest.mark.parametrize(("gap", "blur"), [(8, 2), (10, 2.8), (14, 4)])
def test_close_blurred_strokes_stay_separate(gap, blur):
    stroke = [
        make_point(180, gap / 2, (80, 130)),
        *(make_point(a, gap / 2, (80, 40)) for a in range(180, 361, 10)),
        make_point(0, gap / 2, (80, 130)),
    ]
    (line,) = trace_coverage(cv2.GaussianBlur(draw_strokes([stroke], gap / 3), (0, 0), blur), noise=1)
    assert compute_deviation(line, stroke) < 0.2 * gap
    assert line.length > 180


@pytest.mark.parametrize("ink", [25, 150])
@pytest.mark.parametrize("width", [20, 30, 60])
def test_wide_strokes_have_correct_width(width, ink):
    strokes = [np.array([make_point(a, 150), make_point(a, -150)]) + 120 for a in (10, 85)]
    lines = edgehub.trace(
        drawings.render_coverage(draw_strokes(strokes, width, (400, 400)), 235, ink, 2), "ink"
    )
    assert_lines_match(lines, strokes, width / 15)
    assert [line.width for line in lines] == pytest.approx([width, width], rel=0.05)


def test_wide_ink_logs_warning_unless_widest_excludes_it(caplog):
    image = drawings.render_coverage(drawings.rasterise_disc((80, 80), 40, SHAPE), 235, 25)
    assert not Ink(widest=15).detect(image)[60:100, 60:100].any()
    assert not caplog.text
    assert Ink().detect(image)[60:100, 60:100].any()
    assert "ink:widest=15" in caplog.text


@pytest.mark.parametrize("width", [6, 12])
def test_textured_pencil_is_one_stroke(width):
    stroke = [make_point(a, 55) for a in range(300)]
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(size=SHAPE), (0, 0), width / 10)
    (line,) = trace_coverage(0.5 * draw_strokes([stroke], width) * (1 + 0.25 * texture / texture.std()))
    assert compute_deviation(line, stroke) < width / 4
    assert line.width == pytest.approx(width, rel=0.2)


def test_shadow_and_dark_border_are_ignored():
    stroke, (y, x) = [(30, 30), (230, 50)], np.indices((300, 300))
    illumination = (1 - 0.5 * np.exp(-(((y - 170) / 40) ** 2))) * np.where(x > 265, 0.15, 1)
    image = drawings.render_coverage(
        draw_strokes([stroke], 3, (300, 300)), 235, 130, 2, illumination=illumination
    )
    assert_lines_match(edgehub.trace(image, "ink"), [stroke], 0.5)


def test_technical_drawing_preserves_box_circle_and_arrowhead():
    shape, box = (200, 260), [(20, 60), (240, 60), (240, 180), (20, 180), (20, 60)]
    circle = [make_point(a, 35, (80, 120)) for a in range(361)]
    thin = [
        [(30, 120), (130, 120)],
        [(20, 25), (240, 25)],
        [(140, 180), (140, 60)],
        *([(x, 180), (x + 40, 60)] for x in (140, 165, 190)),
    ]
    arrowhead = drawings.rasterise_polygon(np.array([(20, 25), (48, 19), (48, 31)]), shape)
    lines = trace_coverage(
        np.max([draw_strokes([box, circle], 5, shape), draw_strokes(thin, 1.5, shape), arrowhead], 0)
    )
    ring, outline = sorted((line for line in lines if line.width > 4), key=lambda line: line.length)
    assert ring.closed
    assert len(ring.corners) == 0
    assert outline.closed
    assert len(outline.corners) == 4
    assert compute_deviation(ring, circle) < ring.tolerance
    assert compute_deviation(outline, box) < outline.tolerance < 0.6
    assert [type(segment) for segment in ring.segments] == [edgehub.Arc]
    assert [type(segment) for segment in outline.segments] == [edgehub.Straight] * 4
    assert (draw_lines(lines, shape)[arrowhead > 0.9] > 0.5).mean() > 0.97


def test_line_splits_where_width_changes_at_corner():
    thick, thin = [(30, 30), (130, 30)], [(30, 30), (30, 130)]
    lines = trace_coverage(np.maximum(draw_strokes([thick], 6), draw_strokes([thin], 2)))
    assert sorted(line.width for line in lines) == pytest.approx([2, 6], abs=0.4)


@pytest.mark.parametrize("fill", [(245, 155, 40), (35, 50, 125), (60, 155, 60)])
def test_cartoon_has_one_line_per_outline_and_fill_boundary(fill):
    shape, outline = (200, 300), [make_point(a, 70, (90, 100)) for a in range(361)]
    pupil, image = (
        drawings.rasterise_disc((90, 100), 17, shape),
        np.full((200, 300, 3), (175, 225, 255), float),
    )
    for coverage, colour in (
        (drawings.rasterise_disc((90, 100), 70, shape), fill),
        (drawings.rasterise_disc((235, 60), 30, shape), (255, 255, 255)),
        (draw_strokes([outline], 6, shape) + pupil, (20, 20, 20)),
    ):
        image += coverage[..., None] * (colour - image)
    *rings, cloud, face = sorted(edgehub.trace(image.astype(np.uint8), "ink"), key=lambda line: line.length)
    assert cloud.closed
    assert cloud.width == 0
    assert face.closed
    assert face.width == pytest.approx(6, abs=0.4)
    assert compute_deviation(face, outline) < 0.4
    assert np.abs(np.hypot(*(cloud.points - (235, 60)).T) - 30).max() < 0.4
    assert np.abs(draw_lines(rings, shape) - pupil).sum() < 0.06 * pupil.sum()


@pytest.mark.parametrize("pen", [(220, 30, 30), (20, 60, 200)])
def test_coloured_pen_on_coloured_background_is_one_stroke(pen):
    stroke, image = [(60, 40), (140, 120)], np.full((*SHAPE, 3), 240.0)
    image[:, :40] = (90, 160, 110)
    image += draw_strokes([stroke], 3)[..., None] * (pen - image)
    assert_lines_match(edgehub.trace(image.astype(np.uint8), "ink"), [stroke], 0.5)


@pytest.mark.parametrize("is_grey", [False, True])
def test_jpeg_artefacts_and_dark_fills_add_no_lines(is_grey):
    image = np.full((200, 300, 3), (175, 225, 255), np.uint8)
    for centre, fill in (((75, 100), (245, 155, 40)), ((220, 100), (35, 50, 125))):
        for colour, thickness in ((fill, cv2.FILLED), ((20, 20, 20), 4)):
            cv2.circle(image, centre, 60, colour, thickness, cv2.LINE_AA)
    image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY if is_grey else cv2.COLOR_RGB2BGR)
    cv2.imwrite("cartoon.jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])
    lengths = [line.length for line in edgehub.trace("cartoon.jpg", "ink")]
    assert lengths == pytest.approx([2 * np.pi * 60] * 2, rel=0.02)


@pytest.mark.parametrize("width", [2, 5])
def test_looping_curve_is_one_stroke(width):
    angles = np.linspace(0, 8 * np.pi, 400)
    stroke = np.column_stack([30 + 8 * angles + 20 * np.sin(angles), 60 + 35 * np.cos(angles)])
    assert_lines_match(trace_coverage(draw_strokes([stroke], width, (120, 270))), [stroke], 0.8)


@pytest.mark.parametrize("has_image", [False, True])
def test_soft_centreline_map_is_traced(has_image):
    strokes = [[make_point(a), make_point(a + 180)] for a in (10, 80)]
    edges = cv2.GaussianBlur(draw_strokes(strokes, 3), (0, 0), 1).astype(np.float32)
    image = drawings.render_coverage(draw_strokes(strokes, 7), 20, 230) if has_image else None
    lines = edgehub.EdgeMap(edges, image, threshold=0.4, finds="strokes").trace()
    assert_lines_match(lines, strokes, 1)
    assert lines[0].width == pytest.approx(7 * has_image, abs=0.4)


@pytest.mark.parametrize(("blur", "quality"), [(1.5, 100), (0, 40)])
def test_hatched_box_stays_closed_under_blur_or_jpeg(blur, quality):
    box = [(20, 20), (140, 20), (140, 140), (20, 140), (20, 20)]
    coverage = draw_strokes([box, *([(20, position), (position, 20)] for position in range(40, 121, 20))], 3)
    image = drawings.render_coverage(ndimage.gaussian_filter(coverage, blur), 240, 30, 1.5)
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    *hatching, outline = sorted(edgehub.trace(cv2.imdecode(encoded, 0), "ink"), key=lambda line: line.length)
    assert len(hatching) == 5
    assert outline.closed
    assert len(outline.segments) == 4
    assert compute_deviation(outline, box) < 0.5


@pytest.mark.parametrize(
    "strokes",
    [
        [[make_point(-3), make_point(177)], [make_point(17), make_point(197)]],
        [[(14 + 22 * k, 40 + k % 2 * 80) for k in range(7)]],
        [
            [make_point(a, 60) for a in range(361)],
            [make_point(0), make_point(180)],
            [make_point(90), make_point(270)],
        ],
    ],
    ids=["crossing", "zigzag", "circle"],
)
def test_upscaled_drawing_has_same_segment_types(strokes):
    coverage = draw_strokes(strokes, 3)
    small, large = (trace_coverage(cv2.resize(coverage, None, fx=scale, fy=scale)) for scale in (1, 4))
    segment_types = [
        sorted([type(segment).__name__ for segment in line.segments] for line in lines)
        for lines in (small, large)
    ]
    assert segment_types[0] == segment_types[1]
    assert_lines_match(large, [4 * np.array(stroke) + 1.5 for stroke in strokes], 4)


@pytest.mark.parametrize("supersampling", [1, 4], ids=["1-bit", "anti-aliased"])
def test_ink_keeps_small_dots_beside_stroke(supersampling):
    centres = np.column_stack([15 + 9 * np.arange(20), np.full(20, 40)]) + np.random.default_rng(0).random(
        (20, 2)
    )
    marks = [
        shapely.LineString([(10, 15), (190, 22)]).buffer(1.5),
        *shapely.buffer(shapely.points(centres), 1.2),
    ]
    image = render_layers([(mark, BLACK) for mark in marks], (60, 200), supersampling=supersampling)
    dots = [line.points.mean(0) for line in edgehub.trace(image, "ink") if line.length < 5]
    assert np.array(sorted(map(tuple, dots))) == pytest.approx(centres, abs=1)
