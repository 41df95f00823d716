"""Precomputed edge maps, from files or arrays: matches them to samples, and validates each set as a whole."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgehub._utils.concurrency import map_in_threads
from edgehub._utils.console import log_warning
from edgehub._utils.filesystem import PathLike, find_files
from edgehub.benchmark.sources import MapFunction, MapSource
from edgehub.datasets.base import Dataset, Sample, format_size
from edgehub.errors import InputError, UsageError, format_parameter, format_truncated_list
from edgehub.io.encoders import PngMetadata, read_png_metadata
from edgehub.io.errors import prefix_errors_with_path
from edgehub.io.images import ARRAY_SUFFIXES, IMAGE_SUFFIXES, extract_single_channel, read_array
from edgehub.io.outputs import read_provenance
from edgehub.scoring.external_maps import (
    MIN_INVERTED_MEAN,
    MapStatistics,
    infer_max_values,
    is_inverted,
    normalise_edge_map,
    validate_edge_map,
)
from edgehub.scoring.protocol import Protocol

MapCollection = PathLike | Iterable[Any]
"""A directory, an array or a tensor, or nested lists and dictionaries of these."""

_MAX_THIN_BLOCK_FRACTION = 0.01  # filled 3x3 blocks per nonzero pixel of a map that is already thin


class _MapProperties(NamedTuple):
    statistics: MapStatistics
    shape: tuple[int, ...]
    mean: float
    is_thin: bool
    is_zero_at_odd_indices: bool  # true of a ucm2, whose boundaries lie between the pixels


class _MapFile(NamedTuple):
    """A path that was parsed as `subdirectory/ID + tag + extension`."""

    path: Path
    subdirectory: str
    sample_id: str
    tag: str


class SavedMapSource(MapSource):
    """One set of precomputed maps.

    Args:
        metadata: The maps' PNG metadata, or just the row name.
        maps: A path or an array for each sample id.
        invert: Whether the maps are black on white.
        location: The directory or glob pattern of the maps, for messages.
    """

    def __init__(
        self, metadata: PngMetadata, maps: Mapping[str, Path | np.ndarray], invert: bool, location: str
    ) -> None:
        self.metadata, self.maps, self.invert, self.location = metadata, maps, invert, location
        self.settings = {"invert": invert}
        self._max_values: dict[np.dtype, int] = {}
        self._is_double_size = self._is_ucm2 = False

    def prepare(self, samples: Sequence[Sample], protocol: Protocol) -> float:
        ids = [sample.id for sample in samples]
        if missing := [sample_id for sample_id in ids if sample_id not in self.maps]:
            raise InputError(f"{self.location} has no map for {format_truncated_list(missing)}")
        properties = dict(zip(ids, map_in_threads(self._measure_map, ids), strict=True))
        statistics = {sample_id: entry.statistics for sample_id, entry in properties.items()}
        if self.metadata.trained_on is None:
            self._max_values = infer_max_values(statistics, self.location)
        else:  # edgehub wrote the maps, so they use the full range of their dtype
            self._max_values = {entry.dtype: entry.candidate_max_values[-1] for entry in statistics.values()}
        self._is_double_size = properties[ids[0]].shape == _get_ucm2_shape(samples[0].read_image().shape)
        self._is_ucm2 = self._is_double_size and all(
            entry.is_zero_at_odd_indices for entry in properties.values()
        )
        self.has_thin_lines = all(entry.is_thin for entry in properties.values())
        self._check_polarity(samples, properties)
        if self._is_double_size:
            log_warning(
                f"{self.location}: the maps are Berkeley's double-size ucm2, so they are subsampled by 2 and "
                "NMS is skipped"
            )
            self.metadata = replace(self.metadata, thin=True)
        if protocol.nms and not self.metadata.thin and self.has_thin_lines:
            log_warning(
                f"the maps of {self.location} are already thin, and NMS can lower their score: "
                f"consider {format_parameter('nms', False, flag='--no-nms')}"
            )
        return nan

    def get_map_function(self, sample: Sample) -> MapFunction:
        edges = self._read_normalised(sample.id)
        return partial(_match_image_size, self._describe_map(sample.id), edges, self._is_double_size)

    def read_ucm2(self, sample: Sample) -> np.ndarray | None:
        return self._read_normalised(sample.id) if self._is_ucm2 else None

    def _describe_map(self, sample_id: str) -> str:
        stored = self.maps[sample_id]
        return str(stored) if isinstance(stored, Path) else f"the map of {sample_id}"

    def _read_values(self, sample_id: str) -> np.ndarray:
        stored = self.maps[sample_id]
        with prefix_errors_with_path(self._describe_map(sample_id)):
            return validate_edge_map(read_array(stored) if isinstance(stored, Path) else stored)

    def _read_normalised(self, sample_id: str) -> np.ndarray:
        values = self._read_values(sample_id)
        return normalise_edge_map(values, self._max_values[values.dtype], self.invert)

    def _measure_map(self, sample_id: str) -> _MapProperties:
        values = self._read_values(sample_id)
        statistics = MapStatistics.from_values(values)
        foreground = (values != (statistics.maximum if self.invert else 0)).view(np.uint8)
        block_count = cv2.countNonZero(cv2.erode(foreground, np.ones((3, 3), np.uint8), borderValue=0))
        return _MapProperties(
            statistics=statistics,
            shape=values.shape,
            mean=values.mean(),
            is_thin=block_count <= _MAX_THIN_BLOCK_FRACTION * foreground.sum(),
            is_zero_at_odd_indices=not foreground[1::2, 1::2].any(),
        )

    def _check_polarity(self, samples: Sequence[Sample], properties: Mapping[str, _MapProperties]) -> None:
        def is_map_inverted(sample: Sample) -> bool | None:
            entry = properties[sample.id]
            mean = entry.mean / self._max_values[entry.statistics.dtype]
            if (1 - mean if self.invert else mean) < MIN_INVERTED_MEAN:
                return False  # avoids reading the files again
            image, annotations = sample.read()
            return is_inverted(self.get_map_function(sample)(image), annotations)

        inverted_by_id = dict(zip(properties, map_in_threads(is_map_inverted, samples), strict=True))
        if not (inverted_ids := [sample_id for sample_id, inverted in inverted_by_id.items() if inverted]):
            return
        polarity = "white on black" if self.invert else "black on white"
        if False in inverted_by_id.values():
            raise InputError(
                f"the maps of {format_truncated_list(inverted_ids)} in {self.location} are {polarity}, "
                "unlike the others"
            )
        action = "omit" if self.invert else "add"
        raise InputError(
            f"the maps of {self.location} are {polarity}: {action} {format_parameter('invert', True)}"
        )


def _get_ucm2_shape(image_shape: tuple[int, ...]) -> tuple[int, int]:
    return 2 * image_shape[0] + 1, 2 * image_shape[1] + 1


def _match_image_size(name: str, edges: np.ndarray, is_double_size: bool, image: np.ndarray) -> np.ndarray:
    """Check a map's size against its image, and subsample a ucm2 as the Berkeley benchmark does."""
    if edges.shape != (_get_ucm2_shape(image.shape) if is_double_size else image.shape[:2]):
        message = f"{name} is {format_size(edges.shape)}, but its image is {format_size(image.shape)}"
        raise InputError(f"{message}, and the first map is a double-size ucm2" if is_double_size else message)
    return np.ascontiguousarray(edges[2::2, 2::2]) if is_double_size else edges


