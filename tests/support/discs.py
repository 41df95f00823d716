"""A synthetic disc of known geometry, for the tests of the public API."""

import numpy as np

from tests.support.drawings import rasterise_disc, render_coverage

SHAPE = (160, 160)
CENTRE = (80.3, 70.6)
RADIUS = 40


def render_disc(background=40, foreground=210, centre=CENTRE):
    return render_coverage(rasterise_disc(centre, RADIUS, SHAPE), background, foreground)


def compute_radius_error(line):
    return np.abs(np.hypot(*(line.points - CENTRE).T) - RADIUS).max()


def assert_same_lines(actual, expected):
    assert len(actual) == len(expected)
    for actual_line, expected_line in zip(actual, expected, strict=True):
        assert np.allclose(actual_line.points, expected_line.points)
        assert actual_line.closed == expected_line.closed


DISC = render_disc()
