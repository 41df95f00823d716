"""Temporal denoising, which `--steady` enables."""

import cv2
import numpy as np
import pytest

from edgehub.datasets.shapes import generate_scene
from edgehub.imaging.temporal import denoise_frames
from tests.support.media import decode_grey_frames, write_clip


def add_noise(frames, sigma=5, seed=0):
    rng = np.random.default_rng(seed)
    return [np.uint8((frame + rng.normal(0, sigma, frame.shape)).clip(0, 255)) for frame in frames]


@pytest.mark.parametrize("name", ["canny", "fdc-tiny"])
def test_steady_reduces_flicker_fivefold(check_cli, name):
    write_clip("clip.mkv", add_noise([generate_scene(3)[:120, :160]] * 40))

    def measure_flicker(*options):
        check_cli(
            "detect", "-d", name, "clip.mkv", "-o", "out.mkv", "--thin", "--threshold", "auto", *options
        )
        lines = np.array([pixels > 127 for _, pixels in decode_grey_frames("out.mkv")])
        return (lines[1:] != lines[:-1]).sum() / lines[1:].sum()

    assert measure_flicker("--steady") < measure_flicker() / 5


@pytest.mark.parametrize("speed", [1, 7])
def test_denoise_frames_leaves_no_motion_trail(speed):
    clean = [
        cv2.circle(np.full((80, 200, 3), 90, np.uint8), (20 + speed * k, 40), 14, (130,) * 3, -1)
        for k in range(22)
    ]
    *_, last = denoise_frames(add_noise(clean, 3))
    assert np.abs(cv2.blur(last - clean[-1].astype(float), (3, 3))).max() < 6


@pytest.mark.parametrize("seed", range(3))
def test_denoise_frames_leaves_no_ghost_of_faint_line(seed):
    columns = [30] * 20 + [33 + 3 * k for k in range(8)]
    clean = [np.full((64, 96, 3), 120) - 20 * (np.arange(96) == column)[:, None] for column in columns]
    denoised = np.array(list(denoise_frames(add_noise(clean, seed=seed))))
    assert np.abs((denoised - np.array(clean))[20:].mean((1, 3))).max() < 3


@pytest.mark.parametrize(("speed", "sigma"), [(0.1, 1), (0.3, 4), (3, 4)])
def test_denoise_frames_passes_camera_motion_through(speed, sigma):
    texture = cv2.GaussianBlur(np.random.default_rng(1).normal(128, 150, (128, 220, 3)), None, 2)
    pan = [
        cv2.warpAffine(texture, np.array([[1, 0, -speed * k], [0, 1, 0]], float), (160, 128))
        for k in range(12)
    ]
    frames = add_noise(pan, sigma)
    assert np.array_equal(list(denoise_frames(frames)), frames)


def test_denoise_frames_accepts_float_greyscale():
    frames = [np.float32(frame / 255) for frame in add_noise([np.full((40, 40), 100)] * 14)]
    *_, last = denoise_frames(frames)
    assert last.dtype == np.float32
    assert np.abs(last - 100 / 255).mean() < np.abs(frames[-1] - 100 / 255).mean() / 2
