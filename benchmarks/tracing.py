"""Times tracing and outlining against the network that feeds them, and against vtracer with vpype."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import vpype
import vpype_cli
import vtracer
from PIL import Image
from sample_images import SIZES, load_photo
from timing import EDGEHUB_EXECUTABLE, Measurement, make_command_runner, time_interleaved

import edgehub

_VPYPE_PIPELINE = "read {0}/peer.svg linemerge linesort write {0}/sorted.svg"


def run_benchmarks() -> Iterator[Measurement]:
    for size in SIZES[1:]:
        edge_map = edgehub.edge_map(load_photo(size))
        create_map = partial(
            edgehub.EdgeMap, np.asarray(edge_map), load_photo(size), threshold=edge_map.threshold
        )
        calls = {
            "tracing": edge_map.trace,
            "outlining": lambda create_map=create_map: create_map().outline(),
            "fdc": partial(edgehub.detect, load_photo(size)),
        }
        times = time_interleaved(calls, min_rounds=1 if size == SIZES[-1] else 5)
        for task in ("tracing", "outlining"):
            yield Measurement(f"{task} fdc's map", size, times[task], "fdc's map", times["fdc"])

    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES[1:3]:
            Image.fromarray(load_photo(size)).save(Path(directory, "a.png"))
            run_command = make_command_runner(
                directory, EDGEHUB_EXECUTABLE, "detect", "a.png", "-o", "a.svg", "--force"
            )
            times = time_interleaved(
                {"edgehub": run_command, "peer": make_vtracer_runner(directory, "a.png")}
            )
            yield Measurement(
                "edgehub detect to SVG", size, times["edgehub"], "vtracer, then vpype", times["peer"]
            )

            def run_peers() -> None:
                vtracer.convert_image_to_svg_py(
                    f"{directory}/a.png", f"{directory}/peer.svg", colormode="binary"
                )
                vpype_cli.execute(_VPYPE_PIPELINE.format(directory))

            def trace_and_save() -> None:
                edgehub.trace(f"{directory}/a.png").save(f"{directory}/edgehub.svg", force=True)

            times = time_interleaved({"edgehub": trace_and_save, "peer": run_peers})
            yield Measurement(
                "trace and save, in Python", size, times["edgehub"], "vtracer, then vpype", times["peer"]
            )


def make_vtracer_runner(directory: str, name: str) -> Callable[[], object]:
    """Return a function that converts an image to a plot with vtracer and vpype, as two processes."""
    program = f"import vtracer; vtracer.convert_image_to_svg_py({name!r}, 'peer.svg', colormode='binary')"
    tracer = make_command_runner(directory, sys.executable, "-c", program)
    sorter = make_command_runner(
        directory, str(Path(EDGEHUB_EXECUTABLE).with_name("vpype")), *_VPYPE_PIPELINE.format(".").split()
    )
    return lambda: (tracer(), sorter())


def measure_pen_travel(svg: Path) -> tuple[float, float]:
    """Return pen-up travel over drawn length, before and after vpype's linemerge and linesort."""
    original = vpype.read_multilayer_svg(str(svg), 0.1)
    optimised = vpype_cli.execute(f"read {svg} linemerge linesort")
    return original.pen_up_length() / original.length(), optimised.pen_up_length() / optimised.length()
