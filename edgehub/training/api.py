"""The public function `edgehub.train`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgehub._utils.extras import require_extra
from edgehub._utils.filesystem import PathLike
from edgehub.datasets.base import Dataset
from edgehub.detection.detector import Detector
from edgehub.detection.loading import DETECTOR_LOADER
from edgehub.errors import UsageError, format_parameter
from edgehub.imaging.intensity import RangeOption
from edgehub.models.source_files import load_class_from_file
from edgehub.networks.family import Family
from edgehub.training.recipe import load_recipe

_SOURCE_REFERENCE = re.compile(r"\.py:\w+$")  # file.py:name


def train(
    detector: str | Callable[..., Any],
    output: PathLike,
    *,
    dataset: PathLike | Dataset | None = None,
    data_dir: PathLike | None = None,
    split: str | None = None,
    annotations: str | None = None,
    range: RangeOption = None,
    labelled: PathLike | None = None,
    recipe: str | None = None,
    loss: str | Callable[..., Any] | None = None,
    start: PathLike | None = None,
    network: Mapping[str, Any] | None = None,
    teacher: str | None = None,
    photos: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    **overrides: Any,
) -> str | Detector:
    """Train a network, as `edgehub train` does. This requires the `torch` extra.

    Args:
        detector: "fdc", "dino", or a torch module that maps RGB in [0, 1], (N, 3, H, W), to logits. The
            module is an instance, which is trained in place, a class, or "file.py:Class".
        output: The run directory. Repeating the call resumes an interrupted run.
        dataset: The name of a registered dataset, a custom directory or list file, or a `Dataset`.
        data_dir: The directory that contains the registered dataset.
        split: The training split. The default is all images except the test split.
        annotations: Whether custom annotations are "lines" or "regions", as for `load_dataset`.
        range: The intensity range of high-bit-depth images, as for `read_image`.
        labelled: A directory of masks, named like the images, that are black where an image is unlabelled.
        recipe: The name of a bundled recipe, or a TOML file.
        loss: A function of the module's output and the label, (N, 1, H, W), or "file.py:function". If it
            has a parameter `valid`, that receives 1 for labelled pixels and 0 for the others.
        start: The initial weights: the name of pretrained weights, or a run directory.
        network: The options of a network variant, such as `{"width": "tiny"}`, or the keyword arguments
            of a custom class.
        teacher: A detector whose soft edge maps are the labels (knowledge distillation).
        photos: A directory of unlabelled photos for the teacher.
        device: "cpu", "cuda", "mps", or "auto", which uses GPUs if there is one for each process.
        force: Overwrite files in the run directory that this run did not write.
        **overrides: Recipe keys, such as `steps`, `minutes`, `seed` or `batch`.

    Returns:
        The detector string of the trained network. For an in-memory module that cannot be exported to
        ONNX, the detector itself.

    Raises:
        UsageError: If the arguments are invalid, or `output` contains a finished or different run.
        InputError: If an image, mask, recipe or weights file cannot be used.
        UnavailableError: If the `torch` extra, the dataset or the device is missing.
        EdgehubError: If the loss becomes NaN.

    Examples:
        >>> edgehub.train("fdc", "run", dataset="shapes", steps=2, batch=2, crop=32, checks=0)
        'fdc:weights=run'
    """
    require_extra("torch", "edgehub train")
    from edgehub.training.job import TrainingJob
    from edgehub.training.runner import run_job

    family = _resolve_family(detector)
    initial_weights = family.find_weights(os.fspath(start)) if start else None
    metadata = initial_weights.read_metadata(family.name) if initial_weights else None
    resolved_recipe = load_recipe(
        recipe or (family.finetune_recipe if initial_weights else family.default_recipe),
        family.recipe_directory,
        overrides,
        defaults={"margin": metadata.margin, "multiple": metadata.multiple} if metadata else {},
        has_teacher=bool(teacher),
    )
    default_options = metadata.network_options if metadata else resolved_recipe.network
    network_options = family.resolve_options({**default_options, **(network or {})})
    job = TrainingJob(
        family=family,
        run_directory=Path(output),
        recipe=replace(resolved_recipe, network=network_options),
        dataset=dataset,
        dataset_options={"data_dir": data_dir, "annotations": annotations, "range": range},
        split=split,
        initial_weights=initial_weights,
        teacher=teacher,
        photo_directory=Path(photos) if photos else None,
        mask_directory=Path(labelled) if labelled else None,
        loss=_resolve_loss(loss),
        device=device,
        force=force,
    )
    run_job(job)
    return family.get_run_detector(Path(output))


def is_main_process() -> bool:
    """Return whether this is the only process, or rank 0 under torchrun."""
    return os.environ.get("RANK", "0") == "0"


def _resolve_family(detector: str | Callable[..., Any]) -> Family:
    from torch import nn

    from edgehub.training.custom_module import CustomModuleFamily

    if isinstance(detector, nn.Module):
        return CustomModuleFamily(factory=lambda: detector)
    if callable(detector):
        return CustomModuleFamily(factory=detector)
    if _SOURCE_REFERENCE.search(str(detector)):
        return CustomModuleFamily.from_source(detector)
    if (family := getattr(DETECTOR_LOADER.resolve_class(detector)[0], "family", None)) is None:
        raise UsageError(f"{format_parameter('detector', detector)} has no network that edgehub can train")
    return family


def _resolve_loss(loss: str | Callable[..., Any] | None) -> Callable[..., Any] | None:
    function = loss
    if isinstance(loss, str) and _SOURCE_REFERENCE.search(loss):
        function = load_class_from_file(*loss.rsplit(":", 1))
    if not (function is None or callable(function)):
        raise UsageError(f"{format_parameter('loss', loss)} must be a function, or file.py:function")
    return function() if isinstance(function, type) else function
