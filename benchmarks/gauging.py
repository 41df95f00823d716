"""Measures the errors of `Shapes.measure_features` on generated plates: python -m benchmarks.gauging"""

import numpy as np
import shapely
from shapely import affinity

from tests.support.parts import make_disc, outline_by_threshold, render_part

DIAMETERS = (20, 60, 100)
LENGTHS = (300 - 200 / 3**0.5, 400 / 3**0.5, 200, 300, 400)
PLATE_COUNT = 20


def measure_errors(seed: int, texture: float) -> list[np.ndarray]:
    """Return the errors of one plate's diameters, side lengths and chamfer angle."""
    plate = shapely.Polygon([(0, 0), (400, 0), (400, LENGTHS[0]), (200, 300), (0, 300)])
    for index, diameter in enumerate(DIAMETERS):
        plate -= make_disc(60 + 110 * index, 100, diameter / 2)
    plate = affinity.translate(affinity.rotate(plate, np.random.default_rng(seed).uniform(0, 90)), 70, 120)
    image = render_part(plate, (540, 540), blur=1.1, noise=3, texture=texture, seed=seed)
    rows = outline_by_threshold(image).measure_features()
    lines = [row for row in rows if row["kind"] == "line"]
    return [
        np.sort([row["diameter"] for row in rows if row["kind"] == "circle"]) - DIAMETERS,
        np.sort([row["length"] for row in lines]) - np.sort(LENGTHS),
        np.array([min(row["turn"] for row in lines) - 30]),
    ]


def main() -> None:
    for texture in (0, 12):
        errors = zip(*(measure_errors(seed, texture) for seed in range(PLATE_COUNT)), strict=True)
        for name, values in zip(("diameter (px)", "length (px)", "angle (degrees)"), errors, strict=True):
            rms, maximum = np.sqrt(np.mean(np.square(values))), np.abs(values).max()
            print(f"texture {texture}, {name}: RMS {rms:.3f}, maximum {maximum:.3f}")


if __name__ == "__main__":
    main()
