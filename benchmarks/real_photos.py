"""Robustness of the networks to JPEG artefacts, faint and blurred edges, and large photos.

It prints the tables of docs/detectors.md. The large photos are Debian's package mate-backgrounds.

python benchmarks/real_photos.py [DETECTOR ...]
"""

import logging
import sys
from pathlib import Path

import cv2
import numpy as np

import edgehub
from edgehub.toolkit import format_markdown_table

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.photos import compress_as_jpeg, generate_sky, generate_step_edge, is_traced_as_one_line

LARGE_PHOTO_DIRECTORY = Path("/usr/share/backgrounds/mate/nature")
DOWNSCALED_SIDE = 1000
TOLERANCE = 2  # pixels of the downscaled image


def count_false_lines(detector: edgehub.Detector) -> list[str]:
    cells = []
    for quality in (50, 60, 75, 90):
        skies = (compress_as_jpeg(generate_sky(seed, 512), quality) for seed in range(12))
        cells.append(str(sum(len(edgehub.trace(sky, detector)) for sky in skies)))
    return cells


def measure_faint_edges(detector: edgehub.Detector) -> list[str]:
    cells = []
    for contrast in (4, 6, 10):
        successes = [
            is_traced_as_one_line(detector, generate_step_edge(seed, contrast, angle), angle, quality)
            for seed, angle in enumerate((0, 90, 0, 90, 3, 20, 55, 70))
            for quality in (None, 75)
        ]
        cells.append(f"{np.mean(successes):.0%}")
    return cells


def measure_blurred_edges(detector: edgehub.Detector) -> list[str]:
    cells = []
    for sigma in (2, 4, 6, 8):
        successes = [
            is_traced_as_one_line(
                detector, generate_step_edge(seed, contrast, angle, sigma, noise_std), angle
            )
            for seed, angle in enumerate((0, 90, 20, 55))
            for contrast in (40, 120)
            for noise_std in (0, 3)
        ]
        cells.append(f"{np.mean(successes):.0%}")
    return cells


def rasterise_lines(lines: edgehub.Lines, scale: float, shape: tuple[int, ...]) -> np.ndarray:
    polylines = [np.rint((line.points + 0.5) * scale - 0.5).astype(np.int32) for line in lines]
    return cv2.polylines(np.zeros(shape[:2], np.uint8), polylines, False, 1)


def measure_line_recall(detector: edgehub.Detector, path: Path) -> float:
    """Return the fraction of the downscaled photo's line length that is also traced at full resolution."""
    photo = edgehub.read_image(path)
    scale = DOWNSCALED_SIDE / max(photo.shape)
    downscaled = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    expected = rasterise_lines(edgehub.trace(downscaled, detector), 1, downscaled.shape)
    actual = rasterise_lines(edgehub.trace(photo, detector), scale, downscaled.shape)
    distance = cv2.distanceTransform(1 - actual, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return float(np.mean(distance[expected > 0] <= TOLERANCE))


def measure_large_photos(detector: edgehub.Detector) -> list[str]:
    recalls = [measure_line_recall(detector, path) for path in sorted(LARGE_PHOTO_DIRECTORY.glob("*.jpg"))]
    return [f"{summary(recalls):.0%}" for summary in (np.mean, np.min)]


TABLES = {
    count_false_lines: ["false lines in 12 skies, at quality", "50", "60", "75", "90"],
    measure_faint_edges: ["one line for a step with a contrast of", "4", "6", "10"],
    measure_blurred_edges: ["one line for a step blurred by", "2", "4", "6", "8"],
    measure_large_photos: ["lines at 1,000 pixels recalled at full resolution", "mean", "worst photo"],
}

if __name__ == "__main__":
    logging.getLogger("edgehub").setLevel(logging.ERROR)  # each blank sky would log a warning
    detectors = {name: edgehub.load(name) for name in sys.argv[1:] or ("fdc", "fdc-tiny", "fdc-crisp")}
    for measure, header in TABLES.items():
        rows = [[name, *measure(detector)] for name, detector in detectors.items()]
        print(format_markdown_table(header, rows, range(1, len(header))), flush=True)
