"""`edgehub.load_dataset`: resolves a name or a path to a dataset."""

import copy
from pathlib import Path

from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import validate_arguments
from edgehub.datasets.annotations import AnnotationKind
from edgehub.datasets.base import Dataset, DatasetReadOptions
from edgehub.datasets.custom import CustomDataset
from edgehub.datasets.storage import find_dataset_root, format_dataset_hint
from edgehub.errors import UnavailableError, UsageError, format_parameter
from edgehub.imaging.intensity import RangeOption, parse_range
from edgehub.plugins.registry import get_registry


@validate_arguments
def load_dataset(
    dataset: PathLike | Dataset,
    data_dir: PathLike | None = None,
    *,
    annotations: str | None = None,
    range: RangeOption = None,
) -> Dataset:
    """Open a dataset, downloading it if necessary.

    Args:
        dataset: A registered name, the directory or list file of a custom dataset, or a `Dataset`.
        data_dir: The directory of a registered dataset. By default, `EDGEHUB_DATA` and then the cache.
        annotations: How annotation images are read: "lines"; "regions"; "cells", for regions separated by
            walls; "exact", for lines that must not be thinned; or "lines:0.3", to threshold averaged
            annotators at that fraction of the maximum. "regions:dark" and "regions:light" also set the
            background. By default, one kind is inferred for the dataset, and logged.
        range: The stored values that map to black and white. By default, one intensity range is inferred for
            all images.

    Returns:
        The dataset. Its `select` returns samples, whose `read` returns an image and its annotations.

    Raises:
        UsageError: If the name or path is unknown, or `annotations` is set for an official dataset.
        UnavailableError: If a registered dataset is not found and cannot be downloaded.
        InputError: If a custom dataset's layout or list file is invalid.

    Examples:
        >>> image, annotations = edgehub.load_dataset("shapes").select("test")[0].read()
        >>> image.shape, annotations.shape
        ((240, 320, 3), (1, 240, 320))
    """
    options = DatasetReadOptions(
        parse_range(range), AnnotationKind.parse(annotations) if annotations else None
    )
    resolved = _resolve_dataset(dataset, data_dir)
    if annotations and resolved.has_official_annotations:
        raise UsageError(
            f"{resolved.name} has official annotations, so it does not accept "
            f"{format_parameter('annotations', annotations)}"
        )
    if options != DatasetReadOptions():
        resolved = copy.copy(resolved)
        resolved.read_options = options
    return resolved


def _resolve_dataset(dataset: PathLike | Dataset, data_dir: PathLike | None) -> Dataset:
    if isinstance(dataset, Dataset):
        dataset.name = dataset.name or type(dataset).__name__
        return dataset
    if dataset not in get_registry().datasets and Path(dataset).expanduser().exists():
        return CustomDataset(Path(dataset).expanduser())
    if len(Path(dataset).parts) > 1 or Path(dataset).suffix:
        raise UsageError(f"{dataset}: no such directory or list file")
    spec = get_registry().datasets[str(dataset)]
    root = find_dataset_root(spec, data_dir) if spec.layouts else Path()
    if root is None and spec.url and data_dir is None:
        from edgehub.datasets.download import download_dataset

        download_dataset(spec)
        root = find_dataset_root(spec)
    if root is None:
        location = f" in {data_dir}" if data_dir else ""
        raise UnavailableError(f"{spec.name} was not found{location}: {format_dataset_hint(spec)}")
    registered: Dataset = spec.resolve()(root)
    registered.name = spec.name
    return registered
