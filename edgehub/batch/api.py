"""`edgehub.detect_files`, `edgehub.sketch_files` and `edgehub.outline_files`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgehub._utils.filesystem import PathLike
from edgehub.api.detect import DetectTask
from edgehub.batch.execution import BatchResult
from edgehub.batch.runner import run_batch
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike
from edgehub.errors import EdgehubError
from edgehub.options.common import BatchOptions
from edgehub.options.detect import DETECT_RECORDS
from edgehub.options.outline import OUTLINE_RECORDS
from edgehub.options.records import accepts_options
from edgehub.options.sketch import SKETCH_RECORDS


@accepts_options(*DETECT_RECORDS)
def detect_files(
    inputs: PathLike | Iterable[PathLike],
    detector: DetectorLike = DEFAULT_DETECTOR,
    *,
    output: PathLike | None = None,
    file_format: str | None = None,
    on_written: Callable[[Path], None] = lambda path: None,
    on_failed: Callable[[EdgehubError], None] = lambda error: None,
    **options: Any,
) -> BatchResult:
    """Run `edgehub detect` on files. An input that fails is recorded, and the rest are still processed.

    Args:
        inputs: Images, stacks, videos, directories, glob patterns or list files.
        detector: Anything that `edgehub.load` accepts.
        output: A file for one input, or a directory. By default, each output is written beside its input.
        file_format: A format of `edgehub.list`, if `output` has no file extension. The default is "png".
        on_written: Called with each file's path as it is written.
        on_failed: Called with each input's error as it fails.

    Returns:
        The files that were `written`, `skipped`, `failed` and `passed_over`.

    Raises:
        UsageError: An option is invalid or has no effect, or the file `output` may not be overwritten.

    Examples:
        >>> [path.name for path in edgehub.detect_files("photo.jpg", "canny", output="maps/").written]
        ['photo.canny.png']
    """
    batch_options = BatchOptions.pop_from(options)
    task = replace(DetectTask.from_options(detector, options), steady=batch_options.steady)
    return run_batch(task, inputs, output, file_format, batch_options, on_written, on_failed)


@accepts_options(*SKETCH_RECORDS)
def sketch_files(
    inputs: PathLike | Iterable[PathLike],
    detector: DetectorLike | None = None,
    *,
    output: PathLike | None = None,
    file_format: str | None = None,
    on_written: Callable[[Path], None] = lambda path: None,
    on_failed: Callable[[EdgehubError], None] = lambda error: None,
    **options: Any,
) -> BatchResult:
    """Run `edgehub sketch` on files. An input that fails is recorded, and the rest are still processed.

    Args:
        inputs: Images, stacks, videos, directories, glob patterns or list files.
        detector: Anything that `edgehub.load` accepts. The default is that of `edgehub.sketch`.
        output: A file for one input, or a directory. By default, each output is written beside its input.
        file_format: A format of `edgehub.list`, if `output` has no file extension. The default is "png".
        on_written: Called with each file's path as it is written.
        on_failed: Called with each input's error as it fails.

    Returns:
        The files that were `written`, `skipped`, `failed` and `passed_over`.

    Raises:
        UsageError: An option is invalid or has no effect, or the file `output` may not be overwritten.

    Examples:
        >>> [path.name for path in edgehub.sketch_files("photo.jpg", "fdc-tiny", file_format="svg").written]
        ['photo.sketch.svg']
    """
    from edgehub.api.sketch import SketchTask

    batch_options = BatchOptions.pop_from(options)
    task = SketchTask.from_options(detector, options)
    return run_batch(task, inputs, output, file_format, batch_options, on_written, on_failed)


@accepts_options(*OUTLINE_RECORDS)
def outline_files(
    inputs: PathLike | Iterable[PathLike],
    detector: DetectorLike = DEFAULT_DETECTOR,
    *,
    output: PathLike | None = None,
    file_format: str | None = None,
    on_written: Callable[[Path], None] = lambda path: None,
    on_failed: Callable[[EdgehubError], None] = lambda error: None,
    **options: Any,
) -> BatchResult:
    """Run `edgehub outline` on files. An input that fails is recorded, and the rest are still processed.

    Args:
        inputs: Images, stacks, videos, directories, glob patterns or list files.
        detector: Anything that `edgehub.load` accepts. Only photos need it.
        output: A file for one input, a CSV file for any number, or a directory. Default: beside each input.
        file_format: A format of `edgehub.list`, if `output` has no file extension. The default is "svg".
        on_written: Called with each file's path as it is written.
        on_failed: Called with each input's error as it fails.

    Returns:
        The files that were `written`, `skipped`, `failed` and `passed_over`.

    Raises:
        UsageError: An option is invalid or has no effect, or the file `output` may not be overwritten.

    Examples:
        >>> [path.name for path in edgehub.outline_files("photo.jpg").written]
        ['photo.outline.svg']
    """
    from edgehub.api.outline import OutlineTask

    batch_options = BatchOptions.pop_from(options)
    task = OutlineTask.from_options(detector, options)
    return run_batch(task, inputs, output, file_format, batch_options, on_written, on_failed)
