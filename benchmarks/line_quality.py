"""Measures the accuracy of traced lines, and prints the tables of docs/lines.md. It needs bsds500 and biped.

python benchmarks/line_quality.py
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from sample_images import SIZES, load_photo
from skimage import measure
from tracing import measure_pen_travel

import edgehub
from edgehub.toolkit import format_markdown_table

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import drawings

SHAPE = (160, 160)
DETECTORS = ("fdc", "canny")
CONDITIONS = {  # noise, illumination and blur
    "noise of 2 levels": (2, 1, 0),
    "noise of 15 levels": (15, 1, 0),
    "light falling to half": (2, np.linspace(0.5, 1.1, 160), 0),
    "a blur of 2 pixels": (2, 1, 2),
    "a blur of 4 pixels": (2, 1, 4),
    "a blur of 8 pixels": (2, 1, 8),
}


def measure_localisation() -> str:
    """Return a table of the RMS radial error on synthetic discs."""
    rows = []
    for condition, (noise, illumination, blur) in CONDITIONS.items():
        radial_errors, area_errors = {name: [] for name in (*DETECTORS, "find_contours")}, []
        for seed, radius in enumerate(np.linspace(max(10, 3 * blur), 60 - blur, 12), 200):
            centre = 80 + np.random.default_rng(seed).uniform(-1, 1, 2)
            coverage = drawings.rasterise_disc(centre, radius, SHAPE, blur)
            image = drawings.render_coverage(coverage, noise=noise, seed=seed, illumination=illumination)
            for name in DETECTORS:
                points = max((line.points for line in edgehub.trace(image, name)), key=len)
                radial_errors[name].extend(np.hypot(*(points - centre).T) - radius)
                area_errors.append(abs(cv2.contourArea(np.float32(points)) / np.pi / radius**2 - 1))
            contour = max(measure.find_contours(image, 125 * np.mean(illumination)), key=len)[:, ::-1]
            radial_errors["find_contours"].extend(np.hypot(*(contour - centre).T) - radius)
        rms_errors = [f"{np.sqrt(np.mean(np.square(errors))):.3f}" for errors in radial_errors.values()]
        rows.append([condition, *rms_errors, f"{max(area_errors):.2%}"])
    return format_markdown_table(
        ["condition", *DETECTORS, "find_contours", "largest area error"], rows, range(1, 5)
    )


def score_thin_lines() -> str:
    """Return a table that compares the F-measure of the traced lines with the ODS of the soft map."""
    rows = []
    for dataset, name in (("biped", "fdc"), ("bsds500", "fdc-contour"), ("bsds500", "fdc")):
        map_scorer, line_scorer = edgehub.Scorer(), edgehub.Scorer(thresholds=1, nms=False)
        component_counts = []
        for image, annotations in (sample.read() for sample in edgehub.load_dataset(dataset).select()):
            edge_map = edgehub.edge_map(image, name)
            lines = edge_map.draw(thin=True, threshold="auto")
            map_scorer.update(edge_map.draw(), annotations)
            line_scorer.update(lines, annotations)
            component_counts.append(cv2.connectedComponents(np.uint8(lines))[0] - 1)
        line_score = line_scorer.compute().ods
        deficit = map_scorer.compute().ods - line_score
        rows.append(
            [
                f"{name} on {dataset}",
                f"{np.mean(component_counts):.0f}",
                f"{line_score:.3f}",
                f"{deficit:.3f}",
            ]
        )
    header = ["test split", "connected components per image", "F of the lines", "below the map's ODS by"]
    return format_markdown_table(header, rows, range(1, 4))


def print_pen_travel() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES[1:3]:
            svg_path = Path(directory, f"{size}.svg")
            edgehub.trace(load_photo(size)).save(svg_path)
            before, after = measure_pen_travel(svg_path)
            print(f"{size}: pen-up travel is {before:.3f} of the drawn length, and {after:.3f} after vpype")


if __name__ == "__main__":
    print(measure_localisation(), score_thin_lines(), sep="\n")
    print_pen_travel()
