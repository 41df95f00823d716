"""The diagnostics of the outline pipeline."""

import numpy as np
import pytest

from edgehub.errors import use_flag_spelling
from edgehub.io.images import load_image
from edgehub.options.outline import OutlineOptions
from edgehub.segmentation.pipeline import OutlinePipeline, describe_inferred_options
from tests.support.artwork import CANVAS_SHAPE, DOTS, render_shapes


def extract_artwork_shapes(image, mask=None):
    pipeline = OutlinePipeline(load_image(image), lambda: pytest.fail("artwork needs no detector"))
    return pipeline.extract_shapes(OutlineOptions(), mask)


def test_extract_shapes_has_no_diagnostic_on_success():
    shapes, diagnostic = extract_artwork_shapes(render_shapes(*DOTS))
    assert len(shapes) == 4
    assert diagnostic is None


def test_extract_shapes_reports_blank_image():
    _, diagnostic = extract_artwork_shapes(render_shapes())
    assert diagnostic.code == "no_shapes"


def test_extract_shapes_reports_mask_that_removes_every_shape():
    _, diagnostic = extract_artwork_shapes(render_shapes(*DOTS), np.zeros(CANVAS_SHAPE, bool))
    assert diagnostic.code == "all_shapes_removed"
    assert "mask" in diagnostic.message


@pytest.mark.parametrize(
    ("requested", "resolved", "expected_codes"),
    [
        ({}, ("artwork", None, "#ffffff"), ["read_as_artwork"]),
        ({"ground": "white"}, ("artwork", None, "#ffffff"), []),
        ({"ground": "none"}, ("artwork", None, "none"), []),
        ({"ground": "blue"}, ("artwork", None, "none"), ["background_not_found"]),
        ({}, ("photo", 0.5, None), ["read_as_photo"]),
        ({"source": "photo", "detail": 0.3}, ("photo", 0.3, None), []),
        ({"sheet": "a4"}, ("sheet", None, None), []),
    ],
)
def test_describe_inferred_options_reports_only_what_was_not_requested(requested, resolved, expected_codes):
    diagnostics = describe_inferred_options(OutlineOptions(**requested), *resolved)
    assert [diagnostic.code for diagnostic in diagnostics] == expected_codes


def test_diagnostic_spells_parameters_as_caller_does():
    (python_diagnostic,) = describe_inferred_options(OutlineOptions(), "photo", 0.5, None)
    with use_flag_spelling():
        (command_diagnostic,) = describe_inferred_options(OutlineOptions(), "photo", 0.5, None)
    assert "source='artwork'" in python_diagnostic.message
    assert "--source artwork" in command_diagnostic.message
