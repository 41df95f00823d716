import pytest

import edgehub
from tests.support.artwork import BRACKET, DOTS, WASHER, render_shapes


@pytest.fixture(scope="module")
def bracket_shapes():
    return edgehub.outline(render_shapes(BRACKET, WASHER))


@pytest.fixture
def dots_path(save_image):
    return save_image("dots.png", render_shapes(*DOTS))
