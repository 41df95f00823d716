from pathlib import Path

import cv2
import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

import edgehub
from edgehub.api.sketch import DETECTORS_BY_STYLE, get_default_detector
from edgehub.plugins.registry import get_registry
from tests.support.subjects import (
    EYES,
    RADII,
    RADIUS,
    SHAPE,
    compute_radii,
    label_paper_regions,
    render_face,
)

pytestmark = pytest.mark.usefixtures("default_segmenter")


def create_page(image, detector="fdc-open", **options):
    return edgehub.sketch(image, detector, style="colouring", **options)


def test_page_has_closed_regions_and_pupils_without_background_or_hatching():
    page = create_page(render_face())
    pixels = page.draw(size=1200)[1::3, 1::3]
    regions = label_paper_regions(page.draw(size=1200))[1::3, 1::3]
    background, upper_part, lower_part = regions[0, 0], regions[150, 190], regions[220, 190]
    assert len({0, background, upper_part, lower_part}) == 4
    assert (regions[RADII > RADIUS + 3] == background).all()
    assert max(pixels[y, x] for x, y in EYES) < 0.1
    assert len(page) == 4


def test_gaps_in_an_edge_are_closed():
    strengths = np.zeros((800, 800), np.float32)
    strengths[400, 15:390] = strengths[403, 410:785] = 1
    edge_map = edgehub.EdgeMap(cv2.dilate(strengths, None), threshold=0.3)
    regions = label_paper_regions(edge_map.sketch(style="colouring").draw())
    assert len({0, regions[200, 400], regions[600, 400]}) == 3


@given(st.integers(0, 999), st.floats(0, 1))
@hypothesis.settings(max_examples=3, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
def test_flood_fill_does_not_cross_the_outline_of_any_silhouette(seed, detail):
    noise = np.random.default_rng(seed).normal(size=(150, 200))
    mask = ndimage.gaussian_filter(noise, 12) > 0
    page = create_page(data.coffee()[:150, :200], "sobel:sigma=1", mask=mask, detail=detail)
    regions = label_paper_regions(page.draw(size=800))[2::4, 2::4]
    inside, outside = (set(regions[ndimage.distance_transform_edt(side) > 4]) for side in (mask, ~mask))
    assert inside - {0}
    assert inside & outside <= {0}


def test_detail_adds_lines_and_keeps_the_outline():
    edge_map = edgehub.edge_map(data.coffee(), "fdc-open")
    mask = np.ones((400, 600), bool)
    pages = [edge_map.sketch(style="colouring", detail=detail, mask=mask) for detail in (0, 0.5, 1)]
    assert np.diff([page.paths.compute_lengths().sum() for page in pages]).min() > 200
    assert [page[0].length for page in pages] == pytest.approx([2 * (400 + 600)] * 3, rel=0.02)


@pytest.mark.parametrize("options", [[], ["--pen", "0.3mm"]], ids=["print", "plot"])
def test_subject_fills_the_page_with_bold_lines(run_cli, save_image, options):
    save_image("face.png", render_face())
    arguments = ("-d", "fdc-open", "--style", "colouring", "--page", "a4", "--size", 1188, *options)
    assert run_cli("sketch", "face.png", *arguments).exit_code == 0
    pixels = cv2.imread("face.sketch.png", cv2.IMREAD_GRAYSCALE) / 255
    left, top, width, height = cv2.boundingRect(np.uint8(pixels < 0.5))
    assert width / 4 == pytest.approx(190, abs=2)  # millimetres
    assert (1 - pixels[top + height // 2, : left + 30]).sum() / 4 == pytest.approx(1.5, abs=0.3)
    regions = label_paper_regions(pixels)
    assert regions[top + height // 2, left + width // 2] not in (0, regions[0, 0])


def test_default_detector_has_open_weights(run_cli, save_image, monkeypatch):
    assert get_registry().detectors[DETECTORS_BY_STYLE["colouring"]].licence.commercial_use
    assert get_default_detector({}) == "fdc"
    monkeypatch.setitem(DETECTORS_BY_STYLE, "colouring", "sobel:sigma=1")
    save_image("face.png", render_face())
    for name, options in ("default.svg", []), ("explicit.svg", ["-d", "sobel:sigma=1"]):
        assert run_cli("sketch", "face.png", "--style", "colouring", "-o", name, *options).exit_code == 0
    assert Path("default.svg").read_text() == Path("explicit.svg").read_text()


def test_image_without_a_subject_is_framed(default_segmenter, caplog):
    default_segmenter.is_empty = True
    (frame,) = create_page(np.full(SHAPE, 128, np.uint8))
    assert frame.closed
    assert frame.length == pytest.approx(2 * sum(SHAPE), rel=0.02)
    assert "no subject was found" in caplog.text
    assert not create_page(render_face(), subject=True)


def test_line_art_keeps_one_line_for_each_drawn_line():
    image = np.full(SHAPE, 255, np.uint8)
    cv2.circle(image, (190, 150), 60, 0, 4, cv2.LINE_AA)
    _, *lines = create_page(image, mask=np.ones(SHAPE, bool))
    assert compute_radii(lines) == pytest.approx(60, abs=1.5)
    assert sum(line.length for line in lines) == pytest.approx(2 * np.pi * 60, rel=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300)])
def test_degenerate_image_can_be_saved(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    page = create_page(image, "sobel", mask=np.ones(shape, bool))
    page.save("x.svg", page="a4")
    assert page[0].closed
    assert "<path" in Path("x.svg").read_text()