def load_saved_sources(
    maps: MapCollection, dataset: Dataset, samples: Sequence[Sample], invert: bool
) -> list[SavedMapSource]:
    """Return one source for each set of maps in the `maps` argument of `edgehub.score`."""
    load_sources = partial(load_saved_sources, dataset=dataset, samples=samples, invert=invert)
    if isinstance(maps, str | os.PathLike):
        return _load_directory(Path(maps).expanduser(), dataset, samples, invert)

    if isinstance(maps, Mapping):
        if all(map(_is_array, maps.values())):
            arrays = {str(sample_id): edges for sample_id, edges in maps.items()}
            return [SavedMapSource(PngMetadata("arrays"), arrays, invert, "the dictionary")]
        sources = []
        for row_name, row_maps in maps.items():
            for source in load_sources(row_maps):
                source.metadata = replace(source.metadata, detector=str(row_name))
                sources.append(source)
        return sources

    if not isinstance(maps, Iterable) or isinstance(maps, bytes) or getattr(maps, "ndim", 2) < 2:
        raise UsageError(f"maps must be directories or (H, W) arrays, got a {type(maps).__name__}")
    items = [maps] if getattr(maps, "ndim", 0) == 2 else list(maps)
    if not (items and all(map(_is_array, items))):
        return [source for item in items for source in load_sources(item)]
    if len(items) != len(samples):
        raise InputError(
            f"got {len(items)} maps for {len(samples)} images; pass a dictionary by id, or set "
            f"{format_parameter('limit')}"
        )
    return load_sources({sample.id: edges for sample, edges in zip(samples, items, strict=True)})


def _is_array(value: Any) -> bool:
    return getattr(value, "ndim", 0) >= 2 or hasattr(value, "__array_interface__")


