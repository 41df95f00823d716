"""Jobs with many images per file: TIFF stacks, videos, and one table for all inputs."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgehub._utils.concurrency import prefetch_items
from edgehub.batch.execution import BatchExecutor, JobSources
from edgehub.batch.inputs import InputSet
from edgehub.batch.planner import Job
from edgehub.batch.worker import (
    TABLE_COLUMNS_FORMAT,
    TIFF_PAGE_FORMAT,
    VIDEO_FRAME_FORMAT,
    BatchWorker,
    WorkItem,
)
from edgehub.imaging.raw_image import RawImage
from edgehub.io.encoders import TIFF_FORMATS
from edgehub.io.images import ImageReader, open_image
from edgehub.io.outputs import InputFiles, Outputs, compute_checksum, compute_file_checksum
from edgehub.io.tables import Table, concatenate_tables, format_csv, prepend_columns

if TYPE_CHECKING:
    from edgehub.io.video.reader import VideoReader

_SAMPLE_COUNT = 5  # evenly spaced pages or frames, from which the task's defaults are resolved
_FALLBACK_FRAME_COUNT = 100  # for a video whose container does not state its length
_PAGE_FILE_NAME = re.compile(r"(.*)\.page\d+(\..*|)", re.DOTALL)


def run_stack(executor: BatchExecutor, job: Job, outputs: Outputs) -> None:
    """Process a multi-page TIFF into one stack, or into one file per page."""
    from edgehub.io.tiff import write_tiff

    pending = [
        page for page, target in enumerate(job.targets) if not executor.skip_if_current(target, outputs)
    ]
    if not pending:
        return
    worker = executor.get_worker(job)
    options = worker.task.read_options
    with open_image(job.source, options.band, options.max_pixels) as reader:
        if len(job.targets) > 1:
            for content, page in zip(
                _process_pages(executor, job, reader, worker, pending), pending, strict=True
            ):
                executor.write_output(job.targets[page], content, outputs)
            return
        worker = replace(worker, format_spec=TIFF_PAGE_FORMAT)
        contents = _process_pages(executor, job, reader, worker, reader.axes.pages.ravel().tolist())
        with outputs.writing(job.targets[0]) as temporary_path:
            write_tiff(temporary_path, contents, reader.axes)
    executor.record_written(job.targets[0])


def remove_stale_pages(executor: BatchExecutor, jobs: dict[Job, Outputs]) -> None:
    """Delete the outputs of pages that a stack no longer has, or whose numbers now have another width."""
    list_page_files = cache(_list_page_files)
    current_targets = {target for job in jobs for target in job.targets}
    for job, outputs in jobs.items():
        may_have_had_pages = job.page_count > 1 or job.source.suffix[1:].lower() in TIFF_FORMATS
        if may_have_had_pages and str(job.source) not in executor.result.failed:
            target = job.targets[0]
            name = _PAGE_FILE_NAME.sub(r"\1\2", target.name) if len(job.targets) > 1 else target.name
            with executor.capture_failure(job):
                outputs.remove_stale(set(list_page_files(target.parent).get(name, ())) - current_targets)


def _process_pages(
    executor: BatchExecutor, job: Job, reader: ImageReader, worker: BatchWorker, pages: list[int]
) -> Iterator[Any]:
    """Resolve the intensity range and the task's defaults once for the stack, and process `pages`."""
    intensity_range, messages = reader.resolve_range(worker.intensity_range)
    samples = {(2 * index + 1) * reader.page_count // (2 * _SAMPLE_COUNT) for index in range(_SAMPLE_COUNT)}
    worker = replace(worker, intensity_range=intensity_range)
    worker, diagnostics = worker.resolve_defaults(map(reader.decode_page, sorted(samples)))
    executor.log_messages(job, [*messages, *(diagnostic.message for diagnostic in diagnostics)])
    items = (WorkItem(f"{job.source}, page {page + 1}", reader.decode_page(page)) for page in pages)
    return executor.process_sequence(job, worker, items, len(pages))


def _list_page_files(directory: Path) -> dict[str, list[Path]]:
    """Group the directory's per-page files by their name without the page number."""
    page_files = defaultdict(list)
    with suppress(OSError):  # a directory can be writable without being listable
        for match in filter(None, map(_PAGE_FILE_NAME.fullmatch, os.listdir(directory))):
            page_files[match[1] + match[2]].append(directory / match[0])
    return page_files


def run_video(executor: BatchExecutor, job: Job, outputs: Outputs) -> None:
    """Process a video into a video, or into a directory of frames."""
    from edgehub.io.video.writer import write_video

    (target,) = job.targets
    if not job.writes_frames and executor.skip_if_current(target, outputs):
        return
    video, worker, frames = _open_video(executor, job)
    if job.writes_frames:
        _write_frames(executor, job, worker, frames, video.frame_count, outputs)
        return
    worker = replace(worker, format_spec=VIDEO_FRAME_FORMAT)
    with outputs.writing(target) as temporary_path:
        write_video(temporary_path, executor.process_sequence(job, worker, frames, video.frame_count), video)
    executor.record_written(target)


def list_frame_files(directory: Path, file_format: str) -> list[Path]:
    return sorted(directory.glob(f"{'[0-9]' * 6}.{file_format}"))


def _open_video(executor: BatchExecutor, job: Job) -> tuple["VideoReader", BatchWorker, Iterator[WorkItem]]:
    """Return the reader, a worker whose defaults are resolved for the whole video, and the frames."""
    from edgehub.imaging.temporal import denoise_frames
    from edgehub.io.video.reader import VideoReader, read_frames

    options, intensity_range = executor.worker.task.read_options, executor.worker.intensity_range
    video = VideoReader(job.source, options.max_pixels)

    def iter_samples() -> Iterator[RawImage]:
        images, _ = read_frames(VideoReader(job.source, options.max_pixels), intensity_range, options.band)
        stride = max(1, (video.frame_count or _FALLBACK_FRAME_COUNT) // _SAMPLE_COUNT)
        yield from map(RawImage.from_array, islice(images, 0, stride * _SAMPLE_COUNT, stride))

    images, messages = read_frames(video, intensity_range, options.band)
    worker = replace(executor.get_worker(job), intensity_range="type")  # read_frames has applied the range
    worker, diagnostics = worker.resolve_defaults(iter_samples())
    executor.log_messages(job, [*messages, *(diagnostic.message for diagnostic in diagnostics)])
    if executor.options.steady:
        images = denoise_frames(images)
    frames = (
        WorkItem(f"{job.source}, frame {number}", RawImage.from_array(image))
        for number, image in enumerate(prefetch_items(images), 1)
    )
    return video, worker, frames


def _write_frames(
    executor: BatchExecutor,
    job: Job,
    worker: BatchWorker,
    frames: Iterable[WorkItem],
    frame_count: int | None,
    outputs: Outputs,
) -> None:
    (directory,) = job.targets
    file_format = worker.format_spec.name
    stale_files = set(list_frame_files(directory, file_format))
    pending_targets = deque[Path]()

    def iter_pending_frames() -> Iterator[WorkItem]:
        for number, frame in enumerate(frames, 1):
            target = directory / f"{number:06}.{file_format}"
            stale_files.discard(target)
            if not executor.skip_if_current(target, outputs):
                pending_targets.append(target)
                yield frame

    for content in executor.process_sequence(job, worker, iter_pending_frames(), frame_count):
        executor.write_output(pending_targets.popleft(), content, outputs)
    outputs.remove_stale(stale_files)  # they are from a longer version of the video


def create_table_outputs(
    target: Path,
    sources: JobSources,
    inputs: InputSet,
    protected_files: InputFiles,
    force: bool,
    settings_keys: dict[Job, str],
) -> Outputs:
    """Return the overwrite policy of a table.

    Its source is the input arguments, so that a directory remains the same source when its files change.
    """
    if len(sources) == 1 and not inputs.is_multiple:
        ((job, source),) = sources.items()
        return Outputs(source, protected_files, force, settings_keys[job])
    directory = os.path.dirname(os.path.realpath(target))
    arguments = sorted({os.path.realpath(argument).removeprefix(directory) for argument in inputs.arguments})
    contents = [
        (job.name, _compute_source_checksum(source), settings_keys[job]) for job, source in sources.items()
    ]
    return Outputs(repr(arguments), protected_files, force, repr(contents))


def run_table(executor: BatchExecutor, target: Path, sources: JobSources, outputs: Outputs) -> None:
    """Process any number of images, stacks and videos into one CSV file."""
    if executor.skip_if_current(target, outputs):
        return
    executor.worker = replace(executor.worker, format_spec=TABLE_COLUMNS_FORMAT)
    single_images = {job: source for job, source in sources.items() if job.is_single_image}
    tables: dict[Job, list[Table]] = {
        job: [table] for job, table in executor.process_single_images(single_images)
    }
    for job in sources:
        if not job.is_single_image:
            with executor.capture_failure(job):
                tables[job] = list((_tabulate_frames if job.is_video else _tabulate_pages)(executor, job))
    if executor.result.failed:
        outputs.settings = compute_checksum("incomplete")  # so that skip_existing retries
    if tables:
        ordered = [prepend_columns(table, file=job.name) for job in sources for table in tables.get(job, ())]
        content = format_csv(concatenate_tables(ordered)).encode(errors="surrogateescape")
        executor.write_output(target, content, outputs)


def _compute_source_checksum(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return compute_checksum(source)
    return compute_file_checksum(source) if source.is_file() and os.access(source, os.R_OK) else ""


def _tabulate_pages(executor: BatchExecutor, job: Job) -> Iterator[Table]:
    worker = executor.get_worker(job)
    options = worker.task.read_options
    with open_image(job.source, options.band, options.max_pixels) as reader:
        page_grid = reader.axes.pages
        first_channel = (reader.band or 1) if reader.channel_pages else 1
        tables = _process_pages(executor, job, reader, worker, page_grid.ravel().tolist())
        for table, ((time, depth, channel), page) in zip(tables, np.ndenumerate(page_grid), strict=True):
            file_page = reader.channel_pages[page] if reader.channel_pages else int(page)
            yield prepend_columns(
                table, page=file_page + 1, channel=first_channel + channel, slice=depth + 1, time=time + 1
            )


def _tabulate_frames(executor: BatchExecutor, job: Job) -> Iterator[Table]:
    video, worker, frames = _open_video(executor, job)
    for number, table in enumerate(executor.process_sequence(job, worker, frames, video.frame_count), 1):
        yield prepend_columns(table, frame=number)
