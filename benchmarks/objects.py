"""Measure the object F1 of `edgehub outline --source photo`, and print the table of docs/objects.md.

python benchmarks/objects.py [IMAGE LABELS]

An image and its label TIFF add a row.
"""

import sys

import numpy as np
import tifffile
from object_scenes import SCENE_GENERATORS
from skimage import data

import edgehub
from edgehub.scoring.regions import ObjectScores, count_objects
from edgehub.toolkit import format_markdown_table

DETECTOR_NAMES = "fdc", "fdc-open", "canny"
SEEDS = range(100, 112)  # the constants were tuned on seeds below 100


def segment_image(image: np.ndarray | str, detector: edgehub.Detector) -> np.ndarray:
    return edgehub.outline(image, detector, source="photo").labels()


def compute_f1(scenes: list, detector: edgehub.Detector) -> float:
    counts = (count_objects(segment_image(image, detector), expected) for image, expected in scenes)
    return ObjectScores.from_counts(counts).f1


def build_table(image_path: str | None = None, labels_path: str | None = None) -> str:
    detectors = [edgehub.load(name) for name in DETECTOR_NAMES]
    test_sets: dict[str, list] = {
        name: [generate(np.random.default_rng(seed)) for seed in SEEDS]
        for name, generate in SCENE_GENERATORS.items()
    }
    if image_path:
        test_sets[image_path] = [(image_path, tifffile.imread(labels_path))]
    rows = [
        [name, *(f"{compute_f1(scenes, detector):.2f}" for detector in detectors)]
        for name, scenes in test_sets.items()
    ]
    coin_counts = (str(segment_image(data.coins(), detector).max()) for detector in detectors)
    rows.append(["24 coins, counted", *coin_counts])
    return format_markdown_table(["object F1", *DETECTOR_NAMES], rows)


if __name__ == "__main__":
    print(build_table(*sys.argv[1:]))
