"""The synthetic `shapes` dataset: textured, shaded and noisy shapes with exact boundaries."""

from functools import lru_cache, partial

import cv2
import numpy as np

from edgehub.datasets.annotations import label_components
from edgehub.datasets.base import Dataset, Sample
from edgehub.imaging.morphology import find_label_boundaries

_IMAGE_SHAPE = (240, 320)


class Shapes(Dataset):
    """Scenes that are generated from fixed seeds."""

    splits = ("test", "train", "val")
    has_official_annotations = True
    sizes = {"test": 24, "train": 64, "val": 16}
    caveat = "synthetic data, which says little about photographs"

    def samples(self, split: str) -> list[Sample]:
        first_seed = 1000 * self.splits.index(split)
        return [
            Sample(
                f"{split}-{index:02}",
                partial(generate_scene, first_seed + index),
                partial(generate_boundaries, first_seed + index),
                regions=partial(_generate_regions, first_seed + index),
            )
            for index in range(self.sizes[split])
        ]


def generate_label_map(rng: np.random.RandomState, shape: tuple[int, int], object_count: int) -> np.ndarray:
    """Return a uint8 label image of overlapping ellipses and rectangles, with 0 for the background."""
    labels = np.zeros(shape, np.uint8)
    for label in range(1, object_count + 1):
        centre = rng.uniform(0.05, 0.95, 2) * shape[::-1]
        size = rng.uniform(0.12, 0.6, 2) * min(shape)
        box = centre.tolist(), size.tolist(), rng.uniform(0, 180)
        if rng.random() < 0.5:
            cv2.ellipse(labels, box, label, -1)
        else:
            cv2.fillPoly(labels, [cv2.boxPoints(box).astype(np.int32)], label)
    return labels


@lru_cache(maxsize=128)
def generate_scene(seed: int) -> np.ndarray:
    """Return an RGB uint8 scene, (240, 320, 3). The array is cached, so callers must not modify it."""
    labels, rng = _generate_layout(seed)
    y, x = np.indices(_IMAGE_SHAPE, np.float32)
    image = np.zeros((*_IMAGE_SHAPE, 3), np.float32)
    for label in range(labels.max() + 1):
        angle, period = rng.uniform(0, np.pi), rng.uniform(4, 14)
        projection = np.cos(angle) * x + np.sin(angle) * y
        stripes = rng.uniform(0, 0.05) * np.sin(2 * np.pi * projection / period)
        texture = rng.uniform(0, 0.2) * cv2.GaussianBlur(rng.standard_normal(_IMAGE_SHAPE), (0, 0), 1.5)
        shading = rng.uniform(-0.3, 0.3) * (projection - projection.mean()) / _IMAGE_SHAPE[1]
        mask = labels == label
        image[mask] = rng.uniform(0.1, 0.9, 3) + (stripes + texture + shading)[mask, None]
    image = cv2.GaussianBlur(image, (0, 0), 0.7) + rng.normal(0, rng.uniform(0.01, 0.04), image.shape)
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)


def generate_boundaries(seed: int) -> np.ndarray:
    """Return the boolean boundary map of `generate_scene(seed)`."""
    return find_label_boundaries(_generate_layout(seed)[0])


def _generate_regions(seed: int) -> np.ndarray:
    return label_components(_generate_layout(seed)[0])


def _generate_layout(seed: int) -> tuple[np.ndarray, np.random.RandomState]:
    rng = np.random.RandomState(seed)  # NumPy freezes this generator's stream, so the dataset never changes
    return generate_label_map(rng, _IMAGE_SHAPE, rng.randint(5, 10)), rng
