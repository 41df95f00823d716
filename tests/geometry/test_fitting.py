import math
from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize

from edgehub import Arc, Curve, Line, Straight
from edgehub.geometry.fitting.circles import fit_circles


def sample_segment(segment, count=200):
    t, start, end = np.linspace(0, 1, count), complex(*segment.start), complex(*segment.end)
    if isinstance(segment, Arc):
        centre = complex(*segment.centre)
        return centre + (start - centre) * np.exp(1j * segment.sweep * t)
    if isinstance(segment, Straight):
        return start + t * (end - start)
    a, b = (complex(*point) for point in segment.controls)
    return (1 - t) ** 3 * start + 3 * t * (1 - t) ** 2 * a + 3 * t * t * (1 - t) * b + t**3 * end


def get_end_tangents(segment):
    start, end = complex(*segment.start), complex(*segment.end)
    if isinstance(segment, Arc):
        return [1j * segment.sweep * (point - complex(*segment.centre)) for point in (start, end)]
    a, b = (end, start) if isinstance(segment, Straight) else (complex(*p) for p in segment.controls)
    return a - start, end - b


def to_xy(points):
    return np.column_stack([np.real(points), np.imag(points)])


def measure_max_distance(points, polyline):
    edges = shapely.linestrings(np.stack([polyline[:-1], polyline[1:]], 1))
    return shapely.STRtree(edges).query_nearest(shapely.points(points), return_distance=True)[1].max()


def measure_deviations(line, segments):
    """Return the directed Hausdorff distances, in tolerances: from the line to the segments, and back."""
    samples = to_xy(
        np.concatenate([sample_segment(segment, 400 if len(segments) < 9 else 100) for segment in segments])
    )
    ring = np.vstack([line.points, line.points[:1]]) if line.closed else line.points
    return measure_max_distance(line.points, samples) / line.tolerance, measure_max_distance(
        samples[::3], ring
    ) / line.tolerance


def find_kinks(segments, closed):
    pairs = pairwise(segments + segments[:1] * closed)
    return [
        a.end
        for a, b in pairs
        if abs(np.angle(get_end_tangents(a)[1] * np.conj(get_end_tangents(b)[0]))) > 1e-3
    ]


def format_kinds(line):
    return "".join(type(segment).__name__[0] for segment in line.segments)


def make_noise(seed, count, std=0.04):
    return to_xy([1, 1j] @ np.random.default_rng(seed).uniform(-1, 1, (2, count))) * std * 3**0.5


def make_rounded_rectangle(width, height, radius, seed, std=0.03):
    rng = np.random.default_rng(seed)
    core = shapely.MultiPoint([(0, 0), (width, 0), (width, height), (0, height)]).convex_hull
    ring = core.buffer(radius, quad_segs=256).exterior
    fractions = (np.linspace(0, 1, round(ring.length), endpoint=False) + rng.random()) % 1
    points = shapely.get_coordinates(shapely.line_interpolate_point(ring, fractions, normalized=True))
    return to_xy(points @ [1, 1j] * np.exp(1j * rng.uniform(0, 7))) + make_noise(seed, len(points), std)


