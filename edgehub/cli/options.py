"""Typer options and shell completions that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from edgehub.plugins.registry import get_registry


def complete_detector_name(incomplete: str) -> list[str]:
    return [name for name in get_registry().detectors if name.startswith(incomplete)]


def complete_dataset_name(incomplete: str) -> list[str]:
    return [name for name in get_registry().datasets if name.startswith(incomplete)]


Detectors = Annotated[
    list[str] | None,
    Option(
        "--detector",
        "-d",
        metavar="NAME",
        autocompletion=complete_detector_name,
        help="name, name:key=value,..., model.onnx:... or file.py:Class. Repeatable.",
    ),
]
DataDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="The dataset's directory, or a parent of it. Default: $EDGEHUB_DATA."),
]
MaxSide = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Downscale larger images to this side length; 0 disables it. Default: the detector's.",
    ),
]
Device = Annotated[str, Option(metavar="NAME", help="The device for networks: cpu, cuda or mps.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]
Force = Annotated[
    bool, Option("--force", help="Overwrite files that edgehub did not write from this source.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Range = Annotated[
    str | None,
    Option(
        "--range",
        metavar="LO,HI|auto|type",
        help="The intensities that map to black and white. Default: estimated per file or dataset.",
    ),
]
Annotations = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="The annotation type of a custom dataset: lines, regions, cells (between walls), lines:LEVEL "
        "(threshold averaged annotations) or exact. Default: inferred per dataset.",
    ),
]
