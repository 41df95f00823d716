"""Video decoding with PyAV, including timestamps, rotation, deinterlacing and intensity normalisation."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np

from edgehub._utils.concurrency import get_thread_count
from edgehub.errors import InputError, format_parameter
from edgehub.imaging.intensity import (
    IntensityRange,
    IntensityStatistics,
    compute_intensity_statistics,
    is_plain_8_bit,
    normalise_image,
    select_common_range,
)
from edgehub.imaging.raw_image import RawImage
from edgehub.imaging.tone_mapping import (
    REFERENCE_WHITE_NITS,
    linearise_hdr,
    measure_peak_luminance,
    tone_map_to_sdr,
)
from edgehub.io.errors import check_image_size, prefix_errors_with_path
from edgehub.io.video.containers import AnonymousFile

_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by their codes in ITU-T H.273
_DEFAULT_FRAME_RATE = Fraction(25)
_DURATION_TOLERANCE_SECONDS = 0.25  # between an intact file's declared duration and its last packet
# Playlist demuxers are excluded, as they would make FFmpeg open other files and URLs.
_ALLOWED_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,h264,hevc,gif,dv,mxf"
# The EXIF orientation for the signs of the entries (a, b, c, d) of a display matrix.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class FrameTiming(NamedTuple):
    """A frame's presentation timestamp and duration, in the video's time base."""

    start: int
    duration: int


class VideoReader:
    """An iterable of a video's upright frames, in their stored bit depth.

    Each iteration decodes the file again, and rebuilds `frame_timings` as it proceeds.
    """

    def __init__(self, path: Path, max_pixels: int) -> None:
        self.path, self.max_pixels = path, max_pixels
        self.frame_timings: list[FrameTiming] = []
        self.orientation = 1
        with self.open_container() as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InputError("contains no video stream that edgehub can decode")
            check_image_size((stream.codec_context.width, stream.codec_context.height), max_pixels)
            self.stream_index = stream.index
            self.time_base = stream.time_base
            self.frame_count = stream.frames or None
            self.frame_rate = stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE
            self.start_time = Fraction(max(0, container.start_time or 0), av.time_base)
            self.hdr_transfer = _HDR_TRANSFERS.get(stream.codec_context.color_trc)
            self._stored_aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)

    @property
    def pixel_aspect_ratio(self) -> Fraction:
        """The width of a pixel divided by its height, after rotation."""
        return 1 / self._stored_aspect_ratio if self.orientation > 4 else self._stored_aspect_ratio

    @contextmanager
    def open_container(self) -> Iterator[Any]:
        """Open the file as a PyAV container."""
        with prefix_errors_with_path(self.path), self.path.open("rb") as file:
            try:
                container = av.open(
                    AnonymousFile(file), container_options={"format_whitelist": _ALLOWED_DEMUXERS}
                )
            except (av.FFmpegError, OSError) as error:
                raise InputError("not a video that edgehub reads, or a truncated one") from error
            with container:
                yield container

    def __iter__(self) -> Iterator[RawImage]:
        reformatter = av.video.reformatter.VideoReformatter()
        for (*_, is_interlaced), frames in groupby(self._decode_frames(), _get_frame_format):
            for frame in _deinterlace_frames(frames) if is_interlaced else frames:
                yield self._convert_frame(frame, reformatter).apply_orientation(self.orientation)

    def _decode_frames(self) -> Iterator[Any]:
        self.frame_timings = []
        with self.open_container() as container:
            stream = container.streams[self.stream_index]
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = get_thread_count()
            end_time = 0.0
            try:
                for packet in container.demux():
                    timestamp = packet.dts if packet.pts is None else packet.pts
                    if timestamp is not None:
                        end_time = max(
                            end_time, float((timestamp + (packet.duration or 0)) * packet.time_base)
                        )
                    for frame in packet.decode() if packet.stream is stream else ():
                        check_image_size((frame.width, frame.height), self.max_pixels)
                        if not self.frame_timings:
                            self.orientation = _read_orientation(frame)
                        self._record_timing(frame)
                        yield frame
            except av.FFmpegError as error:
                raise InputError(
                    f"truncated or damaged video, after {len(self.frame_timings)} frames"
                ) from error
            declared_end = _get_declared_end_time(container, stream)
            tolerance = max(_DURATION_TOLERANCE_SECONDS, 2 / self.frame_rate)
            if not self.frame_timings or (end_time and end_time < declared_end - tolerance):
                raise InputError(
                    f"truncated or damaged video: it ends at {end_time:.1f} s of {declared_end:.1f} s"
                )

    def _record_timing(self, frame: Any) -> None:
        """Append the frame's timing. A missing or non-increasing timestamp follows the previous frame."""
        duration = frame.duration or max(1, round(1 / (self.frame_rate * self.time_base)))
        previous = self.frame_timings[-1] if self.frame_timings else None
        start = frame.pts
        if start is None or (previous and start <= previous.start):
            start = previous.start + previous.duration if previous else 0
        self.frame_timings.append(FrameTiming(start, duration))

    def _convert_frame(self, frame: Any, reformatter: Any) -> RawImage:
        components = frame.format.components
        bits, has_alpha = min(components[0].bits, 16), components[-1].is_alpha
        if bits <= 8:
            pixel_format = "rgba" if has_alpha else "rgb24"
            return RawImage.from_array(reformatter.reformat(frame, format=pixel_format).to_ndarray())
        if len(components) == 1 and not frame.format.is_bayer and not self.hdr_transfer:
            pixel_format = "gray16le"
        else:
            pixel_format = "rgba64le" if has_alpha else "rgb48le"
        values = reformatter.reformat(frame, format=pixel_format).to_ndarray() >> (16 - bits)
        return replace(RawImage.from_array(values), max_value=2**bits - 1)


