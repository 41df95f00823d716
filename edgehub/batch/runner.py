"""The batch runner: expands the inputs, plans and reserves the outputs, and then executes the jobs."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from edgehub._utils.concurrency import open_pool
from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import check_type
from edgehub._utils.version import VERSION
from edgehub.api.task import Task
from edgehub.batch.execution import BatchExecutor, BatchResult
from edgehub.batch.inputs import InputSet, find_unmasked_inputs, is_standard_stream
from edgehub.batch.planner import Job, Plan, plan_outputs
from edgehub.batch.sequences import (
    create_table_outputs,
    list_frame_files,
    remove_stale_pages,
    run_stack,
    run_table,
    run_video,
)
from edgehub.batch.worker import VIDEO_FRAME_FORMAT, BatchWorker
from edgehub.errors import EdgehubError, InputError, UnusedOptionError, UsageError
from edgehub.imaging.intensity import parse_range
from edgehub.imaging.opencv_threads import disable_opencv_threads
from edgehub.io.encoders import has_version_1_metadata
from edgehub.io.outputs import InputFiles, Outputs
from edgehub.options.common import BatchOptions
from edgehub.vector.drawing import get_format


def run_batch(
    task: Task[Any],
    arguments: PathLike | Iterable[PathLike],
    output: PathLike | None,
    file_format: str | None,
    options: BatchOptions,
    on_written: Callable[[Path], None],
    on_failed: Callable[[EdgehubError], None],
) -> BatchResult:
    """Run `task` on every input. The parameters are those of `edgehub.detect_files`."""
    inputs = _expand_arguments(arguments)
    inputs.exclude_masks(task.option_files)
    plan = plan_outputs(inputs, output, task, file_format and file_format.lower().lstrip("."))
    _validate_plan(plan, task, options)
    task = task.with_loaded_detector()

    unmasked_sources = frozenset(
        path for mask in task.roi.mask_files for path in find_unmasked_inputs(mask, inputs.files)
    )
    key = _compute_settings_key(task, options)
    unmasked_key = _compute_settings_key(task.without_mask(), options) if unmasked_sources else key
    settings_keys = {job: unmasked_key if job.source in unmasked_sources else key for job in plan.jobs}
    protected_files = InputFiles([*inputs.files, *inputs.list_files, *task.option_files])

    failures = dict(inputs.failed)
    if table_path := plan.table_path:
        sources = {job: _read_if_pipe(job.source) for job in plan.jobs}
        outputs = create_table_outputs(
            table_path, sources, inputs, protected_files, options.force, settings_keys
        )
        if not is_standard_stream(table_path):
            outputs.claim(table_path)
        execute = partial(run_table, target=table_path, sources=sources, outputs=outputs)
    else:
        jobs, rejected = _reserve_outputs(plan, protected_files, options.force, settings_keys)
        failures |= rejected
        execute = partial(_run_jobs, jobs=jobs)

    worker = BatchWorker(task, get_format(plan.file_format), parse_range(task.read_options.range))
    with open_pool(options.cluster) as pool:
        executor = BatchExecutor(worker, pool, options, on_written, on_failed, unmasked_sources)
        executor.result.passed_over = dict(inputs.passed_over)
        for name, message in failures.items():
            executor.record_failure(name, InputError(message))
        execute(executor)
    return executor.result


def _expand_arguments(arguments: PathLike | Iterable[PathLike]) -> InputSet:
    paths: list[Any] = [arguments] if isinstance(arguments, str | os.PathLike) else list(arguments)
    for path in paths:
        check_type("each input", path, PathLike)
    inputs = InputSet()
    inputs.add_arguments(map(os.fspath, paths))
    return inputs


def _validate_plan(plan: Plan, task: Task[Any], options: BatchOptions) -> None:
    task.validate(get_format(plan.file_format))
    video_jobs = [job for job in plan.jobs if job.is_video]
    if not all(job.writes_frames for job in video_jobs):
        task.validate(VIDEO_FRAME_FORMAT)
    if options.steady and plan.jobs and not video_jobs:
        raise UnusedOptionError("steady", "for images; it applies to video")


def _compute_settings_key(task: Task[Any], options: BatchOptions) -> str:
    """Return the key that `skip_existing` compares. This hashes the detector's code and weights."""
    return repr({"version": VERSION, "steady": options.steady, **task.get_settings()})


def _read_if_pipe(source: Path) -> Path | bytes:
    """Return a pipe's contents, as it can be read only once and has no other identity; or else the path."""
    if is_standard_stream(source):
        return sys.stdin.buffer.read()
    return source.read_bytes() if source.is_fifo() else source


def _reserve_outputs(
    plan: Plan, protected_files: InputFiles, force: bool, settings_keys: dict[Job, str]
) -> tuple[dict[Job, Outputs], dict[str, str]]:
    """Apply the overwrite policy before any work. Return the accepted jobs, and the others' messages."""
    sources_by_target: dict[Path, Path] = {}
    accepted, rejected = {}, {}
    for job in plan.jobs:
        outputs = Outputs(_read_if_pipe(job.source), protected_files, force, settings_keys[job])
        targets = list_frame_files(job.targets[0], plan.file_format) if job.writes_frames else job.targets
        try:
            for target in targets:
                if is_standard_stream(target):
                    continue
                other_source = sources_by_target.setdefault(target, job.source)
                if other_source != job.source:
                    raise UsageError(f"its output would overwrite that of {other_source}; rename one of them")
                # Release 0.1.0 recorded no provenance. Its metadata and a name beside the source suffice.
                is_beside_source = not plan.is_output_file and target.parent == job.source.parent
                outputs.claim(target, vouched=is_beside_source and has_version_1_metadata(target))
            accepted[job] = outputs
        except UsageError as error:
            if plan.is_output_file:
                raise
            rejected[str(job.source)] = f"{job.source}: {error}"
    return accepted, rejected


def _run_jobs(executor: BatchExecutor, jobs: dict[Job, Outputs]) -> None:
    single_images = {job: outputs for job, outputs in jobs.items() if job.is_single_image}
    # With enough images to occupy the pool, OpenCV's own threads would only compete with it.
    saturates_pool = len(single_images) < len(jobs) or len(single_images) > 2 * executor.pool.worker_count
    with disable_opencv_threads() if saturates_pool else nullcontext():
        executor.run_single_images(single_images)
        for job, outputs in jobs.items():
            if not job.is_single_image:
                with executor.capture_failure(job):
                    (run_video if job.is_video else run_stack)(executor, job, outputs)
    remove_stale_pages(executor, jobs)
