"""`EdgeMap`, and the `Lines` that it traces."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.transform import AffineTransform

import edgehub
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.io.encoders import read_png_metadata
from tests.support.discs import (
    CENTRE,
    DISC,
    RADIUS,
    SHAPE,
    assert_same_lines,
    compute_radius_error,
    render_disc,
)


@pytest.mark.parametrize("name", ["canny", "sobel"])
def test_unpickled_edge_map_matches_trace_and_detect_without_the_detector(rgb_image, name, monkeypatch):
    thresholds = (None, 0.1, 0.3)
    expected_lines = [edgehub.trace(rgb_image, name, threshold=threshold) for threshold in thresholds]
    expected_pixels = edgehub.detect(rgb_image, name, width=2, size=300)
    assert len(expected_lines[1]) > len(expected_lines[2])

    edge_map = pickle.loads(pickle.dumps(edgehub.edge_map(rgb_image, name)))
    monkeypatch.setattr("edgehub.detection.detector.run_detector", None)
    for threshold, expected in zip(thresholds, expected_lines, strict=True):
        assert_same_lines(edge_map.trace(threshold=threshold), expected)
    assert np.array_equal(edge_map.draw(width=2, size=300), expected_pixels)


def test_edge_map_does_not_share_memory_with_its_input():
    image = DISC.copy()
    edge_map = edgehub.edge_map(image, "sobel")
    image[:] = 0
    assert_same_lines(edge_map.trace(), edgehub.trace(DISC, "sobel"))


@pytest.mark.parametrize("options", [[], ["--invert"], ["--size", 320], ["--size", 100], ["--depth", 16]])
def test_saved_map_is_refined_onto_its_image(run_cli, save_image, options):
    assert (
        run_cli("detect", "-d", "sobel", save_image("disc.png", DISC), "-o", "map.png", *options).exit_code
        == 0
    )
    edge_map = edgehub.EdgeMap("map.png", "disc.png")
    (line,) = edge_map.trace()
    assert edge_map.threshold == 0.15
    assert np.asarray(edge_map).shape == SHAPE
    assert compute_radius_error(line) < 0.2
    with pytest.raises(edgehub.UsageError, match="is an input"):
        edge_map.save("map.png", force=True)


@pytest.mark.parametrize("convert", [np.float64, lambda ring: np.uint8(255 * ring), lambda ring: ring > 0.5])
def test_array_is_traced_without_an_image(convert):
    rows, columns = np.indices(SHAPE)
    ring = np.exp(-((np.hypot(columns - CENTRE[0], rows - CENTRE[1]) - RADIUS) ** 2) / 3)
    (line,) = edgehub.EdgeMap(convert(ring)).trace()
    assert line.closed
    assert compute_radius_error(line) < 0.6


def test_traced_lines_keep_the_map_strength():
    image = np.hstack([render_disc(0, foreground, centre=(80, 80)) for foreground in (80, 240)])
    edge_map = edgehub.edge_map(image, "sobel")
    lines = edge_map.trace()
    peaks = [np.percentile(half[half > 0.1], 85) for half in np.hsplit(np.asarray(edge_map), 2)]
    assert [line.strengths.mean() for line in lines] == pytest.approx(peaks, rel=0.15)
    for graded in (lines.draw(graded=True), edge_map.draw(thin=True)):
        assert [half[half > 0].mean() for half in np.hsplit(graded, 2)] == pytest.approx(peaks, rel=0.15)
    assert set(np.unique(lines.draw())) == {0, 1}


@pytest.mark.parametrize("extension", ["png", "tif", "svg", "csv"])
def test_save_writes_the_same_file_as_the_command(run_cli, save_image, rgb_image, extension):
    expected, actual = Path(f"command.{extension}"), Path(f"method.{extension}")
    save_image("a.png", rgb_image)
    assert (
        run_cli("detect", "-d", "sobel", "a.png", "-o", expected, "--min-length", 12, "--band", 2).exit_code
        == 0
    )
    edgehub.edge_map("a.png", "sobel", band=2).save(actual, min_length=12)
    if extension == "png":  # the embedded provenance records differ
        assert read_png_metadata(actual) == read_png_metadata(expected)
        assert np.array_equal(Image.open(actual), Image.open(expected))
    else:
        assert actual.read_bytes() == expected.read_bytes()


def test_lines_support_slicing_filtering_and_concatenation(save_image, rgb_image):
    lines = edgehub.trace(save_image("a.png", rgb_image, dpi=(254, 254)), "sobel", threshold=0.05)
    items = list(lines)
    is_long = [line.length > 30 for line in lines]
    assert 0 < sum(is_long) < len(lines)
    assert lines.index(items[2]) == 2
    assert items[0] != items[1]
    for actual, expected in (
        (lines[1:4], items[1:4]),
        (lines[::-1], items[::-1]),
        (lines[[2, 0]], [items[2], items[0]]),
        (lines[is_long], [line for line in items if line.length > 30]),
        (lines[[]], []),
        (lines[:2] + lines[-1:], [*items[:2], items[-1]]),
        (edgehub.Lines(iter(items), like=lines), items),
    ):
        assert_same_lines(actual, expected)
        assert [list(line.corners) for line in actual] == [list(line.corners) for line in expected]
        assert [list(line.junctions) for line in actual] == [list(line.junctions) for line in expected]
        actual.save("a.svg")
        svg = Path("a.svg").read_text()
        assert svg.count("<path") == len(expected)
        assert 'width="16.1mm"' in svg


def test_lines_are_saved_in_sequence_order():
    dashes = edgehub.Lines(edgehub.Line([(x + 5, 0), (x, 0)]) for x in (40, 0, 20))
    assert dashes.shape == (1, 46)
    for lines, expected in ((dashes, [45, 40, 5, 0, 25, 20]), (dashes.ordered(), [0, 5, 20, 25, 40, 45])):
        lines.save("a.csv")
        assert np.loadtxt("a.csv", delimiter=",", skiprows=1)[:, 2].tolist() == expected


def test_saving_lines_follows_the_overwrite_policy(rgb_image):
    lines = edgehub.trace(rgb_image, "canny")
    Path("a.svg").write_text("user data")
    with pytest.raises(edgehub.UsageError, match="force"):
        lines.save("a.svg")
    assert Path("a.svg").read_text() == "user data"
    lines.save("a.svg", force=True)
    with pytest.raises(edgehub.UsageError, match="another source"):
        edgehub.trace(rgb_image[::-1], "canny").save("a.svg")


@pytest.mark.parametrize("pixel_size", ["50um", "0.05mm", "508dpi"])
def test_drawing_size_is_independent_of_the_pixel_size_unit(pixel_size):
    edgehub.trace(DISC, "canny", pixel_size=pixel_size).save("a.svg")
    assert 'width="8mm"' in Path("a.svg").read_text()


AFFINE_COEFFICIENTS = st.tuples(*[st.floats(-9, 9)] * 6)


@given(AFFINE_COEFFICIENTS, AFFINE_COEFFICIENTS)
def test_transform_composition_matches_scikit_image(first, second):
    points = np.array([(0, 0), (3, -2.5)])
    expected = points
    for coefficients in (first, second):
        expected = AffineTransform(np.reshape((*coefficients, 0, 0, 1), (3, 3)))(expected)
    assert np.allclose(edgehub.Transform(first).chain_transform(edgehub.Transform(second))(points), expected)


def test_tracing_and_fitting_are_independent_of_the_chunk_size(rgb_image, monkeypatch):
    edge_map = edgehub.edge_map(rgb_image, "canny")
    paths = edge_map.trace().paths
    segments = fit_segments(paths)
    monkeypatch.setattr("edgehub.geometry.polylines._CHUNK_POINT_COUNT", 50)
    assert len(paths.map_chunks(len)) > 2
    assert edge_map.trace().paths.points == pytest.approx(paths.points, abs=1e-6)
    for actual, expected in zip(fit_segments(paths), segments, strict=True):
        assert actual == pytest.approx(expected, abs=1e-6)