def read_frames(
    video: VideoReader, intensity_range: IntensityRange | str, band: int | None
) -> tuple[Iterator[np.ndarray], tuple[str, ...]]:
    """Return an iterator of normalised frames, and diagnostics.

    With the range "auto", a high-bit-depth or HDR clip is first decoded once to measure its range.
    """
    frames: Iterator[RawImage] = iter(video)
    message = ""
    if intensity_range == "auto" and video.hdr_transfer:
        frames, message = _tone_map_frames(video, video.hdr_transfer)
    elif intensity_range == "auto":
        with prefix_errors_with_path(video.path):
            intensity_range, message = select_common_range(_measure_frames(video, band))
    images = (normalise_image(frame.select_band(band), intensity_range) for frame in frames)
    return images, (message,) if message else ()


def _measure_frames(video: VideoReader, band: int | None) -> Iterator[IntensityStatistics]:
    for frame in video:
        raw_image = frame.select_band(band)
        yield compute_intensity_statistics(raw_image)
        if is_plain_8_bit(raw_image):  # the clip is 8-bit and not a mask, so it needs no normalisation
            return


def _tone_map_frames(video: VideoReader, transfer: str) -> tuple[Iterator[RawImage], str]:
    def linearise_frame(frame: RawImage, stride: int = 1) -> np.ndarray:
        return linearise_hdr(frame.colour[::stride, ::stride], int(frame.type_range[1]), transfer)

    peak_luminance = max(measure_peak_luminance(linearise_frame(frame, stride=4)) for frame in video)
    frames = (RawImage.from_array(tone_map_to_sdr(linearise_frame(frame), peak_luminance)) for frame in video)
    message = (
        f"is HDR ({transfer}), and is tone-mapped to SDR with {peak_luminance * REFERENCE_WHITE_NITS:.0f} "
        f"cd/m² as white; set {format_parameter('range')} to read its stored values"
    )
    return frames, message


def _read_orientation(frame: Any) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    entries = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]] / 65536 if matrix else np.zeros(4)
    return _ORIENTATIONS.get(tuple(np.rint(entries).clip(-1, 1)), 1)


def _get_frame_format(frame: Any) -> tuple[int, int, str, bool]:
    return frame.width, frame.height, frame.format.name, frame.interlaced_frame


def _deinterlace_frames(frames: Iterator[Any]) -> Iterator[Any]:
    """Yield one progressive frame per interlaced frame. Combing artefacts would be detected as edges."""
    first_frame, graph = next(frames), av.filter.Graph()
    source = graph.add_buffer(
        None, first_frame.width, first_frame.height, first_frame.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    for frame in chain([first_frame], frames, [None]):  # None flushes the filter
        graph.push(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.pull()


def _get_declared_end_time(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # FFmpeg scales an AVI's duration down to match a truncated file
        return float(stream.frames * stream.time_base)
    start_time = 0 if "matroska" in container.format.name else container.start_time or 0
    return (start_time + (container.duration or 0)) / av.time_base
