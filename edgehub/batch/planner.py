"""Assignment of output paths to inputs, such that no two inputs share an output."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from edgehub._utils.filesystem import PathLike
from edgehub.api.task import Task
from edgehub.batch.inputs import STANDARD_STREAM, InputSet, is_standard_stream
from edgehub.errors import InputError, UsageError, format_parameter, make_unknown_name_error
from edgehub.io.decoders import open_header
from edgehub.io.encoders import TIFF_FORMATS
from edgehub.io.images import IMAGE_SUFFIXES, open_image
from edgehub.io.video.containers import VIDEO_FORMATS, VIDEO_SUFFIXES
from edgehub.plugins.registry import get_registry

_FILE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".eps", ".mat", ".txt"}


@dataclass(frozen=True, slots=True)
class Job:
    """One input file and its outputs."""

    source: Path
    targets: tuple[Path, ...]
    """One file; or one file per page; or a directory for a video's frames."""
    page_count: int = 1
    is_video: bool = False

    @property
    def name(self) -> str:
        """The input's name in messages and tables."""
        return "stdin" if is_standard_stream(self.source) else str(self.source)

    @property
    def is_single_image(self) -> bool:
        return self.page_count == 1 and not self.is_video

    @property
    def writes_frames(self) -> bool:
        return self.is_video and self.targets[0].suffix.lower() not in VIDEO_FORMATS


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    file_format: str
    is_output_file: bool
    """`output` names a file rather than a directory."""
    table_path: Path | None = None
    """The CSV file that collects the rows of all jobs, if there is one."""


def plan_outputs(inputs: InputSet, output: PathLike | None, task: Task[Any], file_format: str | None) -> Plan:
    """Return a job for each input.

    Raises:
        UsageError: `output` or `file_format` does not suit the inputs.
    """
    band = task.read_options.band
    reads_stdin = Path(STANDARD_STREAM) in inputs.files
    output = STANDARD_STREAM if output is None and reads_stdin else os.fspath(output or "")
    if _is_file_name(output, inputs.is_multiple):
        requested_formats = set(filter(None, (Path(output).suffix.lower()[1:], file_format)))
        if task.has_table and requested_formats == {"csv"}:
            return _plan_table(inputs, Path(output), band)
        return _plan_single_file(inputs, output, file_format, task.default_format, band)
    if reads_stdin:
        raise UsageError(
            f"stdin has no name for a file in the directory {output}; "
            f"set {format_parameter('output')} to a file name, or to -"
        )
    if task.default_format != "png":  # only raster output can default to a video
        file_format = file_format or task.default_format
    jobs = _derive_jobs(inputs, Path(output) if output else None, task.output_tag, file_format, band)
    return Plan(list(jobs), file_format or "png", is_output_file=False)


def _is_file_name(output: str, has_multiple_inputs: bool) -> bool:
    path = Path(output)
    if output == STANDARD_STREAM:
        return True
    if path.is_dir() or output.endswith(("/", os.sep)):
        return False
    return (
        path.exists()
        or path.suffix.lower() in _FILE_SUFFIXES
        or path.suffix.lower()[1:] in get_registry().formats
        or (path.suffix[1:].isalpha() and not has_multiple_inputs)
    )


def _plan_table(inputs: InputSet, target: Path, band: int | None) -> Plan:
    jobs = [
        Job(source, (target,), is_video=True)
        if _is_video(source)
        else Job(source, (target,), _count_pages(source, band))
        for source in inputs.files
    ]
    return Plan(jobs, "csv", is_output_file=True, table_path=target)


