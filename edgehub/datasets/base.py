"""`Dataset` and `Sample`: the interface that every dataset implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

import numpy as np

from edgehub._utils.concurrency import map_in_threads
from edgehub._utils.console import log_warning
from edgehub._utils.validation import validate_arguments
from edgehub.datasets.annotations import (
    EXACT,
    AnnotationKind,
    ExactAnnotations,
    infer_annotation_kind,
    read_annotations,
    read_objects,
    read_regions,
)
from edgehub.errors import InputError, UsageError, check_range, format_parameter, make_unknown_name_error
from edgehub.imaging import intensity
from edgehub.io.images import decode_first_page, read_image

_BIT_DEPTH_PROBE_COUNT = 8


@dataclass(frozen=True)
class Sample:
    """One image and its annotations.

    Attributes:
        id: The sample's name, unique within the dataset.
        image: A path, or a function that returns an array.
        annotations: One path per annotator, or a function that returns a boolean array, (annotators, H, W).
        regions: A function that returns non-negative integer labels, (annotators, H, W), for the region
            benchmark. It is not needed if the annotation files contain regions.
    """

    id: str
    image: Path | Callable[[], np.ndarray]
    annotations: Sequence[Path] | Callable[[], np.ndarray]
    regions: Callable[[], np.ndarray] | None = field(default=None, kw_only=True, repr=False)
    # `Dataset.select` sets these, so that all samples of a dataset are read with the same options.
    range: intensity.RangeOption = field(default=None, kw_only=True, repr=False)
    annotation_kind: AnnotationKind | None = field(default=None, kw_only=True, repr=False)
    exact: bool = field(default=False, kw_only=True, repr=False)  # the annotations are never thinned

    @property
    def annotation_files(self) -> list[Path]:
        """The annotation paths. The list is empty if `annotations` is a function."""
        return [] if callable(self.annotations) else [*map(Path, self.annotations)]

    def read_image(self) -> np.ndarray:
        """Read the image, as `edgehub.read_image` does, with the dataset's intensity range."""
        return read_image(self.image() if callable(self.image) else self.image, range=self.range)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Read the image and its boundary annotations.

        Returns:
            The image, (H, W) or (H, W, 3), and a boolean array, (annotators, H, W).

        Raises:
            InputError: If a file is unreadable, or an annotation differs in size from the image.
        """
        image = self.read_image()
        if callable(self.annotations):
            layers = {f"the annotation of {self.id}": np.array(self.annotations(), bool, ndmin=3)}
        else:
            layers = {
                str(path): read_annotations(path, self.annotation_kind) for path in self.annotation_files
            }
        for name, layer in layers.items():
            if layer.shape[1:] != image.shape[:2]:
                image_name = "its image" if callable(self.image) else self.image
                raise InputError(
                    f"{name} is {format_size(layer.shape[1:])}, "
                    f"but {image_name} is {format_size(image.shape)}"
                )
        annotations = np.concatenate(list(layers.values()))
        return image, annotations.view(ExactAnnotations) if self.exact else annotations

    def read_regions(self) -> np.ndarray:
        """Read each annotator's segmentation.

        Returns:
            Non-negative integer labels, (annotators, H, W).

        Raises:
            InputError: If the annotations contain only boundaries.
        """
        if self.regions:
            return np.array(self.regions(), ndmin=3)
        if callable(self.annotations):
            raise InputError(f"the annotation of {self.id} contains lines, but no regions")
        return np.concatenate([read_regions(path, self.annotation_kind) for path in self.annotation_files])

    def read_objects(self) -> list[np.ndarray]:
        """Read the objects in each annotator's mask or label image.

        Returns:
            One int32 array, (H, W), per mask or label image, with 0 for the background. Other annotations
            contribute none.
        """
        if not (self.annotation_kind and self.annotation_kind.has_objects):
            return []
        layers = (read_objects(path, self.annotation_kind) for path in self.annotation_files)
        return [layer for layer in layers if layer is not None]


@dataclass(frozen=True)
class DatasetReadOptions:
    """How a dataset's files are read. `Dataset.select` infers the options that the user left unset."""

    range: intensity.IntensityRange | str = "auto"
    annotation_kind: AnnotationKind | None = None
    is_resolved: bool = False

    def describe_settings(self) -> list[str]:
        """Return the options as they are stored in results, such as ["annotations regions"]."""
        annotations = [f"annotations {self.annotation_kind}"] if self.annotation_kind else []
        return intensity.format_range_settings(self.range) + annotations


