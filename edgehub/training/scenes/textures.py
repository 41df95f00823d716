"""Procedural textures, whose detail is not labelled as edges: fractal noise, streaks, speckle and foliage."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from edgehub.training.scenes.figures import sample_log_uniform

_TEXTURE_SIDE = 320
_TEXTURE_COUNT = 240


def generate_value_noise(rng: Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Return (H, W) noise with roughly unit variance and a correlation length of `scale` pixels."""
    lattice = rng.standard_normal([int(length / scale) + 2 for length in shape[:2]], np.float32)
    return cv2.resize(lattice, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def sample_texture(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return a crop, at most 320 pixels a side, of a texture with zero mean and unit variance."""
    top, left = (rng.integers(_TEXTURE_SIDE - length + 1) for length in shape[:2])
    return _generate_texture(int(rng.integers(_TEXTURE_COUNT)))[top : top + shape[0], left : left + shape[1]]


@cache
def _generate_texture(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    texture = _generate_dead_leaves(rng) if rng.random() < 0.4 else _generate_fractal_noise(rng)
    modulation_depth = rng.uniform(0, 0.5)
    texture *= np.exp(
        modulation_depth * generate_value_noise(rng, texture.shape, sample_log_uniform(rng, 10, 60))
    )
    return ((texture - texture.mean()) / texture.std()).astype(np.float32)


def _generate_fractal_noise(rng: Generator) -> np.ndarray:
    """Sum octaves of value noise, optionally stretched into streaks or thresholded into spots."""
    canvas_shape = (2 * _TEXTURE_SIDE, 2 * _TEXTURE_SIDE)
    exponent, stretch = rng.uniform(-0.7, 0.4), rng.choice([1, 1, 1, 2, 4, 8])
    unstretched_shape = canvas_shape[0], canvas_shape[1] // stretch
    scales = sample_log_uniform(rng, 1, 2.5) * 2.0 ** np.arange(rng.integers(2, 6))
    noise = sum(scale**exponent * generate_value_noise(rng, unstretched_shape, scale) for scale in scales)
    rotation = cv2.getRotationMatrix2D((_TEXTURE_SIDE, _TEXTURE_SIDE), rng.uniform(0, 180), 1)
    rotation[:, 2] -= _TEXTURE_SIDE / 2
    noise = cv2.warpAffine(cv2.resize(noise, canvas_shape), rotation, (_TEXTURE_SIDE, _TEXTURE_SIDE))
    if rng.random() < 0.25:
        noise = np.maximum(noise / noise.std() - rng.uniform(0, 1.5), 0) * rng.choice([-1, 1])
    return noise


def _generate_dead_leaves(rng: Generator) -> np.ndarray:
    """Draw overlapping ellipses, each too small to be annotated."""
    canvas = np.zeros((2 * _TEXTURE_SIDE, 2 * _TEXTURE_SIDE), np.float32)
    size, elongation = sample_log_uniform(rng, 1.5, 5), 1 + rng.poisson(0.8)
    count = min(12_000, int(canvas.size / size**2 / elongation * sample_log_uniform(rng, 0.04, 0.8)))
    centres = rng.integers(0, 2 * _TEXTURE_SIDE, (count, 2)).tolist()
    radii = size * rng.uniform(0.4, 1.4, count)
    angles = rng.uniform(0, 180) + rng.uniform(0, rng.choice([20, 60, 180, 180]), count)
    for centre, radius, angle, intensity in zip(centres, radii, angles, rng.normal(size=count), strict=True):
        cv2.ellipse(
            canvas, centre, (int(radius * elongation) + 1, int(0.7 * radius)), angle, 0, 360, intensity, -1
        )
    texture = cv2.resize(canvas, (_TEXTURE_SIDE, _TEXTURE_SIDE), interpolation=cv2.INTER_AREA)
    noise_std = rng.uniform(0, 0.7) * texture.std()
    return texture + noise_std * generate_value_noise(rng, texture.shape, sample_log_uniform(rng, 4, 25))