def _plan_single_file(
    inputs: InputSet, output: str, file_format: str | None, default_format: str, band: int | None
) -> Plan:
    target = Path(output)
    suffix = target.suffix.lower()
    parameter = format_parameter("output", output)
    if len(inputs.files) > 1:
        raise UsageError(
            f"{parameter} is one file, but there are {len(inputs.files)} inputs; use a directory"
        )
    writes_video = suffix in VIDEO_FORMATS
    reads_video = any(
        _is_video(source)
        or (writes_video and (source.suffix.lower() not in IMAGE_SUFFIXES or _is_animation(source)))
        for source in inputs.files
        if not is_standard_stream(source)
    )
    if writes_video and inputs.files and not reads_video:
        raise UsageError(f"{parameter} is a video, but {inputs.files[0]} is read as an image")
    if reads_video:
        if output != STANDARD_STREAM and not writes_video:
            raise make_unknown_name_error("video format", suffix, [*VIDEO_FORMATS, "a directory for frames"])
        file_format = "png"
        jobs = [Job(source, (target,), is_video=True) for source in inputs.files]
    else:
        if file_format and suffix and suffix[1:] != file_format:
            requested = format_parameter("file_format", file_format, flag="--format")
            raise UsageError(f"{parameter} conflicts with {requested}")
        file_format = suffix[1:] or file_format or default_format
        jobs = [
            _plan_image(source, target.parent, target.stem, target.suffix, file_format, band)
            for source in inputs.files
        ]
    if output == STANDARD_STREAM and not all(job.is_single_image for job in jobs):
        raise UsageError(
            f"stdout accepts one image; set {format_parameter('output')} to a directory for pages or frames"
        )
    return Plan(jobs, file_format, is_output_file=True)


def _derive_jobs(
    inputs: InputSet, output_directory: Path | None, tag: str, file_format: str | None, band: int | None
) -> Iterator[Job]:
    """Map `a.jpg` to `a.TAG.png`, beside it or in `output_directory`, which mirrors the inputs' tree."""
    roots = {os.path.abspath(root) for root in inputs.roots}
    common_root = os.path.commonpath(roots) if output_directory and roots else ""

    @cache
    def mirror_directory(parent: Path) -> Path:
        return output_directory / os.path.relpath(parent, common_root) if output_directory else parent

    find_collisions = cache(_find_stem_collisions)
    for source in inputs.files:
        directory = mirror_directory(source.parent)
        # Collisions depend on the directory, not the arguments, so separate runs on a.jpg and a.png agree.
        has_collision = _get_collision_key(source.name) in find_collisions(source.parent)
        stem = source.name if has_collision else source.stem
        if _is_video(source):
            as_frames = file_format is not None or (output_directory is not None and not inputs.is_multiple)
            yield Job(source, (directory / f"{stem}.{tag}{'' if as_frames else '.mp4'}",), is_video=True)
        else:
            if source.suffix.lower() not in IMAGE_SUFFIXES:
                stem = source.name
            extension = file_format or "png"
            yield _plan_image(source, directory, stem, f".{tag}.{extension}", extension, band)


def _plan_image(
    source: Path, directory: Path, stem: str, suffix: str, file_format: str, band: int | None
) -> Job:
    """Keep a stack's pages in one file for TIFF. For other formats, number one file per page."""
    page_count = _count_pages(source, band)
    if page_count == 1 or file_format in TIFF_FORMATS:
        names = [f"{stem}{suffix}"]
    else:
        digits = len(str(page_count))
        names = [f"{stem}.page{number:0{digits}}{suffix}" for number in range(1, page_count + 1)]
    return Job(source, tuple(directory / name for name in names), page_count)


def _count_pages(source: Path, band: int | None) -> int:
    if not source.is_file():
        return 1
    try:
        with open_image(source, band) as reader:
            return reader.page_count
    except InputError:  # reported when the file is read
        return 1


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_animation(path: Path) -> bool:
    if path.suffix.lower() == ".gif" and path.is_file():
        with suppress(Exception), path.open("rb") as file:  # an error is reported when the file is read
            return getattr(open_header(file), "is_animated", False)
    return False


def _get_collision_key(name: str) -> tuple[str, bool]:
    """Return a key that two inputs share if their outputs collide on a case-insensitive file system."""
    stem, _, extension = name.casefold().rpartition(".")
    return stem, f".{extension}" in VIDEO_SUFFIXES


def _find_stem_collisions(directory: Path) -> set[tuple[str, bool]]:
    suffixes = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    try:
        names = os.listdir(directory)
    except OSError:
        return set()
    counts = Counter(_get_collision_key(name) for name in names if name.lower().endswith(suffixes))
    return {key for key, count in counts.items() if count > 1}
