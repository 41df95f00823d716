"""Transfer of a video's audio tracks to an output container, synchronised with its frames."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from tempfile import TemporaryFile
from typing import Any

import av
import numpy as np

from edgehub.io.video.containers import AnonymousFile, VideoFormat
from edgehub.io.video.reader import VideoReader

_SAMPLE_RATE_HZ = 48_000  # supported by every encoder
_SYNC_TOLERANCE_SECONDS = 0.03  # above the jitter of timestamps, and imperceptible


class AudioMuxer:
    """Copies each audio track without re-encoding where possible, and otherwise transcodes it.

    Args:
        video: The source video.
        source: Its open container.
        output: The output container.
        video_format: The output's format.
        origin: The source time, in seconds, that becomes time 0 in the output.
    """

    def __init__(
        self, video: VideoReader, source: Any, output: Any, video_format: VideoFormat, origin: Fraction
    ) -> None:
        tracks = [track for track in source.streams.audio if track.codec_context]
        self._writers: dict[int, _TrackCopier | _TrackTranscoder] = {}
        for track in tracks:
            if _can_copy_track(video, track, video_format, origin):
                self._writers[track.index] = _TrackCopier(track, output, origin)
            else:
                self._writers[track.index] = _TrackTranscoder(
                    track, output, origin, video_format.audio_codecs[0]
                )
        self._packets = source.demux(*tracks) if tracks else iter(())
        self._origin = origin
        self._current_time = -math.inf

    def write_until(self, seconds: float) -> None:
        """Write the audio up to the output time `seconds`."""
        while self._current_time <= seconds and (packet := next(self._packets, None)) is not None:
            if packet.dts is not None:
                self._current_time = packet.dts * packet.time_base - self._origin
            self._writers[packet.stream.index].write_packet(packet)

    def flush(self) -> None:
        """Write all the remaining audio."""
        self.write_until(math.inf)
        for writer in self._writers.values():
            if isinstance(writer, _TrackTranscoder):
                writer.flush()


def _can_copy_track(video: VideoReader, track: Any, video_format: VideoFormat, origin: Fraction) -> bool:
    """Return whether a trial remux succeeds, and the track has no gap and no change of sample format."""
    if track.codec_context.codec.canonical_name not in video_format.audio_codecs:
        return False
    sample_formats = set()
    expected_time = None if video_format.has_timestamps else float(origin)
    with video.open_container() as source, TemporaryFile() as file:
        try:
            with av.open(AnonymousFile(file), "w", video_format.container) as output:
                copier = _TrackCopier(source.streams[track.index], output, origin)
                for packet in source.demux(source.streams[track.index]):
                    for frame in packet.decode():
                        sample_formats.add(_get_sample_format(frame))
                        if expected_time is None:
                            expected_time = frame.time or 0.0
                        drift = 0 if frame.time is None else abs(frame.time - expected_time)
                        if len(sample_formats) > 1 or drift > _SYNC_TOLERANCE_SECONDS:
                            return False
                        expected_time += frame.samples / frame.sample_rate
                    copier.write_packet(packet)
        except (av.FFmpegError, ValueError):
            return False
    return True


def _get_sample_format(frame: Any) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class _TrackCopier:
    def __init__(self, track: Any, output: Any, origin: Fraction) -> None:
        self.output = output
        self.stream = output.add_stream_from_template(track)
        self.timestamp_offset = round(origin / track.time_base)

    def write_packet(self, packet: Any) -> None:
        if packet.dts is not None:
            packet.pts = packet.dts = packet.dts - self.timestamp_offset
            packet.stream = self.stream
            self.output.mux(packet)


class _TrackTranscoder:
    """Encodes one continuous track from time 0, with silence in the source's gaps."""

    def __init__(self, track: Any, output: Any, origin: Fraction, codec: str) -> None:
        self.layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
        self.output = output
        self.stream = output.add_stream(codec, _SAMPLE_RATE_HZ, layout=self.layout)
        self.expected_time = float(origin)
        self.sample_count = 0
        self.sample_format: tuple[str, str, int] | None = None
        self.resampler: Any = None

    def write_packet(self, packet: Any) -> None:
        for frame in _decode_valid_frames(packet):
            gap_seconds = 0.0 if frame.time is None else frame.time - self.expected_time
            if gap_seconds < -_SYNC_TOLERANCE_SECONDS and self.sample_format is None:
                continue  # the frame precedes the start of a trimmed clip
            if gap_seconds > _SYNC_TOLERANCE_SECONDS or _get_sample_format(frame) != self.sample_format:
                self._flush_resampler()
                self._write_silence(round(gap_seconds * _SAMPLE_RATE_HZ))
                self.expected_time += max(gap_seconds, 0)
                self.sample_format = _get_sample_format(frame)
                self.resampler = av.AudioResampler("fltp", self.layout, _SAMPLE_RATE_HZ)
            self.expected_time += frame.samples / frame.sample_rate
            for resampled_frame in self.resampler.resample(frame):
                self._write_frame(resampled_frame)

    def flush(self) -> None:
        self._flush_resampler()
        self.output.mux(self.stream.encode())

    def _flush_resampler(self) -> None:
        for frame in self.resampler.resample(None) if self.resampler else ():
            if frame is not None:
                self._write_frame(frame)

    def _write_silence(self, sample_count: int) -> None:
        channel_count = av.AudioLayout(self.layout).nb_channels
        for remaining_count in range(sample_count, 0, -_SAMPLE_RATE_HZ):
            zeros = np.zeros((channel_count, min(remaining_count, _SAMPLE_RATE_HZ)), np.float32)
            self._write_frame(av.AudioFrame.from_ndarray(zeros, "fltp", self.layout))

    def _write_frame(self, frame: Any) -> None:
        frame.sample_rate = _SAMPLE_RATE_HZ
        frame.time_base = Fraction(1, _SAMPLE_RATE_HZ)
        frame.pts = self.sample_count
        self.sample_count += frame.samples
        self.output.mux(self.stream.encode(frame))


def _decode_valid_frames(packet: Any) -> Iterator[Any]:
    """Decode a packet. A corrupt one, as at a cut or join in a recording, yields no frames."""
    with suppress(av.InvalidDataError):
        yield from packet.decode()
