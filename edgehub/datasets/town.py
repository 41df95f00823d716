"""The synthetic `town` dataset: rendered 3-D street scenes in which every visible edge is annotated.

The polygons of `town_layout` are projected through a pinhole camera, and rasterised with supersampling. The
annotation is every step in the noise-free colour: occlusions, creases, markings and shadows. Fine texture,
smooth shading and sensor noise contain no steps, and are the distractors.

No bundled network was trained on these scenes, and they share no code with `edgehub.training.scenes`.
"""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.datasets.annotations import label_components
from edgehub.datasets.base import Dataset, Sample
from edgehub.datasets.town_layout import TownLayout
from edgehub.imaging.morphology import skeletonise_mask

_HEIGHT, _WIDTH = 320, 480
_FOCAL_LENGTH_PX = 460
_SUPERSAMPLING = 3  # odd, so that one subsample is at each pixel's centre
_SUBPIXEL_BITS = 4
_MIN_VISIBLE_STEP = 5 / 255  # in any channel; a smaller step is lost in the sensor noise


class Town(Dataset):
    """Street scenes that are rendered from fixed seeds."""

    splits = ("test", "train", "val")
    has_official_annotations = True
    sizes = {"test": 16, "train": 64, "val": 16}
    caveat = "synthetic data; for photographs, use the dataset bsds500 or see edgehub datasets"

    def samples(self, split: str) -> list[Sample]:
        first_seed = 1000 * self.splits.index(split)
        return [
            Sample(
                f"{split}-{index:02}",
                partial(_copy_layer, first_seed + index, "image"),
                partial(_copy_layer, first_seed + index, "boundaries"),
                regions=partial(_label_regions, first_seed + index),
            )
            for index in range(self.sizes[split])
        ]


class RenderedScene(NamedTuple):
    """The layers of one scene, each of 320 rows and 480 columns."""

    image: np.ndarray
    """RGB uint8."""
    boundaries: np.ndarray
    """Boolean, one pixel wide."""
    labels: np.ndarray
    """Twice the index of each pixel's surface, plus 1 in a shadow."""


@lru_cache(maxsize=128)
def render_scene(seed: int) -> RenderedScene:
    """Render a scene. The arrays are cached, so callers must not modify them."""
    rng = np.random.RandomState(seed)  # NumPy freezes this generator's stream, so the dataset never changes
    layout = TownLayout(rng)
    surfaces = layout.generate_surfaces()
    horizon_row, roll = _HEIGHT * rng.uniform(0.45, 0.6), rng.uniform(-0.06, 0.06)
    indices = np.zeros((_SUPERSAMPLING * _HEIGHT, _SUPERSAMPLING * _WIDTH), np.uint16)
    shadows = np.zeros(indices.shape, np.uint8)
    # Each row is a surface's RGB colour and roughness. The first is the sky.
    materials = np.zeros((len(surfaces) + 1, 4), np.float32)
    materials[0, :3] = np.array([0.7, 0.8, 0.92]) * rng.uniform(0.9, 1.05)
    for index, surface in enumerate(surfaces, 1):
        polygon = [_project_vertices(surface.vertices - layout.camera, horizon_row, roll)]
        cv2.fillPoly(shadows, polygon, 255 if surface.colour is None else 0, shift=_SUBPIXEL_BITS)
        if surface.colour is not None:
            cv2.fillPoly(indices, polygon, index, shift=_SUBPIXEL_BITS)
            materials[index] = *surface.colour, surface.roughness

    shadow_opacity = np.float32(rng.uniform(0.2, 0.45))
    centres = (slice(_SUPERSAMPLING // 2, None, _SUPERSAMPLING),) * 2
    is_shadow = shadows[centres] > 0
    flat_colours = materials[indices[centres], :3] * (1 - shadow_opacity * is_shadow[..., None])

    coverage = cv2.resize(materials.take(indices, axis=0), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA)
    shadow_coverage = cv2.resize(shadows, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA) / np.float32(255)
    penumbra = cv2.GaussianBlur(shadow_coverage, (0, 0), rng.uniform(0.6, 1.5))
    texture = 1 + coverage[..., 3] * _generate_noise(rng, rng.uniform(0.6, 0.9))
    shading = 1 + 0.05 * cv2.resize(rng.randn(4, 6), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    radiance = coverage[..., :3] * (texture * shading * (1 - shadow_opacity * penumbra))[..., None]
    image = cv2.GaussianBlur(radiance, (0, 0), rng.uniform(0.4, 0.9))
    image += rng.uniform(0.003, 0.01) * rng.standard_normal(image.shape)
    return RenderedScene(
        np.rint(255 * image.clip(0, 1)).astype(np.uint8),
        find_colour_steps(flat_colours.clip(0, 1)),
        2 * indices[centres] + is_shadow,
    )


def find_colour_steps(colours: np.ndarray) -> np.ndarray:
    """Return the boolean (H, W) map of the visible steps in a piecewise constant (H, W, 3) image."""
    steps = np.zeros(colours.shape[:2], bool)
    for step_view, values in ((steps, colours), (steps.T, colours.swapaxes(0, 1))):
        is_step = (np.abs(values[1:] - values[:-1]) >= _MIN_VISIBLE_STEP).any(axis=2)
        step_view[1:] |= is_step
        step_view[:-1] |= is_step
    return skeletonise_mask(steps)


def _project_vertices(vertices: np.ndarray, horizon_row: float, roll: float) -> np.ndarray:
    """Project (N, 3) camera coordinates to fixed-point (x, y) coordinates of the supersampled image."""
    points = _FOCAL_LENGTH_PX * vertices[:, :2] / vertices[:, 2:] * (1, -1)
    rotation = np.array([[math.cos(roll), math.sin(roll)], [-math.sin(roll), math.cos(roll)]])
    pixels = points @ rotation + (_WIDTH / 2, horizon_row)
    return np.rint(pixels * (_SUPERSAMPLING << _SUBPIXEL_BITS)).astype(np.int32)


def _generate_noise(rng: np.random.RandomState, sigma: float) -> np.ndarray:
    """Return low-pass filtered Gaussian noise of unit variance, (H, W)."""
    noise = cv2.GaussianBlur(rng.standard_normal((_HEIGHT, _WIDTH)), (0, 0), sigma)
    return noise / noise.std()


def _copy_layer(seed: int, name: str) -> np.ndarray:
    return getattr(render_scene(seed), name).copy()


def _label_regions(seed: int) -> np.ndarray:
    return label_components(render_scene(seed).labels)