def _load_directory(
    directory: Path, dataset: Dataset, samples: Sequence[Sample], invert: bool
) -> list[SavedMapSource]:
    """Return one source per naming pattern, such as `ID.png`, `ID.fdc.png`, `ID_fuse.mat` or `fdc/ID.png`."""
    if not directory.is_dir():
        raise UsageError(f"{directory}: no such directory")
    selected_ids = {sample.id for sample in samples}
    dataset_ids = {sample.id for sample in dataset.list_available_samples()}
    files_by_tag: dict[str, list[_MapFile]] = defaultdict(list)
    unmatched = []
    for path in find_files(directory, ARRAY_SUFFIXES):
        if (file := _parse_map_path(path, directory, dataset_ids)) is None:
            unmatched.append(path.relative_to(directory))
        elif file.sample_id in selected_ids:
            files_by_tag[file.tag].append(file)
    if unmatched:
        log_warning(f"{dataset.name} has no image for {format_truncated_list(unmatched)} in {directory}")

    map_sets: dict[str, dict[str, Path]] = {}
    for files in files_by_tag.values():
        map_sets |= _group_map_files(directory, files)
    if len(map_sets) > 1:  # `edgehub detect` writes its maps next to the input images
        only_maps = {name: paths for name, paths in map_sets.items() if not _are_input_images(paths, samples)}
        map_sets = only_maps or map_sets
    return [
        SavedMapSource(_read_common_metadata(paths.values(), location), paths, invert, location)
        for location, paths in (map_sets or {str(directory): {}}).items()
    ]


def _parse_map_path(path: Path, directory: Path, ids: Collection[str]) -> _MapFile | None:
    """Find the longest sample id in a path under `directory`, or return None."""
    parts = path.relative_to(directory).with_suffix("").parts
    for depth in range(len(parts)):
        name = "/".join(parts[depth:])
        for end in reversed([match.start() for match in re.finditer(r"[._-](?=[^/]*$)|$", name)]):
            if name[:end] in ids:
                tag = name[end:]
                # In a name such as `ID.jpg.fdc.png`, the input's extension is not part of the tag.
                input_suffix = "." + tag.split(".")[1] if tag.startswith(".") else ""
                if input_suffix.lower() in IMAGE_SUFFIXES:
                    tag = tag.removeprefix(input_suffix)
                return _MapFile(path, "/".join(parts[:depth]), name[:end], tag)
    return None


def _group_map_files(directory: Path, files: Sequence[_MapFile]) -> dict[str, dict[str, Path]]:
    """Split files with the same tag into the fewest sets in which each sample id is unique.

    Returns:
        Each set's paths by sample id, keyed by the set's directory or glob pattern.
    """
    for by_subdirectory, by_suffix in ((False, False), (True, False), (True, True)):
        map_sets: dict[str, dict[str, Path]] = defaultdict(dict)
        for file in files:
            pattern = file.tag + (file.path.suffix if by_suffix else "")
            location = Path(
                directory, file.subdirectory if by_subdirectory else "", pattern and f"*{pattern}"
            )
            map_sets[str(location)][file.sample_id] = file.path
        if sum(map(len, map_sets.values())) == len(files):
            return map_sets
    grouped_paths = {path for paths in map_sets.values() for path in paths.values()}
    duplicate_id = next(file.sample_id for file in files if file.path not in grouped_paths)
    duplicates = [file.path for file in files if file.sample_id == duplicate_id]
    raise InputError(f"{format_truncated_list(duplicates)} are maps of the same image; keep one")


def _are_input_images(paths: Mapping[str, Path], samples: Sequence[Sample]) -> bool:
    """Return whether the first file of a set is one of the dataset's images, or is in colour."""
    path = next(iter(paths.values()))
    if any(isinstance(sample.image, Path) and sample.image.resolve() == path.resolve() for sample in samples):
        return True
    with suppress(InputError):
        return extract_single_channel(read_array(path)) is None
    return False


def _read_common_metadata(paths: Collection[Path], location: str) -> PngMetadata:
    """Return the PNG metadata that all files share, or metadata with only `location` as the name."""
    metadata = {read_png_metadata(path) if path.suffix == ".png" else None for path in paths}
    settings = set()
    if None in metadata:  # provenance records identify the settings of files that have no PNG metadata
        settings = {records[-1].settings for path in paths if (records := read_provenance(path))}
    if len(metadata) > 1 or len(settings) > 1:
        raise InputError(f"{location} mixes maps that were made with different settings; regenerate them all")
    return next(iter(metadata), None) or PngMetadata(location)