class Dataset(ABC):
    """The base class of datasets. A subclass implements `samples`.

    Args:
        root: The directory that matched one of the `DatasetSpec`'s layouts.
    """

    splits: tuple[str, ...] = ("test",)
    """The split names. The first is scored by default. Training never reads one that starts with "test"."""
    max_dist: float = 0.0075
    """The matching tolerance, as a fraction of the image diagonal."""
    sizes: Mapping[str, int] = MappingProxyType({})
    """The expected image count of each split. Results on fewer images are marked as a subset."""
    caveat: str = ""
    """A note that is shown with every result."""
    published: Sequence[tuple] = ()
    """Published results on the first split, as (name, ODS, OIS, AP)."""
    name: str = ""
    """The registered name, which `load_dataset` sets."""
    has_official_annotations: bool = False
    """Whether a benchmark specifies how the annotations are read. If so, they are never thinned."""
    annotation_type: str | None = None
    """How the annotation files are read, as for `load_dataset`'s `annotations`, which overrides it. By
    default, it is inferred."""
    read_options: DatasetReadOptions = DatasetReadOptions()

    def __init__(self, root: Path) -> None:
        self.root = root

    @abstractmethod
    def samples(self, split: str) -> Iterable[Sample]:
        """Return the samples of a split.

        Args:
            split: One of `splits`.
        """

    @validate_arguments
    def select(self, split: str | None = None, limit: int | None = None) -> list[Sample]:
        """Return the samples of a split, sorted by id.

        Args:
            split: A name such as "test", a union such as "train+val", or "all". By default, the first of
                `splits`.
            limit: The maximum number of samples, from the start.

        Returns:
            Samples that share one intensity range and one annotation kind.

        Raises:
            UsageError: If `split` is unknown, or `limit` is below 1.
            InputError: If the split is empty, or its files cannot be paired or interpreted.
        """
        check_range("limit", 1 if limit is None else limit, 1)
        samples = self._list_samples(split)
        if not self.read_options.is_resolved:
            self.read_options = self._resolve_read_options(samples)
        kind = self.read_options.annotation_kind
        exact = self.has_official_annotations or kind == EXACT
        return [
            replace(sample, range=self.read_options.range, annotation_kind=kind, exact=exact or sample.exact)
            for sample in samples[:limit]
        ]

    @property
    def identity(self) -> str:
        """The name of this dataset in a detector's `trained_on`."""
        return self.name

    def matches_identity(self, identity: str) -> bool:
        """Return whether a name from a detector's `trained_on` refers to this dataset."""
        return identity == self.identity

    @property
    def training_split(self) -> str:
        """The union of the splits that training may use, or "" if there are only test splits."""
        return "+".join(sorted(split for split in self.splits if not split.startswith("test")))

    def parse_split(self, split: str | None) -> list[str]:
        """Return the names in a `split` argument of `select`."""
        names = list(self.splits) if split == "all" else (split or self.splits[0]).split("+")
        for name in names:
            if name not in self.splits:
                valid_names = dict.fromkeys([*self.splits, "all"])
                raise make_unknown_name_error(f"{self.name} split", name, valid_names)
        return list(dict.fromkeys(names))

    def includes_test(self, split: str) -> bool:
        """Return whether a `split` argument of `select` includes a test split."""
        return any(name.startswith("test") for name in self.parse_split(split))

    def list_available_samples(self) -> list[Sample]:
        """Return the samples of all splits, skipping any split whose files are missing."""
        samples: list[Sample] = []
        for split in self.splits:
            with suppress(InputError):
                samples += list(self.samples(split))
        return samples

    def list_files(self) -> list[Path]:
        """Return the paths of the list files, images and annotations, which no output may overwrite."""
        root = Path(getattr(self, "root", ""))
        paths = [root, *root.glob("*.lst")]
        for sample in self.list_available_samples():
            if not callable(sample.image):
                paths.append(Path(sample.image))
            paths += sample.annotation_files
        return paths

    def count_expected_images(self, split: str | None) -> int:
        """Return the image count of the complete split, including images that are missing locally."""
        ids = {name: {sample.id for sample in self.samples(name)} for name in self.parse_split(split)}
        missing_count = sum(max(0, self.sizes.get(name, 0) - len(ids[name])) for name in ids)
        return len(set().union(*ids.values())) + missing_count

    def overlaps_training_data(self, trained_on: Iterable[str], samples: Iterable[Sample]) -> bool:
        """Return whether any sample is in a split named in `trained_on`, such as "bsds500:train"."""
        training_ids: set[str] = set()
        for entry in trained_on:
            identity, split = entry.rsplit(":", 1) if ":" in entry else (entry, self.training_split)
            if self.matches_identity(identity):
                with suppress(ValueError):  # the split is unknown, or its files are missing
                    training_ids |= {sample.id for sample in self._list_samples(split or "all")}
        return any(sample.id in training_ids for sample in samples)

    def _list_samples(self, split: str | None) -> list[Sample]:
        samples_by_id: dict[str, Sample] = {}
        for name in self.parse_split(split):
            samples = list(self.samples(name))
            if not samples:
                raise InputError(f"{self.name} has no {name} images in {self.root}")
            for sample in samples:
                first = samples_by_id.setdefault(sample.id, sample)
                if isinstance(sample.image, Path) and first.image != sample.image:
                    raise InputError(f"{first.image} and {sample.image} have the same id, {sample.id}")
        return [samples_by_id[sample_id] for sample_id in sorted(samples_by_id)]

    def _parse_annotation_type(self, samples: list[Sample]) -> AnnotationKind | None:
        if self.annotation_type is None:
            return None
        declaration = f"{self.name} declares annotation_type={self.annotation_type!r}"
        try:
            kind = AnnotationKind.parse(self.annotation_type)
        except UsageError as error:
            raise InputError(f"{declaration}, but {error}") from error
        if (kind.has_objects or kind.threshold) and any(callable(sample.annotations) for sample in samples):
            raise InputError(f"{declaration}, which requires annotation files; a function returns boundaries")
        return kind

    def _resolve_read_options(self, samples: list[Sample]) -> DatasetReadOptions:
        kind = requested_kind = self.read_options.annotation_kind or self._parse_annotation_type(samples)
        if requested_kind or not self.has_official_annotations:
            paths = [path for sample in samples for path in sample.annotation_files]
            kind = infer_annotation_kind(paths, requested_kind, self.name)
        if kind:
            _log_inferred_kind(self.name, kind, requested_kind)
        value_range = self.read_options.range
        if value_range == "auto":
            value_range = infer_intensity_range(samples, self.name)
        return DatasetReadOptions(value_range, kind, is_resolved=True)


