"""The accuracy of the tracer on blurred edges."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import edgehub
from tests.support import drawings

SHAPE, CENTRE = (200, 200), np.array([99.3, 100.6])


def compute_radii(line):
    return np.hypot(*(line.points - CENTRE).T)


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


# At a blur of 8 pixels, canny's map has gaps that are too wide to bridge.
@pytest.mark.parametrize(
    ("detector", "radius", "blur"),
    [("fdc", 60, 8), ("fdc-open", 60, 8)]
    + [
        (detector, *disc)
        for detector in ("fdc", "canny")
        for disc in ((60, 2), (60, 4), (60, 6), (15, 4), (6, 2))
    ],
)
def test_blurred_disc_is_located_within_tenth_of_pixel(detector, radius, blur):
    (line,) = edgehub.trace(
        drawings.render_coverage(drawings.rasterise_disc(CENTRE, radius, SHAPE, blur), noise=1), detector
    )
    assert line.closed
    assert not len(line.corners)
    assert compute_rms(compute_radii(line) - radius) < 0.1


def test_adjacent_edge_does_not_bias_position():
    ring = drawings.rasterise_disc(CENTRE, 63, SHAPE, 4) - drawings.rasterise_disc(CENTRE, 50, SHAPE, 4)
    inner, outer = sorted(
        edgehub.trace(drawings.render_coverage(ring, noise=1), "canny"), key=lambda line: line.length
    )
    assert compute_rms(compute_radii(inner) - 50) < 0.1
    assert compute_rms(compute_radii(outer) - 63) < 0.1


def test_isoluminant_edge_in_noisy_jpeg_is_located():
    coverage = drawings.rasterise_disc(CENTRE, 60, SHAPE, 4)
    colours = [
        drawings.render_coverage(coverage, *levels, noise=2) for levels in ((200, 40), (70, 150), (90, 90))
    ]
    image = cv2.imdecode(cv2.imencode(".jpg", np.dstack(colours))[1], cv2.IMREAD_COLOR)
    (line,) = edgehub.EdgeMap(np.float32(4 * coverage * (1 - coverage)), image, thin=False).trace()
    assert compute_rms(compute_radii(line) - 60) < 0.1


@pytest.mark.parametrize("levels", [(40, 210), (10, 50)])
@pytest.mark.parametrize("blur", [1, 4])
def test_gamma_locates_edge_in_linear_light(blur, levels):
    coverage, (dark, bright) = drawings.rasterise_disc(CENTRE, 60, SHAPE, blur), np.power(levels, 2.2)
    image = np.uint8(np.rint((dark + coverage * (bright - dark)) ** (1 / 2.2)))
    edges = np.float32(4 * coverage * (1 - coverage))
    (stored,), (linear,) = (edgehub.EdgeMap(edges, image, thin=False, gamma=g).trace() for g in (1, 2.2))
    assert compute_rms(compute_radii(linear) - 60) < 0.1
    assert compute_rms(compute_radii(stored) - 60) > 0.4


def get_segment_initials(line):
    return "".join(type(segment).__name__[0] for segment in line.segments)


@pytest.mark.parametrize("detector", ["fdc", "canny"])
@pytest.mark.parametrize("blur", [0.7, 1, 1.15, 1.25, 1.5, 2, 4, 6])
def test_corners_of_blurred_box_are_recovered(blur, detector):
    corners = drawings.make_box_vertices(CENTRE, np.array([60, 45]), 0.3)
    image = drawings.render_coverage(
        ndimage.gaussian_filter(drawings.rasterise_polygon(corners, SHAPE), blur), noise=1
    )
    (line,) = edgehub.trace(image, detector)
    assert len(line.corners) == 4
    assert get_segment_initials(line) == "SSSS"
    assert KDTree(line.points[line.corners]).query(corners)[0].max() < 0.6


def make_rounded_box(half_size, radius, blur):
    """Return the image, and the signed distance function of its outline."""

    def compute_distance(x, y):
        return np.hypot(*(np.abs([x - 150.3, y - 80.5]).T - half_size + radius).clip(0).T) - radius

    coverage = ndimage.gaussian_filter(
        drawings.compute_coverage(lambda x, y: compute_distance(x, y) < 0, (160, 300)), blur
    )
    return drawings.render_coverage(coverage, noise=1.5), compute_distance


@pytest.mark.parametrize("blur", [1, 1.25])
def test_slightly_blurred_fillet_is_not_corner(blur):
    (line,) = edgehub.trace(make_rounded_box((100, 50), 4, blur)[0])
    assert not len(line.corners)


@pytest.mark.parametrize("blur", [1.25, 4, 6, 8])
def test_blurred_slot_has_two_sides_and_two_arcs(blur):
    image, compute_distance = make_rounded_box((110, 30), 30, blur)
    (line,) = edgehub.trace(image)
    assert get_segment_initials(line) == "SASA"
    assert [arc.radius for arc in line.segments[1::2]] == pytest.approx([30, 30], abs=0.1)
    assert compute_rms(compute_distance(*line.points.T)) < (0.1 if blur < 8 else 0.16)


@pytest.mark.parametrize("threshold", [0.05, 0.1, 0.15])
def test_low_threshold_keeps_strong_outline_closed(threshold):
    lines = edgehub.trace(make_rounded_box((110, 50), 30, 2)[0], threshold=threshold)
    assert [line.closed for line in lines if line.length > 30] == [True]
