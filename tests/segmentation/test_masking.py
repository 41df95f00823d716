"""The `mask` option of `outline`."""

import numpy as np
import pytest
from shapely import box

import edgehub
from tests.support.artwork import CANVAS_SHAPE, render_shapes


def test_mask_removes_clips_or_preserves_each_shape(dots_path):
    unmasked = edgehub.outline(dots_path)
    unmasked = unmasked[np.argsort([shape.area for shape in unmasked])]
    mask = np.where(unmasked.labels() == 1, 0, 255).astype(np.uint8)
    mask[:, 120:140] = mask[:51, 60:90] = 0
    masked = edgehub.outline(dots_path, mask=mask)
    clipped, barely_masked, untouched = sorted(masked, key=lambda shape: shape.area)
    assert clipped.area == pytest.approx(unmasked[2].area / 2, rel=0.01)
    assert np.array_equal(barely_masked.outer.points, unmasked[1].outer.points)
    assert np.array_equal(untouched.outer.points, unmasked[3].outer.points)


def test_mask_that_is_one_pixel_short_leaves_no_strip():
    mask = np.full(CANVAS_SHAPE, 255, np.uint8)
    mask[:, 100:149] = 0
    (shape,) = edgehub.outline(render_shapes(box(49.5, 19.5, 149.5, 79.5)), mask=mask)
    assert shape.area == pytest.approx(50 * 60, rel=0.01)


def test_changed_mask_invalidates_skip_existing(run_cli, dots_path, save_image):
    def run_outline():
        result = run_cli("outline", ".", "--mask", "mask.png", "--skip-existing")
        assert result.exit_code == 0
        return result.stdout

    save_image("mask.png", np.full(CANVAS_SHAPE, 255, np.uint8))
    assert run_outline() == "dots.outline.svg\n"
    assert run_outline() == ""
    save_image("mask.png", np.zeros(CANVAS_SHAPE, np.uint8))
    assert run_outline() == "dots.outline.svg\n"


def test_mask_file_is_never_overwritten(run_cli, dots_path, save_image):
    mask_path = save_image("mask.png", np.full(CANVAS_SHAPE, 255, np.uint8))
    contents = mask_path.read_bytes()
    result = run_cli("outline", dots_path, "--mask", mask_path, "-o", mask_path, "--force")
    assert result.exit_code == 2
    assert "is an input" in result.stderr
    assert mask_path.read_bytes() == contents
