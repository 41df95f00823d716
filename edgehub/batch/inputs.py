"""Expansion of input arguments (files, directories, globs and lists), and the matching of masks to inputs."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgehub._utils.console import log_warning
from edgehub._utils.filesystem import SkipReason, find_files, get_file_identity, read_text
from edgehub.errors import InputError, format_error, format_truncated_list
from edgehub.io.decoders import open_header
from edgehub.io.encoders import has_png_metadata
from edgehub.io.images import IMAGE_SUFFIXES
from edgehub.io.outputs import MANIFEST_NAME, read_provenance
from edgehub.io.video.containers import VIDEO_SUFFIXES

STANDARD_STREAM = "-"
_LIST_SUFFIXES = (".txt", ".lst")
_CHARACTERS_REPLACED_BY_BROWSERS = re.compile(r'["*/:<>?\\|~%]|^[\s.]')


@dataclass
class InputSet:
    """The files that the input arguments expand to."""

    arguments: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    list_files: list[Path] = field(default_factory=list)
    roots: list[Path] = field(default_factory=list)
    """The directories whose structure an output directory mirrors."""
    failed: dict[str, str] = field(default_factory=dict)
    """The error message for each argument or directory that could not be expanded."""
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """The other files in the directories and patterns, by the reason for ignoring them."""
    is_multiple: bool = False
    """Whether the arguments could match more than one file."""

    def add_arguments(self, arguments: Iterable[str]) -> None:
        for index, argument in enumerate(arguments):
            self.is_multiple |= index > 0
            self.arguments.append(argument)
            try:
                self._add_argument(argument)
            except (InputError, OSError) as error:
                self._record_failure(argument, error)
        # A shell that expands *.png also passes the outputs of an earlier run, which extend an input's name.
        names = {name for path in self.files for name in (str(path), os.path.splitext(path)[0])}
        candidates = {path for path in self.files if names.intersection(_iter_name_prefixes(path))}
        unique_files = {os.path.abspath(path): path for path in self.files}.values()
        self.files = self._exclude_earlier_outputs(unique_files, candidates)

    def exclude_masks(self, masks: Iterable[Path]) -> None:
        """Remove mask files that a directory or a pattern matched."""
        if self.is_multiple and (identities := set(map(get_file_identity, masks))):
            for path in [path for path in self.files if get_file_identity(path) in identities]:
                self.files.remove(path)
                self._record_ignored(path, "the mask")

    def _record_failure(self, name: object, error: Exception) -> None:
        self.failed[str(name)] = format_error(error)

    def _record_ignored(self, path: Path, reason: str) -> None:
        if reason is SkipReason.UNSUPPORTED_SUFFIX and path.suffix.lower() in VIDEO_SUFFIXES:
            reason = "a video, which is read only if it is named"
        if path.name != MANIFEST_NAME:
            self.passed_over[str(reason)].append(path)

    def _add_argument(self, argument: str) -> None:
        path = Path(argument)
        if path.is_dir():
            matches = find_files(path, IMAGE_SUFFIXES, self._record_failure, self._record_ignored)
            self._add_matches(argument, path, matches)
        elif path.suffix.lower() in _LIST_SUFFIXES and path.is_file() and not _is_image(path):
            self._add_list_file(path)
        elif not path.exists() and glob.has_magic(argument):
            root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
            self._add_matches(argument, root, self._expand_glob(argument))
        else:
            self.files.append(path)
            self.roots.append(path.parent)

    def _expand_glob(self, pattern: str) -> Iterator[Path]:
        for path in map(Path, sorted(glob.glob(pattern, recursive=True))):
            if path.is_dir():
                continue
            if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
                yield path
            else:
                self._record_ignored(path, SkipReason.UNSUPPORTED_SUFFIX)

    def _add_matches(self, argument: str, root: Path, matches: Iterable[Path]) -> None:
        self.is_multiple = True
        paths = list(matches)
        images = self._exclude_earlier_outputs(paths, set(paths))
        if not images:
            detail = ", only files that edgehub wrote" if paths else ""
            raise InputError(f"{argument}: no images found{detail}")
        self.files += images
        self.roots.append(root)

    def _exclude_earlier_outputs(self, paths: Iterable[Path], candidates: set[Path]) -> list[Path]:
        inputs = []
        for path in paths:
            if path in candidates and _is_edgehub_output(path):
                self.passed_over["written by edgehub"].append(path)
            else:
                inputs.append(path)
        return inputs

    def _add_list_file(self, list_file: Path) -> None:
        """Add the path on each line, relative to the list's directory or else to the working directory."""
        self.is_multiple = True
        self.list_files.append(list_file)
        initial_count = len(self.files)
        for line in read_text(list_file).splitlines():
            if not (name := line.strip().strip('"')):
                continue
            try:
                os.fsencode(name)
            except UnicodeEncodeError:  # an ASCII locale, in which file names are still UTF-8
                name = os.fsdecode(name.encode())
            candidates = [
                directory / spelling
                for spelling in (name, name.replace("\\", "/"))
                for directory in (list_file.parent, Path())
            ]
            path = next(filter(os.path.exists, candidates), None)
            if path is None and name.startswith("#"):
                self.passed_over[f"a comment in {list_file}"].append(Path(name))
            else:
                path = path or candidates[0]
                self.files.append(path)
                self.roots.append(path.parent)
        if len(self.files) == initial_count:
            raise InputError(f"{list_file} lists no images")


def is_standard_stream(path: Path) -> bool:
    return str(path) == STANDARD_STREAM


def sanitise_stem(image_path: Path) -> str:
    """Return the stem without the characters that a browser would replace in a download's name."""
    return _CHARACTERS_REPLACED_BY_BROWSERS.sub("_", image_path.stem)


def get_mask_name(image_path: Path) -> str:
    return f"{sanitise_stem(image_path)}.mask.png"


def find_unmasked_inputs(mask: Path, inputs: Sequence[Path]) -> frozenset[Path]:
    """Return the inputs that `mask` does not apply to.

    A mask that is named after an input applies only to that input; among several of that name, to the one in
    the mask's directory. A mask of any other name applies to all inputs.
    """
    matches = [path for path in inputs if mask.name in (get_mask_name(path), f"{path.stem}.mask.png")]
    siblings = [path for path in matches if get_file_identity(path.parent) == get_file_identity(mask.parent)]
    masked = siblings or matches or inputs
    unmasked = frozenset(inputs).difference(masked)
    if unmasked:
        log_warning(f"{mask} masks only {format_truncated_list(masked)}; rename it to mask every image")
    return unmasked


def _is_edgehub_output(path: Path) -> bool:
    return bool((path.suffix == ".png" and has_png_metadata(path)) or read_provenance(path))


def _iter_name_prefixes(path: Path) -> Iterator[str]:
    """Yield x/a.page2 and x/a for x/a.page2.fdc.png."""
    name = os.path.splitext(path)[0]
    while (prefix := os.path.splitext(name)[0]) != name:
        name = prefix
        yield name


def _is_image(path: Path) -> bool:
    with suppress(Exception), path.open("rb") as file:
        return bool(open_header(file).mode)
    return False
