"""The `detect`, `sketch` and `outline` commands, with the arguments and the reporting that they share."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from edgehub._utils.console import escape_control_characters, log_warning, logger, print_path
from edgehub.cli.from_records import add_options
from edgehub.cli.options import complete_detector_name
from edgehub.errors import EdgehubError, format_error, format_truncated_list
from edgehub.options.detect import DETECT_RECORDS
from edgehub.options.outline import OUTLINE_RECORDS
from edgehub.options.sketch import SKETCH_RECORDS

Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT", help="Images, directories, globs, .txt lists or videos; - is stdin."),
]
_DETECTOR_OPTION = typer.Option(
    "--detector",
    "-d",
    metavar="NAME",
    autocompletion=complete_detector_name,
    help="name, name:key=value,..., model.onnx:... or file.py:Class.",
)
Detector = Annotated[str, _DETECTOR_OPTION]
OptionalDetector = Annotated[str | None, _DETECTOR_OPTION]
Output = Annotated[
    str | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="A file for one input, or a directory; - is stdout. Default: beside each input.",
    ),
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format", metavar="EXT", help="png, tif, svg, pdf, dxf, csv or another of `edgehub list`."
    ),
]


def run_batch_command(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """Call a function such as `detect_files`, report its progress, and exit."""
    result = function(*arguments, on_written=print_path, on_failed=_log_failure, **options)
    for reason, paths in result.passed_over.items():
        log_warning(f"{len(paths)} passed over ({reason}): {format_truncated_list(paths)}")
    if result.skipped:
        log_warning(f"{len(result.skipped)} skipped, as their outputs are up to date")
    if result.failed and len(result.failed) + len(result.written) + len(result.skipped) > 1:
        failed_names = format_truncated_list(list(result.failed), 10)
        log_warning(f"{len(result.written)} written, {len(result.failed)} failed: {failed_names}")
    raise typer.Exit(1 if result.failed else 0)


def _log_failure(error: EdgehubError) -> None:
    logger.error("%s", escape_control_characters(format_error(error)), exc_info=error)


@add_options(*DETECT_RECORDS)
def detect_command(
    inputs: Inputs,
    detector: Detector = "fdc",
    output: Output = None,
    file_format: Format = None,
    **options: Any,
) -> None:
    """Detect the edges in images. Writes photo.fdc.png beside photo.jpg, and prints its path.

    Example: edgehub detect -d fdc-contour photos/ -o edges/ --thin --threshold auto
    """
    from edgehub.batch.api import detect_files

    run_batch_command(detect_files, inputs, detector, output=output, file_format=file_format, **options)


@add_options(*SKETCH_RECORDS)
def sketch_command(
    inputs: Inputs,
    detector: OptionalDetector = None,
    output: Output = None,
    file_format: Format = None,
    **options: Any,
) -> None:
    """Draw images with weighted strokes and hatching. Writes photo.sketch.png beside photo.jpg.

    --page and --pen, or --size, set the drawing's scale, independently of the photo's resolution.
    The default detector is fdc; --style colouring has one with open weights.

    Example: edgehub sketch photo.jpg -o plot.svg --page a4 --pen 0.3mm --detail 0.7 --pens 2
    """
    from edgehub.batch.api import sketch_files

    run_batch_command(sketch_files, inputs, detector, output=output, file_format=file_format, **options)


@add_options(*OUTLINE_RECORDS)
def outline_command(
    inputs: Inputs,
    detector: Detector = "fdc",
    output: Output = None,
    file_format: Format = None,
    **options: Any,
) -> None:
    """Segment images into closed shapes, to cut, count or measure. Writes logo.outline.svg beside logo.png.

    svg and pdf are filled, and dxf is for cutting. csv is a table, and -o NAME.csv is one table for all
    inputs. geojson has the shapes with their measurements. tif, png and npy are label images.

    Example: edgehub outline part.png -o part.dxf --fit 80mm --offset 0.1mm
    """
    from edgehub.batch.api import outline_files

    run_batch_command(outline_files, inputs, detector, output=output, file_format=file_format, **options)