def _log_inferred_kind(dataset_name: str, kind: AnnotationKind, requested: AnnotationKind | None) -> None:
    dark_regions = format_parameter("annotations", "regions:dark")
    if kind.name == "cells" and kind != requested:
        log_warning(
            f"{dataset_name}: the annotations are read as cells, with one boundary along each black wall; "
            f"{dark_regions} keeps both sides of a wall"
        )
    elif not requested:
        log_warning(
            f"{dataset_name}: the annotations are read as {kind}; "
            f"set {format_parameter('annotations')} to override"
        )
    if kind.background == "light" and not (requested and requested.background):
        log_warning(f"{dataset_name}: the background is read as light; {dark_regions} overrides this")


def infer_intensity_range(samples: Sequence[Sample], source_name: str) -> intensity.IntensityRange | str:
    """Infer one range for the intensity normalisation of all high-bit-depth images."""

    def compute_statistics(sample: Sample) -> intensity.IntensityStatistics | None:
        with suppress(InputError):  # an unreadable image is reported when its sample is read
            image = decode_first_page(sample.image() if callable(sample.image) else sample.image)
            return intensity.compute_intensity_statistics(image)
        return None

    # Decoding a large 8-bit dataset twice is slow, so a few evenly spaced images decide whether to read all.
    probes = samples[:: max(1, len(samples) // _BIT_DEPTH_PROBE_COUNT)]
    probe_statistics = filter(None, map(compute_statistics, probes))
    if all(statistics.is_8_bit and not statistics.is_mask for statistics in probe_statistics):
        return "auto"
    all_statistics = filter(None, map_in_threads(compute_statistics, samples))
    value_range, message = intensity.select_common_range(all_statistics)
    if message:
        log_warning(f"{source_name}: {message}")
    return value_range


def format_size(shape: tuple[int, ...]) -> str:
    """Format an array shape (H, W, ...) as "WxH"."""
    return f"{shape[1]}x{shape[0]}"
