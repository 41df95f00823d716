"""End-to-end command timings. As a script, it times each command from a thumbnail to 108 megapixels."""

import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from filters import CANNY
from PIL import Image
from sample_images import SIZES, load_photo
from timing import (
    EDGEHUB_EXECUTABLE,
    Measurement,
    format_duration,
    make_command_runner,
    time_call,
    time_interleaved,
)

import edgehub
from edgehub.toolkit import format_markdown_table

OPENCV_BASELINE = f"""
import cv2, os, tempfile
output_directory = tempfile.mkdtemp(dir=".")
for name in os.listdir("images"):
    grey = cv2.cvtColor(cv2.imread("images/" + name), cv2.COLOR_BGR2GRAY)
    blurred = cv2.GaussianBlur(grey, ({CANNY.kernel.size},) * 2, {CANNY.sigma})
    edges = cv2.Canny(blurred, {CANNY.low * CANNY.unit}, {CANNY.threshold * CANNY.unit}, L2gradient=True)
    cv2.imwrite(f"{{output_directory}}/{{name}}.png", edges)
"""


COMMANDS = {
    "detect to PNG": ("detect", "png"),
    "detect to SVG": ("detect", "svg"),
    "sketch to SVG": ("sketch", "svg"),
    "outline to CSV": ("outline", "csv"),
}


def run_benchmarks() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "images").mkdir()
        for index, sample in zip(range(1000), itertools.cycle(edgehub.load_dataset("bsds500").select("all"))):
            shutil.copyfile(sample.image, f"{directory}/images/{index}.jpg")
        output_directories = (f"out{number}" for number in itertools.count())
        calls = {
            "ours": lambda: make_command_runner(
                directory,
                EDGEHUB_EXECUTABLE,
                "detect",
                "-d",
                "canny:grey=true",
                "images",
                "-o",
                next(output_directories),
            )(),
            "peer": make_command_runner(directory, sys.executable, "-c", OPENCV_BASELINE),
        }
        times = time_interleaved(calls)
        label = "edgehub detect -d canny:grey=true"
        yield Measurement(label, "1,000 JPEGs", times["ours"], "imread, Canny, imwrite", times["peer"])


def tabulate_by_size() -> str:
    """Time each command from a JPEG to its output file: as a process, and as a call in a running Python."""
    table = []
    with tempfile.TemporaryDirectory() as directory:
        for size in (*SIZES, "12000x9000"):
            is_largest = size not in SIZES
            pixels = np.tile(load_photo(SIZES[-1]), (3, 3, 1)) if is_largest else load_photo(size)
            Image.fromarray(pixels).save(source := f"{directory}/a.jpg", quality=90)
            table.append([size])
            for command, extension in COMMANDS.values():
                target = f"{directory}/{command}.{extension}"
                calls = [
                    make_command_runner(
                        directory, EDGEHUB_EXECUTABLE, command, source, "-o", target, "--force"
                    ),
                    partial(getattr(edgehub, f"{command}_files"), source, output=target, force=True),
                ]
                times = (
                    [time_call(calls[0])]
                    if is_largest
                    else time_interleaved(dict(enumerate(calls)), 0.5, 1).values()
                )
                table[-1].append(" / ".join(map(format_duration, times)))
    return format_markdown_table(["image", *COMMANDS], table, range(1, len(COMMANDS) + 1))


if __name__ == "__main__":
    print(tabulate_by_size())
