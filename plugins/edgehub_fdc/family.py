"""The network family of FDC-Xception, and its bundled weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgehub import Licence
from edgehub.networks.family import FUSED_OUTPUT, Family, OutputIndices
from edgehub.networks.weights import Weights
from edgehub_fdc.architecture import Architecture

_PACKAGE_DIRECTORY = Path(__file__).parent
_RESEARCH_ONLY = Licence("weights: research only", commercial_use=False, open_alternative="fdc-open")


@dataclass(frozen=True, kw_only=True)
class FDCWeights(Weights):
    """Weights with the capabilities that the `FDC` detector needs. The defaults apply to a user's weights.

    Args:
        uses_coarse_scale: The default of the detector option `coarse`.
        line_sigma: The standard deviation of the predicted lines' profile, in pixels.
        supports_detail: Whether the option `detail` may blend these weights with `fdc-contour`.
    """

    uses_coarse_scale: bool = False
    line_sigma: float = 1.9
    supports_detail: bool = True


class _FDCFamily(Family):
    def find_weights(self, name_or_path: str | Path) -> FDCWeights:
        weights = super().find_weights(name_or_path)
        return weights if isinstance(weights, FDCWeights) else FDCWeights(source=weights.source)

    def resolve_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        from edgehub.toolkit import convert_options

        return asdict(Architecture(**convert_options("network", Architecture, options)))

    def get_receptive_radius(self, options: Mapping[str, Any]) -> int:
        return Architecture(**options).receptive_radius

    def build_module(self, options: Mapping[str, Any], outputs: OutputIndices = FUSED_OUTPUT) -> Any:
        from edgehub_fdc.network import FDCXception

        return FDCXception(Architecture(**options), outputs)

    def optimise_for_export(self, module: Any) -> Any:
        from edgehub_fdc.folding import fold_module

        return fold_module(module)


def _declare_bundled_weights(
    name: str, summary: str, licence: Licence = _RESEARCH_ONLY, **capabilities: Any
) -> FDCWeights:
    return FDCWeights.from_directory(
        _PACKAGE_DIRECTORY / "weights", name, summary=summary, licence=licence, **capabilities
    )


FAMILY = _FDCFamily(
    name="fdc",
    recipe_directory=_PACKAGE_DIRECTORY / "recipes",
    default_recipe="quick",
    finetune_recipe="finetune",
    pretrained=(
        _declare_bundled_weights("fdc", "All visible edges; the default", uses_coarse_scale=True),
        _declare_bundled_weights(
            "fdc-contour",
            "Object outlines",
            supports_detail=False,
        ),
        _declare_bundled_weights(
            "fdc-crisp", "All visible edges, one pixel wide", uses_coarse_scale=True, line_sigma=0.9
        ),
        _declare_bundled_weights(
            "fdc-tiny", "All visible edges, from a smaller and faster network", uses_coarse_scale=True
        ),
        _declare_bundled_weights(
            "fdc-open",
            "All visible edges, learned from generated scenes; free for any use",
            licence=Licence("MIT", commercial_use=True),
            uses_coarse_scale=True,
            supports_detail=False,  # the blend would inherit fdc-contour's licence
        ),
    ),
)
