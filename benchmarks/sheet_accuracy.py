"""Measure the error of `edgehub outline --sheet` against the ground-truth outlines of generated tools.

python benchmarks/sheet_accuracy.py
"""

import sys
from pathlib import Path

import numpy as np
import shapely

from edgehub.io.images import load_image
from edgehub.options.outline import OutlineOptions
from edgehub.segmentation.pipeline import OutlinePipeline
from edgehub.toolkit import format_markdown_table

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import sheets

TARGET_ERROR_MM = 0.3
# The seeds and the generator's arguments. None of these seeds was used for tuning.
TEST_SETS = {
    "light shadows": (range(100, 130), {}),
    "deep shadows": (range(130, 140), {"deep_shadow": True}),
    "other shapes and materials": (range(140, 165), {"materials": sheets.MATERIAL_COLOURS}),
    "12 megapixels": (range(165, 170), {"size": (4000, 3000)}),
}


def measure_errors(photo: bytes, expected: shapely.Polygon) -> tuple[float, float, bool]:
    """Return the largest shape's mean and Hausdorff distances in mm, and whether there was a warning."""
    pipeline = OutlinePipeline(load_image(photo), detect=lambda: None)  # a sheet needs no detector
    shapes, diagnostic = pipeline.extract_shapes(OutlineOptions(sheet="a4"))
    if not shapes:
        return np.inf, np.inf, True
    polygon = sheets.convert_to_millimetres(shapes, np.argmax([shape.area for shape in shapes]))
    distances = shapely.distance(shapely.points(shapely.get_coordinates(polygon)), expected.boundary)
    return distances.mean(), sheets.compute_hausdorff_distance(polygon, expected), bool(diagnostic)


def evaluate_test_set(seeds: range, arguments: dict) -> list[str]:
    results = [measure_errors(*sheets.generate_sheet_photo(seed, **arguments)) for seed in seeds]
    mean_errors, max_errors, has_warning = np.array(results).T
    is_failure = max_errors > 1
    return [
        *(f"{np.median(errors):.2f} ({errors.max():.2f})" for errors in (mean_errors, max_errors)),
        f"{np.sum(max_errors <= TARGET_ERROR_MM)} of {len(seeds)}",
        f"{has_warning[is_failure].sum():.0f} of {is_failure.sum()}",
    ]


if __name__ == "__main__":
    within_target = f"all within {TARGET_ERROR_MM} mm"
    header = ["", "mean, mm", "worst point, mm", within_target, "warned, of those over 1 mm off"]
    rows = [[name, *evaluate_test_set(*test_set)] for name, test_set in TEST_SETS.items()]
    print(format_markdown_table(header, rows, range(1, 5)))
