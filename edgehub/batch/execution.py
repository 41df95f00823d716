"""Execution of jobs on a worker pool. Each output is written as soon as it arrives."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from edgehub._utils.concurrency import WorkerPool, iter_batches
from edgehub._utils.console import log_warning, progress
from edgehub.api.task import TaskResult
from edgehub.batch.inputs import is_standard_stream
from edgehub.batch.planner import Job
from edgehub.batch.worker import BatchWorker, ItemError, Outcome, WorkItem, attribute_error
from edgehub.errors import Diagnostic, EdgehubError, format_error
from edgehub.io.outputs import Outputs
from edgehub.options.common import BatchOptions

JobSources = dict[Job, Path | bytes]
"""Each job's input file, or its contents if it is a pipe."""


@dataclass
class BatchResult:
    """The outcome of `edgehub.detect_files`, `edgehub.sketch_files` or `edgehub.outline_files`."""

    written: list[Path] = field(default_factory=list)
    """The outputs that were written."""
    skipped: list[Path] = field(default_factory=list)
    """The outputs that were already up to date."""
    failed: dict[str, str] = field(default_factory=dict)
    """The error message of each input that failed."""
    passed_over: dict[str, list[Path]] = field(default_factory=dict)
    """The files in the input directories that were ignored, by reason."""


@dataclass
class BatchExecutor:
    """Sends work items to the pool, writes their outputs, and records the `result`."""

    worker: BatchWorker
    pool: WorkerPool
    options: BatchOptions
    on_written: Callable[[Path], None]
    on_failed: Callable[[EdgehubError], None]
    unmasked_sources: frozenset[Path]
    """The inputs that the task's mask does not apply to."""
    result: BatchResult = field(default_factory=BatchResult)
    _logged_lines: set[str] = field(default_factory=set)

    def get_worker(self, job: Job) -> BatchWorker:
        if job.source in self.unmasked_sources:
            return replace(self.worker, task=self.worker.task.without_mask())
        return self.worker

    def run_single_images(self, jobs: dict[Job, Outputs]) -> None:
        sources = {
            job: cast(Path | bytes, outputs.source)
            for job, outputs in jobs.items()
            if not self.skip_if_current(job.targets[0], outputs)
        }
        for job, content in self.process_single_images(sources):
            with self.capture_failure(job):
                self.write_output(job.targets[0], content, jobs[job])

    def process_single_images(self, sources: JobSources) -> Iterator[tuple[Job, Any]]:
        """Yield each job that succeeds, with its encoded output."""
        outcomes = progress(self._map_single_images(sources), "detecting", len(sources))
        for outcome, job in zip(outcomes, sources, strict=True):
            with self.capture_failure(job):
                result = self._unwrap_outcome(job, outcome)
                yield job, result.value
                if result.hint:
                    self.log_messages(job, [result.hint.message])

    def process_sequence(
        self, job: Job, worker: BatchWorker, items: Iterable[WorkItem], item_count: int | None
    ) -> Iterator[Any]:
        """Yield the encoded output of each page or frame, and then log each hint once, with its count."""
        hint_counts = Counter[Diagnostic | None]()
        for outcome in progress(self._map_items(worker, items), job.source.name, item_count):
            result = self._unwrap_outcome(job, outcome)
            hint_counts[result.hint] += 1
            yield result.value
        total = f"{hint_counts.total()} {'frames' if job.is_video else 'pages'}"
        self.log_messages(
            job, (f"in {count} of {total}, {hint.message}" for hint, count in hint_counts.items() if hint)
        )

    @contextmanager
    def capture_failure(self, job: Job) -> Iterator[None]:
        """Record an exception in the block as the job's failure, so that the other jobs continue."""
        try:
            yield
        except BrokenPipeError:
            raise
        except Exception as error:
            self.record_failure(job.name, attribute_error(job.name, error))

    def record_failure(self, name: str, error: EdgehubError) -> None:
        self.result.failed[name] = format_error(error)
        self.on_failed(error)

    def record_written(self, target: Path) -> None:
        self.result.written.append(target)
        self.on_written(target)

    def log_messages(self, job: Job, messages: Iterable[str]) -> None:
        """Log each message under the job's name, unless it has been logged already."""
        for line in (f"{job.name}: {message}" for message in messages):
            if line not in self._logged_lines:
                self._logged_lines.add(line)
                log_warning(line)

    def skip_if_current(self, target: Path, outputs: Outputs) -> bool:
        """Return whether `skip_existing` applies to `target`, and if so record it as skipped."""
        is_skipped = self.options.skip_existing and outputs.is_current(target)
        if is_skipped:
            self.result.skipped.append(target)
        return is_skipped

    def write_output(self, target: Path, content: bytes, outputs: Outputs) -> None:
        if is_standard_stream(target):
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            outputs.write(target, content)
            self.record_written(target)

    def _map_single_images(self, sources: JobSources) -> Iterator[Outcome]:
        for _, group in groupby(sources, lambda job: job.source in self.unmasked_sources):
            jobs = list(group)
            items = (WorkItem(job.name, sources[job]) for job in jobs)
            yield from self._map_items(self.get_worker(jobs[0]), items)

    def _map_items(self, worker: BatchWorker, items: Iterable[WorkItem]) -> Iterator[Outcome]:
        if self.options.cluster:
            items = map(WorkItem.with_file_contents, items)
        batches = iter_batches(items, worker.task.batch_size)
        return (outcome for outcomes in self.pool.map(worker, batches) for outcome in outcomes)

    def _unwrap_outcome(self, job: Job, outcome: Outcome) -> TaskResult[Any]:
        if isinstance(outcome, ItemError):
            raise outcome
        self.log_messages(job, (diagnostic.message for diagnostic in outcome.diagnostics))
        return outcome
