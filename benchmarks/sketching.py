"""Measures the accuracy, scale consistency and speed of sketches. Requires BIPED, vpype and vtracer.

python benchmarks/sketching.py prints the figures of docs/sketching.md; run.py prints the timings.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from sample_images import SIZES, load_photo
from scipy.spatial import KDTree
from timing import EDGEHUB_EXECUTABLE, Measurement, make_command_runner, time_interleaved
from tracing import make_vtracer_runner, measure_pen_travel

import edgehub
from edgehub.api.cache import TaskCache
from edgehub.api.sketch import SketchTask
from edgehub.io.images import LoadedImage
from edgehub.toolkit import format_markdown_table

_DETAILS = (0.2, 0.3, 0.4, 0.5)


def run_benchmarks() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES[1:]:
            Image.fromarray(load_photo(size)).save(Path(directory, "a.jpg"), quality=92)
            calls = {
                "ours": make_command_runner(
                    directory, EDGEHUB_EXECUTABLE, "sketch", "a.jpg", "-o", "a.svg", "--page", "a4", "--force"
                ),
                "vtracer, then vpype": make_vtracer_runner(directory, "a.jpg"),
                "edgehub detect to PNG": make_command_runner(
                    directory, EDGEHUB_EXECUTABLE, "detect", "a.jpg"
                ),
            }
            times = time_interleaved(calls, min_rounds=1 if size == SIZES[-1] else 3)
            for peer in list(calls)[1:]:
                yield Measurement(
                    "edgehub sketch to a shaded A4 plot", size, times["ours"], peer, times[peer]
                )
    for size in SIZES[1:]:
        edge_map, values = edgehub.edge_map(load_photo(size)), cycle([0.4, 0.5, 0.6])
        calls = {
            "ours": lambda edge_map=edge_map, values=values: edge_map.sketch(
                detail=next(values), shade=next(values)
            ),
            "fdc": partial(edgehub.detect, load_photo(size)),
        }
        times = time_interleaved(calls)
        yield Measurement(
            "a new detail and shade on an EdgeMap", size, times["ours"], "fdc's map", times["fdc"]
        )


def score_strokes(split: str = "test", limit: int | None = None) -> str:
    """Return a Markdown table of the F-measure of unshaded strokes on BIPED, at each detail."""
    fdc, maps = edgehub.load("fdc"), {detail: {} for detail in _DETAILS}
    for sample in edgehub.load_dataset("biped").select(split, limit):
        image, cache = LoadedImage(sample.read_image()), TaskCache()
        for detail in _DETAILS:
            strokes = SketchTask.from_options(fdc, {"detail": detail, "shade": 0}).run(image, cache).value
            maps[detail][sample.id] = edgehub.Lines(strokes).draw() > 0
    maps_by_name = {str(detail): detail_maps for detail, detail_maps in maps.items()}
    report = edgehub.score(
        maps_by_name, "biped", split=split, limit=limit, nms=False, thresholds=1, metrics=[]
    )
    return format_markdown_table(
        ["--detail", *maps_by_name], [["F on BIPED", *(f"{result.ods:.3f}" for result in report)]]
    )


def measure_scale_consistency(large: np.ndarray) -> float:
    """Return the fraction of stroke points on which sketches at full size and at 1 megapixel agree.

    Points agree if they are within 2 pixels, with both sketches scaled to a longer side of 1,000 pixels.
    """
    small = cv2.resize(large, None, None, *[(1e6 / large[..., 0].size) ** 0.5] * 2, cv2.INTER_AREA)
    points = [
        (edgehub.sketch(image, shade=0).paths.points[:, :2] + 0.5) * 1000 / max(image.shape)
        for image in (small, large)
    ]
    return min((KDTree(others).query(ours)[0] < 2).mean() for ours, others in (points, points[::-1]))


if __name__ == "__main__":
    print(score_strokes())
    for name, large in {
        "a mosaic": load_photo(SIZES[-1]),
        **{path: edgehub.read_image(path) for path in sys.argv[1:]},
    }.items():
        print(f"{name}: {measure_scale_consistency(large):.1%} of the strokes agree")
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES[1:3]:
            edgehub.sketch(load_photo(size)).save(plot := Path(directory, "a.svg"), page="a4", force=True)
            print(
                "{}: pen-up travel {:.3f} of the length, and after vpype {:.3f}".format(
                    size, *measure_pen_travel(plot)
                )
            )
