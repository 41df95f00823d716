"""`Shapes.merge`, `split`, `fill_holes` and `+`."""

import numpy as np
import pytest
import shapely

import edgehub
from tests.support.parts import make_disc, outline_by_threshold, render_part

SHAPE = (100, 140)
PLATE = shapely.box(20, 20, 120, 80) - make_disc(45, 50, 12) - make_disc(100, 50, 6)


def outline_geometries(*geometries):
    return outline_by_threshold(render_part(shapely.union_all(geometries), SHAPE))


def get_segment_kinds(line):
    return sorted(type(segment).__name__ for segment in line.segments)


def assert_valid_partition(shapes):
    polygons = [shape.polygon for shape in shapes]
    assert shapely.is_valid(polygons).all()
    assert shapely.union_all(polygons).area == pytest.approx(sum(shape.area for shape in shapes))


@pytest.fixture(scope="module")
def plate():
    return outline_geometries(PLATE)


def test_split_retains_area_corners_and_circles(plate):
    parts = plate.split(0, [(70.3, 0), (70.3, 99)])
    assert [shape.area for shape in parts] == pytest.approx([2869, 2566], abs=10)
    assert sum(shape.area for shape in parts) == pytest.approx(plate[0].area, rel=1e-12)
    assert [get_segment_kinds(shape.outer) for shape in parts] == [["Straight"] * 4] * 2
    assert sorted(shape.holes[0].segments[0].radius for shape in parts) == pytest.approx(
        sorted(hole.segments[0].radius for hole in plate[0].holes)
    )
    assert np.array_equal(parts.labels() > 0, plate.labels() > 0)


def test_merge_restores_split_disc():
    disc = outline_geometries(make_disc(70, 50, 30))
    (merged,) = disc.split(0, [(60, 0), (75, 50), (62, 99)]).merge([0, 1])
    (circle,) = merged.outer.segments
    assert circle.radius == pytest.approx(disc[0].outer.segments[0].radius, abs=0.005)
    assert not len(merged.outer.junctions)


@pytest.mark.parametrize("seed", range(5))
def test_random_splits_and_merges_conserve_area_and_perimeter(plate, seed):
    rng, shapes = np.random.default_rng(seed), plate.fill_holes()
    (original,) = shapes
    for _ in range(4):
        index = int(np.argmax([shape.area for shape in shapes]))
        centre, direction = np.array(shapes[index].polygon.centroid.coords[0]), rng.normal(size=2)
        shapes = shapes.split(index, [centre - direction, centre + direction])  # both ends are extended
    assert len(shapes) == 5
    assert_valid_partition(shapes)
    (merged,) = shapes.merge(slice(None), max_gap=0)
    assert merged.polygon.symmetric_difference(original.polygon).area < 1e-6
    assert merged.polygon.length == pytest.approx(original.polygon.length)
    assert get_segment_kinds(merged.outer) == ["Straight"] * 4


def test_merge_leaves_other_shapes_and_their_order():
    shapes = outline_geometries(shapely.box(10, 10, 130, 40), make_disc(70, 70, 15))
    parts = shapes.split(0, [(40, 0), (40, 45)]).split(0, [(100, 0), (100, 45)])
    merged = parts.merge([2, 0])
    assert [shape.area for shape in merged] == pytest.approx([2700, 707, 900], abs=10)
    assert merged[1].outer == parts[1].outer
    assert merged[2].outer == parts[3].outer
    with pytest.raises(edgehub.UsageError, match="another shape lies between them"):
        parts.merge([2, 3], max_gap=100)


def test_merge_adds_only_the_gap():
    handle, shaft = shapely.box(9.5, 29.5, 59.5, 69.5), shapely.box(63.5, 44.5, 129.5, 54.5)
    parts = outline_geometries(handle, shaft)
    (merged,) = parts.merge([0, 1])
    added = merged.polygon - shapely.union_all([shape.polygon for shape in parts])
    assert 40 <= added.area < 60
    assert added.within(shapely.box(59, 39, 64, 60))
    assert merged.polygon.bounds == pytest.approx((9.5, 29.5, 129.5, 69.5), abs=0.1)
    assert not merged.holes
    with pytest.raises(edgehub.UsageError, match=r"a gap of \d.\d pixels exceeds max_gap=2"):
        parts.merge([0, 1], max_gap=2)


def test_merge_restores_hole_that_was_cut(plate):
    (merged,) = plate.split(0, [(45, 0), (45, 99)]).merge([0, 1], max_gap=50)
    assert merged.area == pytest.approx(plate[0].area)
    assert [get_segment_kinds(hole) for hole in merged.holes] == [["Arc"]] * 2


def test_fill_holes_removes_enclosed_shapes():
    shapes = outline_geometries(PLATE, make_disc(45, 50, 5))
    (filled,) = shapes.fill_holes()
    assert filled.outer == shapes[0].outer
    assert filled.holes == ()
    assert [len(shape.holes) for shape in shapes.fill_holes(max_area=200)] == [1, 0]
    assert [len(shape.holes) for shape in shapes.fill_holes([1])] == [2, 0]
    assert not shapes[:0].fill_holes(max_area=1)


def test_addition_clips_overlaps_and_drops_duplicates(plate):
    bar = outline_geometries(shapely.box(60, 60, 80, 95))
    total = plate + bar
    assert total[0].outer == plate[0].outer
    assert total[1].area == pytest.approx(300, abs=5)
    assert_valid_partition(total)
    assert len(total + total) == len(plate[:0] + list(total)) == 2
    assert total.labels().max() == 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda shapes: shapes.merge([0, 1]), "out of range for 1 shapes"),
        (lambda shapes: shapes.split(0, [(0, 0), (5, 5)]), "does not divide shape 0"),
        (lambda shapes: shapes.split(0, [(70, 50), (70, 50)]), "does not divide shape 0"),
        (lambda shapes: shapes.split(0, [(0, 0)]), r"shape \(N, 2\)"),
        (lambda shapes: shapes + shapes[0], "iterable of edgehub.Shape"),
        (lambda shapes: shapes + outline_by_threshold(np.zeros((9, 9), np.uint8)), "different shapes"),
    ],
)
def test_invalid_edit_is_rejected(plate, edit, message):
    with pytest.raises(edgehub.UsageError, match=message):
        edit(plate)
