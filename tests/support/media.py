"""Generators and readers for the tests of image and video input."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from edgehub import read_image
from edgehub.imaging.conversion import convert_image

STEP_IMAGE = np.tile(np.uint8(np.arange(48) >= 20) * 200, (40, 1))


def compute_mean_difference(source, expected):
    """Return the mean absolute difference, in 8-bit levels, between a decoded image and an array."""
    return np.abs(convert_image(read_image(source), "rgb") - convert_image(expected, "rgb")).mean() * 255


def make_moving_step(count=20):
    return [np.tile(np.uint8(np.arange(96) >= 10 + 3 * k)[:, None] * 255, (64, 1, 3)) for k in range(count)]


def write_clip(
    path, frames=None, times=None, audio_codec=None, pixel_aspect_ratio=1, options=None, encoder_options=None
):
    """Write a lossy clip. `times` are the frames' timestamps in hundredths of a second."""
    frames = frames or make_moving_step()
    times = times or range(0, 10 * len(frames), 10)
    with av.open(str(path), "w", options=options) as output:
        stream = output.add_stream(
            "mjpeg" if str(path).endswith(".avi") else "libx264",
            10,
            {"crf": "8", "g": "30"} | (encoder_options or {}),
        )
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if str(path).endswith(".avi") else "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect_ratio)
        if not str(path).endswith(".avi"):
            stream.codec_context.time_base = Fraction(1, 100)
        if audio_codec:
            track = output.add_stream(audio_codec, 16000, layout="mono")
            sine_wave = av.AudioFrame.from_ndarray(
                np.int16(9000 * np.sin(np.arange(32000) * 0.2))[None], layout="mono"
            )
            sine_wave.sample_rate, sine_wave.pts = 16000, 0
            output.mux([*track.encode(sine_wave), *track.encode()])
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 100)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return Path(path)


def decode_grey_frames(path):
    """Return the time in seconds and the greyscale pixels of each frame."""
    with av.open(str(path)) as container:
        return [
            (round(frame.time, 3), frame.to_ndarray(format="gray")) for frame in container.decode(video=0)
        ]
