"""Custom datasets: a directory of images and annotations, or a list file of pairs."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edgehub._utils.console import log_warning
from edgehub._utils.filesystem import read_text
from edgehub.datasets.base import Dataset, Sample
from edgehub.datasets.pairing import pair_files
from edgehub.errors import InputError, format_truncated_list
from edgehub.io.outputs import compute_file_checksum

_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "photos", "jpegimages")
_ANNOTATION_DIRECTORY_NAMES = (
    "gt", "gts", "groundtruth", "ground_truth", "ground-truth", "edges", "edge_maps", "edge-maps",
    "boundaries", "annotations", "labels", "masks", "segmentations",
)  # fmt: skip
_SPLITS = ("test", "val", "train")
_IDENTITY_CHECKSUM_COUNT = 3


class CustomDataset(Dataset):
    """A dataset that is not registered, read from a directory or a list file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.name = path.resolve().name
        self._samples_by_split = _read_directory(path) if path.is_dir() else _read_list_file(path)
        self.splits = tuple(self._samples_by_split)

    def samples(self, split: str) -> list[Sample]:
        return self._samples_by_split[split]

    @property
    def identity(self) -> str:
        """The name and a few training image checksums, which survive renaming and added images."""
        samples = (sample for split in self.splits if split != "test" for sample in self.samples(split))
        checksums = sorted(_compute_image_checksums(samples)) or ["none"]
        padded = (checksums * _IDENTITY_CHECKSUM_COUNT)[:_IDENTITY_CHECKSUM_COUNT]
        return f"{self.name}@{'.'.join(padded)}"

    def matches_identity(self, identity: str) -> bool:
        name, separator, checksums = identity.rpartition("@")
        if not separator:
            return False
        if "." not in checksums:  # release 0.1.0 stored one hash of all ids, which any change invalidates
            return name == self.name
        return not self._image_checksums.isdisjoint(checksums.split("."))

    @cached_property
    def _image_checksums(self) -> set[str]:
        return _compute_image_checksums(self.list_available_samples())


def _compute_image_checksums(samples: Iterable[Sample]) -> set[str]:
    return {compute_file_checksum(sample.image)[:7] for sample in samples if isinstance(sample.image, Path)}


def _read_directory(root: Path) -> dict[str, list[Sample]]:
    """Return the samples of each split, from the first supported layout that matches."""
    if directories := _find_directory_pair(root):  # images/ or images/train/
        images, annotations = directories
        splits = [split for split in _SPLITS if (images / split).is_dir()]
        if not splits:
            return {"all": pair_files(images, annotations)}
        return _make_ids_unique({split: pair_files(images / split, annotations / split) for split in splits})

    nested = {split: _find_directory_pair(root / split) for split in _SPLITS if (root / split).is_dir()}
    if nested and all(nested.values()):  # train/images/
        return _make_ids_unique({split: pair_files(*pair) for split, pair in nested.items() if pair})

    prefixed = {split: pair for split in _SPLITS if (pair := _find_directory_pair(root, f"{split}_"))}
    if prefixed:  # train_images/
        return _make_ids_unique(
            {split: pair_files(*map(_skip_wrapper_directories, pair)) for split, pair in prefixed.items()}
        )

    if len(list_files := list(root.glob("*.lst"))) == 1:
        return _read_list_file(list_files[0])
    raise InputError(
        f"{root} is not a dataset: expected a directory named images next to one named gt, edges or labels, "
        "or one .lst file of pairs"
    )


def _make_ids_unique(samples_by_split: dict[str, list[Sample]]) -> dict[str, list[Sample]]:
    """Prefix a split's ids with its name if any of them occurs in an earlier split."""
    used_ids: set[str] = set()
    for split, samples in samples_by_split.items():
        if any(sample.id in used_ids for sample in samples):
            samples_by_split[split] = [replace(sample, id=f"{split}/{sample.id}") for sample in samples]
        used_ids |= {sample.id for sample in samples}
    return samples_by_split


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descend while a directory's only entry is another directory, as in train_imgs/imgs_all."""
    entries = [path for path in directory.iterdir() if not path.name.startswith(".")]
    return _skip_wrapper_directories(entries[0]) if len(entries) == 1 and entries[0].is_dir() else directory


