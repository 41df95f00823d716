"""Timing utilities. Runs are interleaved, so that a change in machine load affects all candidates alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from edgehub.toolkit import format_markdown_table

EDGEHUB_EXECUTABLE = os.path.join(os.path.dirname(sys.executable), "edgehub")
_SECONDS_PER_ROUND = 0.3  # for each candidate
_MAX_CALLS_PER_ROUND = 20


class Measurement(NamedTuple):
    name: str
    input_description: str
    seconds: float
    peer_name: str = ""
    peer_seconds: float | None = None

    def format_cells(self) -> list[str]:
        cells = [self.name, self.input_description, format_duration(self.seconds)]
        if self.peer_seconds is None:
            return [*cells, "", "", ""]
        ratio = self.peer_seconds / self.seconds
        ratio_text = f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"
        return [*cells, self.peer_name, format_duration(self.peer_seconds), ratio_text]


def format_measurements(measurements: Iterable[Measurement]) -> str:
    header = ["benchmark", "input", "edgehub", "peer", "peer's time", "ratio"]
    rows = [measurement.format_cells() for measurement in measurements]
    return format_markdown_table(header, rows, (2, 4, 5))


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def make_command_runner(working_directory: str, *command: str, **environment: str) -> Callable[[], object]:
    return lambda: subprocess.run(
        command, cwd=working_directory, check=True, capture_output=True, env=os.environ | environment
    )


def time_interleaved(functions: dict, min_seconds: float = 2.0, min_rounds: int = 3) -> dict:
    """Return the median seconds of each function, under the same keys, after one warm-up call."""
    call_counts = {
        name: min(_MAX_CALLS_PER_ROUND, int(_SECONDS_PER_ROUND / time_call(function)))
        for name, function in functions.items()
    }
    durations: dict[str, list[float]] = {name: [] for name in functions}
    start_time = time.perf_counter()
    round_count = 0
    while round_count < min_rounds or time.perf_counter() - start_time < min_seconds:
        for name, function in functions.items():
            round_durations = [time_call(function) for _ in range(call_counts[name] + 1)]
            # The first call competes with the previous candidate's spin-waiting threads.
            durations[name] += round_durations[1:] or round_durations
        round_count += 1
    return {name: statistics.median(values) for name, values in durations.items()}
