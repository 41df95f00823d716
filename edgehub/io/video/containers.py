"""The video containers and codecs that edgehub supports. This module does not import PyAV."""

from typing import Any, NamedTuple

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2t", ".m2ts", ".m4v", ".mkv", ".mod", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".tod", ".ts", ".vob", ".webm", ".wmv"}
)


class VideoFormat(NamedTuple):
    """The FFmpeg names and encoder options for one output format."""

    container: str
    codec: str
    pixel_format: str
    options: dict[str, str]
    audio_codecs: tuple[str, ...]
    """Audio in these codecs is copied. Any other is transcoded to the first one."""

    @property
    def has_timestamps(self) -> bool:
        """False for AVI, which stores only rates: each stream starts at 0 and has no gaps."""
        return self.container != "avi"


class AnonymousFile:
    """A file object without a `name`, for `av.open`.

    FFmpeg would parse a name that contains a colon as a URL, and requires names to be valid UTF-8.
    """

    def __init__(self, file: Any) -> None:
        self.read, self.write, self.seek, self.tell = file.read, file.write, file.seek, file.tell


_H264_SETTINGS = "libx264", "yuv420p", {"preset": "superfast", "crf": "20"}, ("aac", "mp3")
VIDEO_FORMATS = {
    ".mp4": VideoFormat("mp4", *_H264_SETTINGS),
    ".m4v": VideoFormat("mp4", *_H264_SETTINGS),
    ".mov": VideoFormat("mov", *_H264_SETTINGS),
    ".mkv": VideoFormat("matroska", "ffv1", "bgr0", {}, ("flac", "aac", "mp3", "opus", "vorbis", "ac3")),
    ".avi": VideoFormat("avi", "mjpeg", "yuvj420p", {"qmax": "3"}, ("pcm_s16le",)),
    ".webm": VideoFormat(
        "webm",
        "libvpx-vp9",
        "yuv420p",
        {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "7"},
        ("libopus", "opus", "vorbis"),
    ),
}
