"""Writes the `*_bdry.txt` files that yun-liu/plot-edge-pr-curves and Dollár's `edgesEvalPlot` read."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgehub._utils.filesystem import sanitise_file_names
from edgehub.benchmark.reports.captions import format_footer
from edgehub.benchmark.results import RunRecord
from edgehub.io.outputs import Outputs

_FILE_SUFFIXES = (
    "_bdry.txt",  # these two are for plot-edge-pr-curves, and have no threshold column
    "_bdry_thr.txt",
    "-eval/eval_bdry.txt",
    "-eval/eval_bdry_thr.txt",
    "-eval/eval_bdry_img.txt",
    "-eval/protocol.txt",
)


def reserve_bdry_files(
    directory: Path,
    record: RunRecord,
    marks_by_row: Mapping[str, Sequence[str]],
    input_files: Iterable[Path],
    force: bool,
) -> list[tuple[Outputs, list[Path]]]:
    """Check each row's files against the overwrite policy, and return its `Outputs` and paths.

    The files contain only numbers, so the marks are added to the file names, which the scripts use as legend
    labels. Each row has its own provenance key, so several runs can share a directory.
    """
    stems = sanitise_file_names("-".join([name, *marks]) for name, marks in marks_by_row.items())
    reservations = []
    for stem, (name, marks) in zip(stems, marks_by_row.items(), strict=True):
        outputs = Outputs(record.compute_provenance_key({name: marks}), input_files, force)
        paths = [directory / f"{stem}{suffix}" for suffix in _FILE_SUFFIXES]
        outputs.claim(*paths)
        reservations.append((outputs, paths))
    return reservations


def write_bdry_files(directory: Path, record: RunRecord, input_files: Iterable[Path], force: bool) -> None:
    """Write the files of every row that did not fail."""
    marks_by_row = {result.detector: result.marks for result in record.scored_results}
    reservations = reserve_bdry_files(directory, record, marks_by_row, input_files, force)
    for result, (outputs, paths) in zip(record.scored_results, reservations, strict=True):
        contents = [
            _format_rows([result.eval_bdry[1:]]),
            _format_rows(point[1:] for point in result.curve),
            _format_rows([result.eval_bdry]),
            _format_rows(result.curve),
            _format_rows((number, *point) for number, point in enumerate(result.images, 1)),
            "".join(f"{line}\n" for line in format_footer(record)),
        ]
        for path, content in zip(paths, contents, strict=True):
            outputs.write(path, content)


def _format_rows(rows: Iterable[Sequence[float]]) -> str:
    return "".join(" ".join(f"{value:10g}" for value in row) + "\n" for row in rows)
