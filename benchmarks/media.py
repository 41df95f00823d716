"""Time the commands on a video and a TIFF stack, against FFmpeg and a plain tifffile and OpenCV loop."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from filters import CANNY
from sample_images import SIZES, load_photo
from timing import EDGEHUB_EXECUTABLE, Measurement, make_command_runner, time_call, time_interleaved

from edgehub.io.video.containers import VIDEO_FORMATS

FRAME_COUNT, PAGE_COUNT = 300, 1000
BASELINE_PROGRAM = f"""
import cv2, tifffile
with tifffile.TiffFile("stack.tif") as source, tifffile.TiffWriter("plain.tif") as target:
    for page in source.pages:
        grey = cv2.convertScaleAbs(page.asarray(), alpha=1 / 16)
        blurred = cv2.GaussianBlur(grey, ({CANNY.kernel.size},) * 2, {CANNY.sigma})
        edges = cv2.Canny(blurred, {CANNY.low * CANNY.unit}, {CANNY.threshold * CANNY.unit}, L2gradient=True)
        target.write(edges, compression="lzw")
"""


def run_benchmarks() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _time_video(partial(make_command_runner, directory), Path(directory))
        yield _time_stack(partial(make_command_runner, directory), Path(directory))


def _time_video(make_command, directory: Path) -> Iterator[Measurement]:
    tifffile.imwrite(directory / "wide.tif", load_photo(SIZES[-1])[:1100, :2200])
    pan_filter = "loop=-1:1,crop=1280:720:3*n:n,noise=alls=4:allf=t,format=yuv420p"
    make_command(
        "ffmpeg",
        "-i",
        "wide.tif",
        "-vf",
        pan_filter,
        "-frames:v",
        str(FRAME_COUNT),
        "-preset",
        "fast",
        "clip.mp4",
    )()
    encoder_flags = [
        word for key, value in VIDEO_FORMATS[".mp4"].options.items() for word in (f"-{key}", value)
    ]
    ffmpeg = make_command(
        "ffmpeg", "-y", "-i", "clip.mp4", "-vf", "edgedetect,format=yuv420p", *encoder_flags, "peer.mp4"
    )
    description = f"{FRAME_COUNT} frames of 720p, to H.264"
    command = make_command(EDGEHUB_EXECUTABLE, "detect", "-d", "canny", "clip.mp4", "-o", "out.mp4")
    times = time_interleaved({"ours": command, "peer": ffmpeg}, min_rounds=2)
    yield Measurement(
        "edgehub detect -d canny", description, times["ours"], "ffmpeg's edgedetect", times["peer"]
    )
    command = make_command(EDGEHUB_EXECUTABLE, "detect", "-d", "fdc-tiny", "clip.mp4", "-o", "out.mp4")
    yield Measurement("edgehub detect -d fdc-tiny", description, time_call(command))


def _time_stack(make_command, directory: Path) -> Measurement:
    grey, rng = load_photo(SIZES[-1])[..., 1].astype(np.uint16) * 15, np.random.default_rng(0)
    pages = (
        grey[2 * k : 2 * k + 512, 3 * k : 3 * k + 512] + rng.integers(0, 16, (512, 512), "u2")
        for k in range(PAGE_COUNT)
    )
    tifffile.imwrite(
        directory / "stack.tif", pages, shape=(PAGE_COUNT, 512, 512), dtype="u2", compression="lzw"
    )
    command = make_command(EDGEHUB_EXECUTABLE, "detect", "-d", "canny", "stack.tif", "-o", "out.tif")
    times = time_interleaved({"ours": command, "peer": make_command(sys.executable, "-c", BASELINE_PROGRAM)})
    description = f"{PAGE_COUNT:,} pages of 512x512, 16-bit LZW"
    return Measurement(
        "edgehub detect -d canny", description, times["ours"], "tifffile, OpenCV, tifffile", times["peer"]
    )
