"""Video encoding with PyAV, preserving the source's timestamps, audio and pixel aspect ratio."""

from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from edgehub._utils.concurrency import get_thread_count
from edgehub.io.video.audio import AudioMuxer
from edgehub.io.video.containers import VIDEO_FORMATS, AnonymousFile, VideoFormat
from edgehub.io.video.reader import VideoReader

_FULL_TO_LIMITED_RANGE = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)
_BT709_CODE = 1


def write_video(path: Path, frames: Iterable[np.ndarray], source: VideoReader) -> None:
    """Write a video in the format of the extension of `path`.

    Args:
        path: The output file.
        frames: One uint8 image, (H, W) or (H, W, 3), for each frame of `source`, in order.
        source: The reader that `frames` are derived from. It provides the timestamps and the audio.
    """
    video_format = VIDEO_FORMATS[path.suffix.lower()]
    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    time_base = source.time_base if video_format.has_timestamps else 1 / source.frame_rate
    first_frame_time = source.frame_timings[0].start * source.time_base
    # Time 0 is the start of the earliest stream, rounded to a tick of the output's time base.
    origin = first_frame_time - max(0, round((first_frame_time - source.start_time) / time_base)) * time_base
    with ExitStack() as stack:
        file = stack.enter_context(path.open("w+b"))
        output = stack.enter_context(av.open(AnonymousFile(file), "w", video_format.container))
        stream = _add_video_stream(output, video_format, source, first_frame.shape, time_base)
        context = stream.codec_context
        audio = AudioMuxer(source, stack.enter_context(source.open_container()), output, video_format, origin)
        durations_by_pts: dict[int, int] = {}

        def mux_packets(packets: Iterable[Any]) -> None:
            for packet in packets:
                packet.duration = durations_by_pts.pop(packet.pts, packet.duration)
                output.mux(packet)

        pts = -1
        for index, pixels in enumerate(chain([first_frame], remaining_frames)):
            start_time, duration = (ticks * source.time_base for ticks in source.frame_timings[index])
            # A format without timestamps cannot start late, so its first frame is shown from time 0.
            tick = round((start_time - origin) / time_base) if index or video_format.has_timestamps else 0
            pts = max(tick, pts + 1)
            frame = _build_frame(pixels, (context.height, context.width), context.pix_fmt)
            frame.pts, frame.time_base = pts, time_base
            durations_by_pts[pts] = max(1, round(duration / time_base))
            audio.write_until(float(pts * time_base))
            mux_packets(stream.encode(frame))
        mux_packets(stream.encode())
        audio.flush()


def _add_video_stream(
    output: Any, video_format: VideoFormat, source: VideoReader, shape: tuple[int, ...], time_base: Fraction
) -> Any:
    stream = output.add_stream(video_format.codec, source.frame_rate, video_format.options)
    context = stream.codec_context
    context.height, context.width = (
        side + side % 2 for side in shape[:2]
    )  # chroma subsampling needs even sides
    context.pix_fmt = (
        "gray" if video_format.codec == "ffv1" and len(shape) == 2 else video_format.pixel_format
    )
    stream.time_base = context.time_base = time_base
    context.sample_aspect_ratio = source.pixel_aspect_ratio
    context.thread_type = "AUTO"
    context.thread_count = get_thread_count()
    if context.pix_fmt == "yuv420p":
        context.colorspace = context.color_primaries = context.color_trc = _BT709_CODE
    return stream


def _build_frame(pixels: np.ndarray, shape: tuple[int, int], pixel_format: str) -> Any:
    height, width = shape
    if not (0 <= height - pixels.shape[0] <= 1 and 0 <= width - pixels.shape[1] <= 1):
        pixels = cv2.resize(pixels, (width, height))  # the source changed its resolution mid-stream
    padded = cv2.copyMakeBorder(
        pixels, 0, height - len(pixels), 0, width - pixels.shape[1], cv2.BORDER_REPLICATE
    )
    if padded.ndim == 2 and pixel_format == "yuv420p":
        neutral_chroma = np.full((height // 2, width), 128, np.uint8)
        planes = np.vstack([cv2.LUT(padded, _FULL_TO_LIMITED_RANGE), neutral_chroma])
        return av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame = av.VideoFrame.from_ndarray(padded, "gray" if padded.ndim == 2 else "rgb24")
    return frame.reformat(format=pixel_format, dst_colorspace="itu709" if pixel_format == "yuv420p" else None)
