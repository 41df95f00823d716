"""Locates the root directory of a registered dataset."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from edgehub._utils.filesystem import PathLike, get_cache_directory
from edgehub.errors import UsageError, format_parameter
from edgehub.plugins.specs import DatasetSpec


def get_download_directory(spec: DatasetSpec) -> Path:
    return get_cache_directory() / "datasets" / spec.name


def find_dataset_root(spec: DatasetSpec, data_dir: PathLike | None = None) -> Path | None:
    """Return the first directory that matches one of the dataset's layouts, or None.

    Args:
        spec: The dataset.
        data_dir: The only directory to search. By default, `EDGEHUB_DATA` is searched, and then the cache.

    Raises:
        UsageError: If `data_dir` is not a directory.
    """
    if data_dir is None:
        locations = (os.environ.get("EDGEHUB_DATA"), get_download_directory(spec))
        search_directories = [Path(location).expanduser() for location in locations if location]
    else:
        search_directories = [Path(data_dir).expanduser()]
        if not search_directories[0].is_dir():
            raise UsageError(f"{format_parameter('data_dir', str(data_dir))}: no such directory")
    for directory in search_directories:
        for layout_path, marker_glob in spec.layouts:
            for root in _iter_candidate_roots(directory, PurePosixPath(layout_path).parts):
                if os.access(root, os.X_OK) and any(root.glob(marker_glob)):
                    return root
    return None


def _iter_candidate_roots(directory: Path, layout_parts: tuple[str, ...]) -> Iterator[Path]:
    """Yield the possible roots, if `directory` is on the layout's path or up to two levels above it."""
    for start in range(len(layout_parts) + 1):
        yield directory.joinpath(*layout_parts[start:])
    for subdirectory in sorted(directory.glob("*/")):
        for start in range(len(layout_parts) or 1):
            yield subdirectory.joinpath(*layout_parts[start:])


def format_dataset_hint(spec: DatasetSpec) -> str:
    """Return the instructions for obtaining a dataset manually."""
    source = f"download {spec.url}" if spec.url else spec.how_to_get
    return f"{source}, unpack it, and pass its directory as {format_parameter('data_dir')} or EDGEHUB_DATA"