def _find_directory_pair(root: Path, prefix: str = "") -> tuple[Path, Path] | None:
    """Return the image directory and the annotation directory in `root`, if it has both."""
    directories = sorted(path for path in root.iterdir() if path.is_dir())

    def find_directory(names: Iterable[str]) -> Path | None:
        matches = [path for path in directories if path.name.lower() in {prefix + name for name in names}]
        if len(matches) > 1:
            raise InputError(f"{matches[0]} and {matches[1]} are ambiguous; rename one, or use a list file")
        return matches[0] if matches else None

    images, annotations = find_directory(_IMAGE_DIRECTORY_NAMES), find_directory(_ANNOTATION_DIRECTORY_NAMES)
    return (images, annotations) if images and annotations else None


def _read_list_file(list_file: Path) -> dict[str, list[Sample]]:
    """Return a list file's samples as one split. Each repetition of an image adds an annotator."""
    annotations: dict[Path, list[Path]] = {}
    duplicate_entries = []
    for entry_number, row in _iter_rows(list_file):
        if len(row) == 3 and str(row[2]).replace(".", "", 1).isdigit():
            row = row[:2]  # HED's lists have a third column with a scale
        if len(row) != 2 or not all(isinstance(name, str) for name in row):
            raise InputError(
                f"{list_file}, entry {entry_number}: expected an image and an annotation, got {row}; "
                "quote names that contain spaces"
            )
        image, annotation = (_resolve_listed_path(list_file, name) for name in row)
        for path in (image, annotation):
            if not os.path.isfile(path):
                raise InputError(f"{list_file}, entry {entry_number}: {path}: no such file")
        if annotation in annotations.setdefault(image, []):
            duplicate_entries.append(entry_number)
        else:
            annotations[image].append(annotation)
    if duplicate_entries:
        log_warning(
            f"{list_file}: entry {format_truncated_list(duplicate_entries)} repeats an earlier pair, "
            "and is ignored"
        )
    if not annotations:
        raise InputError(f"{list_file} lists no pairs")

    are_stems_unique = len({image.stem for image in annotations}) == len(annotations)
    samples = [
        Sample(image.stem if are_stems_unique else _make_path_id(image, list_file), image, paths)
        for image, paths in annotations.items()
    ]
    is_test = "test" in re.split("[-_]", list_file.stem.lower())
    return {"test" if is_test else "all": samples}


def _make_path_id(image: Path, list_file: Path) -> str:
    path = image.relative_to(list_file.parent) if image.is_relative_to(list_file.parent) else image
    return "/".join(part for part in path.with_suffix("").parts if part not in ("..", path.anchor))


def _iter_rows(list_file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the fields of each entry of a text or JSON list file."""
    text = read_text(list_file)
    if re.match(r'\s*\[\s*[\[\]"]', text) or list_file.suffix.lower() == ".json":
        try:
            pairs = json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(f"{list_file} is not valid JSON: {error}") from error
        if not isinstance(pairs, list):
            raise InputError(f"{list_file}: expected a list of pairs, got a {type(pairs).__name__}")
        yield from enumerate((row if isinstance(row, list) else [row] for row in pairs), 1)
        return
    comment_lines = []
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        row = _split_fields(line, list_file)
        if line.startswith("#") and not os.path.isfile(_resolve_listed_path(list_file, row[0])):
            comment_lines.append(line_number)
        elif row:
            yield line_number, row
    if comment_lines:
        log_warning(
            f"{list_file}: line {format_truncated_list(comment_lines)} starts with # and names no file, "
            "so it is read as a comment"
        )


def _split_fields(line: str, list_file: Path) -> list[str]:
    delimiters = "\t;," if list_file.suffix.lower() == ".csv" else "\t"
    delimiter = next((character for character in delimiters if character in line), " ")
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [field.strip() for field in fields if field.strip()]


def _resolve_listed_path(list_file: Path, name: str) -> Path:
    return list_file.parent / name.replace("\\", "/")
