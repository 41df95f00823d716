import cv2
import numpy as np
import pytest
from skimage import data

from edgehub.imaging.label_images import is_ink_on_paper, is_label_image
from tests.support.artwork import DOTS, render_shapes

GRID = np.kron(np.arange(1, 101).reshape(10, 10), np.pad(np.ones((6, 6), int), 1))


@pytest.mark.parametrize("coverage", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_random_mask_is_not_ink_at_any_coverage(coverage):
    for seed in range(10):
        rng, mask = np.random.default_rng(seed), np.zeros((200, 200), np.uint8)
        while mask.mean() < 255 * coverage:
            cv2.circle(mask, rng.integers(0, 200, 2).tolist(), int(rng.integers(6, 16)), 255, cv2.FILLED)
        assert not is_ink_on_paper(mask), f"seed {seed}"


def test_black_with_margin_tight_crop_or_strokes_is_ink():
    dots, disc, strokes = np.full((3, 101, 101), 255, np.uint8)
    dots[20:80:10, 20:80:10] = 0
    cv2.circle(disc, (50, 50), 50, 0, cv2.FILLED)
    for offset in (0, 30):
        cv2.line(strokes, (0, offset), (100, 70 + offset), 0, 2)
    assert is_ink_on_paper(dots)
    assert is_ink_on_paper(disc)
    assert is_ink_on_paper(strokes)
    assert not is_ink_on_paper(dots // 255)


@pytest.mark.parametrize(
    "values",
    [GRID.astype(np.uint8), (GRID * 601).astype(np.uint16), GRID.astype(np.float32), GRID % 3, GRID[40:]],
    ids=["8 bits", "sparse", "float", "classes", "cropped"],
)
def test_is_label_image_accepts_labels(values):
    assert is_label_image(values)


def test_is_label_image_rejects_intensities():
    assert not is_label_image(data.camera())
    assert not is_label_image(data.camera()[::4, ::4].repeat(4, 0).repeat(4, 1))
    assert not is_label_image(np.tile(np.arange(256).repeat(4), (50, 1)))
    assert not is_label_image(255 - render_shapes(*DOTS)[..., 0])
    assert not is_label_image(GRID / 7)
