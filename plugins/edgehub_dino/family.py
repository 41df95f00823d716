"""The network family of the adapted DINOv2, and its bundled weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgehub import Download, Licence
from edgehub.networks.backbones import DINOV2_SMALL
from edgehub.networks.family import FUSED_OUTPUT, Family, OutputIndices
from edgehub.networks.weights import Weights

_PACKAGE_DIRECTORY = Path(__file__).parent
_RESEARCH_ONLY = Licence("weights: research only", commercial_use=False, open_alternative="fdc-open")
_MAX_PIXELS = 2_200_000  # attention takes quadratic time in the pixel count, and cannot be tiled


class _DinoFamily(Family):
    def build_module(self, options: Mapping[str, Any], outputs: OutputIndices = FUSED_OUTPUT) -> Any:
        from edgehub.networks.tensors import read_tensors
        from edgehub_dino.network import DinoEdges

        return DinoEdges(read_tensors(DINOV2_SMALL.fetch())[0])

    def get_backbone(self, options: Mapping[str, Any]) -> Download:
        return DINOV2_SMALL

    def optimise_for_export(self, module: Any) -> Any:
        module.frozen.make_persistent()
        return module


def _declare_bundled_weights(name: str, summary: str, licence: Licence = _RESEARCH_ONLY) -> Weights:
    return Weights.from_directory(_PACKAGE_DIRECTORY / "weights", name, summary=summary, licence=licence)


FAMILY = _DinoFamily(
    name="dino",
    recipe_directory=_PACKAGE_DIRECTORY / "recipes",
    default_recipe="dino",
    finetune_recipe="dino",
    pretrained=(
        _declare_bundled_weights("dino", "Object outlines; accurate, and slow"),
        _declare_bundled_weights(
            "dino-crisp", "Object outlines, one pixel wide; the most accurate, and slow"
        ),
    ),
    max_pixels=_MAX_PIXELS,
    multiple=8,
)