@st.composite
def generate_lines(draw):
    """Generate lines from smooth to erratic, with straight spans, repeated points and uneven spacing."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count, closed = rng.choice([2, 3, 5, 12, 60, 300]), rng.random() < 0.4
    turns = ndimage.gaussian_filter1d(rng.normal(size=count), rng.choice([0.1, 2, 10])) * rng.choice(
        [0.05, 0.3, 2]
    )
    turns *= np.repeat(rng.random(count) < 0.7, 25)[:count]
    steps = np.exp(1j * np.cumsum(turns + closed * math.tau / count)) * rng.choice([0.1, 1, 1, 1, 8])
    steps *= rng.choice([0, 0.3, 1, 1, 4], count) if rng.random() < 0.3 else 1
    points = to_xy(np.cumsum(steps - closed * steps.mean())) + make_noise(
        count, count, rng.choice([0, 0.03, 0.2])
    )
    corners = rng.integers(count, size=rng.choice([0, 0, 1, 4]))
    return Line(points, closed, corners=corners, tolerance=rng.choice([0.05, 0.2, 1]))


@given(generate_lines())
def test_segments_are_connected_and_within_tolerance(line):
    segments = line.segments
    assert segments
    assert all(a.end == b.start for a, b in pairwise(segments + segments[:1] * line.closed))
    assert {tuple(line.points[corner]) for corner in line.corners} <= {
        p for s in segments for p in (s.start, s.end)
    }
    line_to_segments, segments_to_line = measure_deviations(line, segments)
    assert line_to_segments < 1.03
    assert segments_to_line < 1.15


@given(generate_lines())
def test_open_line_keeps_its_endpoints_and_fit_is_independent_of_direction(line):
    forward = Line(line.points, corners=line.corners, tolerance=line.tolerance).segments
    backward = Line(line.points[::-1], corners=-1 - line.corners, tolerance=line.tolerance).segments
    assert [forward[0].start, forward[-1].end] == [tuple(point) for point in line.points[[0, -1]]]
    for a, b in zip(forward, backward[::-1], strict=True):
        assert type(a) is type(b)
        assert (a.start, a.end) == (b.end, b.start)
        assert sample_segment(a) == pytest.approx(sample_segment(b)[::-1], abs=1e-4)


@given(generate_lines())
def test_toolpath_has_no_curves_and_bounded_error(line):
    path = line.toolpath
    assert path
    assert not any(isinstance(segment, Curve) for segment in path)
    assert all(a.end == b.start for a, b in pairwise(path + path[:1] * line.closed))
    assert max(measure_deviations(line, path)) < 1.35


@pytest.mark.parametrize("seed", range(8))
def test_segments_are_tangent_continuous_except_at_corners(seed):
    angles = np.linspace(0, math.tau, 400, endpoint=False)
    points = to_xy((60 + 12 * np.sin(3 * angles + seed) + 4 * np.cos(7 * angles)) * np.exp(1j * angles))
    line = Line(points + make_noise(seed, 400), True, corners=[50, 200][: seed % 3])
    assert set(find_kinks(line.segments, True)) <= {tuple(point) for point in line.points[line.corners]}
    assert len(line.segments) <= 14


@pytest.mark.parametrize("radius", [2, 15, 400])
def test_circular_loop_fits_the_least_squares_circle(radius):
    count = round(math.tau * radius)
    points = to_xy(30 + 40j + radius * np.exp(-1j * math.tau * np.arange(count) / count)) + make_noise(
        1, count
    )
    expected = optimize.least_squares(lambda c: np.hypot(*(points - c[:2]).T) - c[2], (30, 40, radius)).x
    (circle,) = Line(points, True).segments
    assert [*circle.centre, circle.radius, circle.sweep] == pytest.approx([*expected, -math.tau], abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("width", "height", "radius"), [(100, 60, 12), (40, 25, 5), (600, 300, 80), (70, 0, 15)]
)
def test_rounded_rectangle_or_slot_fits_straights_and_arcs(width, height, radius, seed):
    line = Line(make_rounded_rectangle(width, height, radius, seed), True)
    assert format_kinds(line) == "SA" * (4 if height else 2)
    assert [arc.radius for arc in line.segments[1::2]] == pytest.approx(
        [radius] * (4 if height else 2), abs=0.25
    )
    assert not find_kinks(line.segments, True)


@pytest.mark.parametrize("seed", range(10))
def test_noisy_side_is_an_arc_only_if_clearly_curved(seed):
    x = np.arange(120.0)
    assert format_kinds(Line(to_xy(x) + make_noise(seed, 120))) == "S"
    assert "A" not in format_kinds(Line(to_xy(x + 0.25j * np.sin(x / 38)) + make_noise(seed, 120)))
    assert format_kinds(Line(to_xy(x + 1j * (x - 60) ** 2 / 1500) + make_noise(seed, 120))) == "A"


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("sides", [3, 4, 6, 12])
def test_sparse_vertices_fit_a_polygon(sides, closed):
    points = [tuple(point) for point in to_xy(20 * np.exp(1j * math.tau * np.arange(sides) / sides))]
    assert Line(points, closed).segments == [
        Straight(*ends) for ends in pairwise(points + points[:1] * closed)
    ]


def test_sparse_vertices_with_small_turns_fit_a_polygon():
    assert format_kinds(Line([(0, 0), (10, 0), (20, 1), (30, 3), (40, 5)])) == "SSS"


@pytest.mark.parametrize("closed", [False, True])
def test_repeated_point_fits_a_zero_length_straight(closed):
    assert Line([(3, 4)] * 3, closed).segments == [Straight((3, 4), (3, 4))]


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 47.3 + 8.5j), (30, 5e5 + 5e6j), (-0.1j, 0)])
@pytest.mark.parametrize("mirror", [np.conj, np.array])
def test_fit_is_equivariant_under_similarity_transforms(scale, shift, mirror):
    x = np.arange(200.0)
    for points, closed in (
        (make_rounded_rectangle(80, 50, 10, 0), True),
        (to_xy(x + 15j * np.sin(x**1.2 / 50)), False),
    ):
        transformed = Line(
            to_xy(mirror(points @ [1, 1j]) * scale + shift), closed, tolerance=0.2 * abs(scale)
        )
        for a, b in zip(Line(points, closed).segments, transformed.segments, strict=True):
            assert mirror(sample_segment(a)) == pytest.approx((sample_segment(b) - shift) / scale, abs=1e-3)


def test_fit_circles_recovers_each_circle_from_a_partial_arc():
    points = np.r_[3 + 4j + 5 * np.exp(1j * np.linspace(0, 2, 9)), -20j + 0.5 * np.exp(1j * np.arange(3))]
    centres, radii = fit_circles(points, np.array([0, 9, 12]))
    assert centres == pytest.approx([3 + 4j, -20j])
    assert radii == pytest.approx([5, 0.5])
