"""The `dino` detectors: a frozen DINOv2 with low-rank adaptation (LoRA) and a decoder."""

from edgehub import CommandSpec, DetectorSpec, hookimpl
from edgehub.networks.backbones import DINOV2_SMALL
from edgehub_dino.family import FAMILY


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec(
            weights.name,
            "edgehub_dino.detector:Dino",
            weights.summary,
            options={"weights": weights.source},
            trained_on=weights.read_metadata(FAMILY.name).trained_on,
            licence=weights.licence,
            citation="Backbone: Oquab et al., DINOv2, 2023",
            downloads=(DINOV2_SMALL,),
        )
        for weights in FAMILY.pretrained
    ]


@hookimpl
def edgehub_commands() -> list[CommandSpec]:
    return [CommandSpec("dino", "edgehub_dino.commands:app", "Retrain the dino detector's adapter.")]
