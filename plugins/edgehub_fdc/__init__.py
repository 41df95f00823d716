"""The `fdc` detectors: FDC-Xception, a network of fusion difference convolutions."""

from edgehub import CommandSpec, DetectorSpec, hookimpl
from edgehub_fdc.family import FAMILY


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec(
            weights.name,
            "edgehub_fdc.detector:FDC",
            weights.summary,
            options={"weights": weights.source},
            trained_on=weights.read_metadata(FAMILY.name).trained_on,
            licence=weights.licence,
            citation="Edge Detection via Fusion Difference Convolution, Sensors 23(15), 2023",
        )
        for weights in FAMILY.pretrained
    ]


@hookimpl
def edgehub_commands() -> list[CommandSpec]:
    return [CommandSpec("fdc", "edgehub_fdc.commands:app", "Train, ablate and export FDC-Xception.")]
