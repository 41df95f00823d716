"""Pairs images with annotation files by name."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from edgehub._utils.filesystem import find_files
from edgehub.datasets.annotations import read_boundary_images
from edgehub.datasets.base import Sample
from edgehub.errors import InputError, format_truncated_list
from edgehub.io.images import ARRAY_SUFFIXES, IMAGE_SUFFIXES


def pair_files(
    image_directory: Path,
    annotation_directory: Path,
    *,
    white_on_black: bool = False,
    ids: Sequence[str] | None = None,
) -> list[Sample]:
    """Pair `a.jpg` with `a.png`, `a.mat`, `a.1.png`, `a_2.png`, `a/1.png` or `annotator/a.png`.

    Args:
        image_directory: The directory of images, which is searched recursively.
        annotation_directory: The directory of annotations, which is searched recursively.
        white_on_black: Whether the annotations are known to be white lines on black.
        ids: The ids of one split, if the directories also contain other files.

    Raises:
        InputError: If an image or an annotation is missing.
    """
    images = _index_files_by_id(image_directory, IMAGE_SUFFIXES)
    annotations: dict[str, list[Path]] = {}
    unpaired = []
    for annotation_id, path in _index_files_by_id(annotation_directory, ARRAY_SUFFIXES).items():
        image_id = next((name for name in _list_candidate_ids(annotation_id) if name in images), None)
        if image_id is None:
            unpaired.append(path)
        else:
            annotations.setdefault(image_id, []).append(path)

    selected_ids = list(images) if ids is None else ids
    if missing := [image_id for image_id in selected_ids if image_id not in images]:
        raise InputError(f"{image_directory} is missing {format_truncated_list(missing)}")
    if unannotated := [images[image_id] for image_id in selected_ids if image_id not in annotations]:
        raise InputError(f"no annotation in {annotation_directory} for {format_truncated_list(unannotated)}")
    if unpaired and ids is None:
        raise InputError(f"no image in {image_directory} for {format_truncated_list(unpaired)}")

    samples = []
    for image_id in selected_ids:
        paths = annotations[image_id]
        samples.append(
            Sample(
                image_id, images[image_id], partial(read_boundary_images, paths) if white_on_black else paths
            )
        )
    return samples


def _index_files_by_id(directory: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Return the files under a directory, keyed by their relative path without the extension."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    paths: dict[str, Path] = {}
    for path in find_files(directory, suffixes):
        file_id = path.relative_to(directory).with_suffix("").as_posix()
        if paths.setdefault(file_id, path) != path:
            raise InputError(f"{paths[file_id]} and {path} have the same id, {file_id}; remove one")
    return paths


def _list_candidate_ids(annotation_id: str) -> list[str]:
    """Return the image ids that an annotation can belong to, in order of preference."""
    without_extension = annotation_id.rpartition(".")[0]
    without_number = re.sub(r"[._-]\d+$", "", annotation_id)
    without_tag = re.sub(r"(?i)[._-](gt|edges?|labels?|masks?|seg|annotator)\d*$", "", without_number)
    parent = annotation_id.rpartition("/")[0]
    without_annotator = annotation_id.partition("/")[2]
    return [annotation_id, without_extension, without_number, without_tag, parent, without_annotator]
