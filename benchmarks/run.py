"""Times edgehub against its peers, and prints Markdown tables. Requires the datasets bsds500 and biped.

Usage: python benchmarks/run.py [SUITE...]
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from timing import Measurement, format_measurements

from edgehub.benchmark.runner import describe_environment

SUITES = ("networks", "tracing", "sketching", "media", "filters", "commands", "tuning", "scorer", "hard")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--maps", type=Path, help="edge maps of BSDS500's test split, for the scorer")
    parser.add_argument("--pidinet", type=Path, help="PiDiNet as ONNX, converted to plain kernels")
    parser.add_argument("--peer-images", type=int, default=10, help="number of images for pyEdgeEval")
    parser.add_argument(
        "--peer-thresholds", type=int, default=9, help="number of thresholds; 99 takes minutes per image"
    )
    parser.add_argument("--peer-iterations", type=int, default=2, help="PSO iterations that torch replays")
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite {suite!r}")
    return arguments


def run_suite(suite: str, arguments: argparse.Namespace) -> Iterator[Measurement]:
    # Each suite needs different peers, so it is imported only when it runs.
    module = import_module("scorer" if suite == "hard" else suite)
    match suite:
        case "networks":
            return module.run_benchmarks(arguments.pidinet)
        case "tuning":
            return module.run_benchmarks(arguments.peer_iterations)
        case "scorer":
            return module.compare_with_pyedgeeval(
                arguments.maps, arguments.peer_images, arguments.peer_thresholds
            )
        case "hard":
            return module.measure_slowest_inputs()
        case _:
            return module.run_benchmarks()


def main() -> None:
    arguments = parse_arguments()
    print("{cores} cores of {cpu}, Python {python}".format_map(describe_environment()))
    for suite in arguments.suites or SUITES:
        with redirect_stdout(sys.stderr):  # some peers print to stdout
            table = format_measurements(run_suite(suite, arguments))
        print(f"\n## {suite}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
