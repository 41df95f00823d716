"""Declarative descriptions of networks.

This module imports no array library, so a plugin can use it while it declares its specs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgehub._utils.downloads import Download
from edgehub._utils.licences import Licence
from edgehub.errors import UsageError, make_unknown_name_error
from edgehub.plugins.specs import DetectorSpec


@dataclass(frozen=True)
class Preprocess:
    """Input normalisation: the network receives `(pixels * scale - mean) / deviation` for pixels in [0, 1].

    Args:
        order: The channel order. `mean` and `deviation` use the same order.
        scale: The value of white before the mean is subtracted, usually 1 or 255.
        mean: One value for all channels, or one per channel.
        deviation: The standard deviation: one value for all channels, or one per channel.
    """

    order: Literal["rgb", "bgr"] = "rgb"
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)


PREPROCESS_PRESETS = {
    "unit": Preprocess(),
    "imagenet": Preprocess(mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)),
    "caffe": Preprocess("bgr", 255, (104.007, 116.669, 122.679)),
}


def resolve_preprocess(preprocess: str | Preprocess) -> Preprocess:
    """Return the validated `Preprocess` for a preset name or an instance."""
    if isinstance(preprocess, str):
        if preprocess not in PREPROCESS_PRESETS:
            raise make_unknown_name_error("preprocess", preprocess, PREPROCESS_PRESETS)
        return PREPROCESS_PRESETS[preprocess]
    mean, deviation = preprocess.mean, preprocess.deviation
    if len(mean) not in (1, 3) or len(deviation) not in (1, 3) or not all(deviation):
        raise UsageError(
            "mean and deviation must each have 1 or 3 values, and deviation must be non-zero, "
            f"got mean={mean} and deviation={deviation}"
        )
    return preprocess


@dataclass(frozen=True, kw_only=True)
class Network:
    """The description of a network: how to run it, and where it comes from.

    Args:
        file: The ONNX file, or its `Download`. None if the network runs only as `torch_module`.
        preprocess: "unit", "imagenet", "caffe" or a `Preprocess`.
        external_data: A download with tensors that the ONNX file references by file name.
        layout: "nchw" or "nhwc". Required only if the input shape is ambiguous.
        output: The name or index of the output that contains the edge map.
        logits: Whether the output is logits, to which a sigmoid must be applied.
        margin: The reflection padding on each side, in pixels. It prevents false edges from zero padding.
        multiple: The height and width are padded to a multiple of this.
        reach: The receptive field's radius, in pixels. If it is set, large images are tiled.
        max_side: Larger images are downscaled to this many pixels by default.
        max_pixels: Larger inputs are rejected. Set it for networks that cannot be tiled.
        threshold: The default threshold, selected on training data.
        trained_on: Entries such as "bsds500:train+val", or None if the training data is unknown.
        licence: The licence of the weights: a `Licence`, or its name.
        torch_module: A factory of the same network in torch, for GPUs and `edgehub.nn`. The module maps
            RGB in [0, 1], (N, 3, H, W), to logits: `preprocess`, `layout`, `output` and `logits` describe
            only `file`.

    Examples:
        >>> network = edgehub.Network(file="mine.onnx", preprocess="imagenet", multiple=8, licence="MIT")
        >>> network.spec("mine", "My network").licence
        'MIT'
    """

    file: str | Path | Download | None
    preprocess: str | Preprocess
    external_data: Download | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    output: int | str = -1
    logits: bool = False
    margin: int = 0
    multiple: int = 1
    reach: int | None = None
    max_side: int | None = None
    max_pixels: int | None = None
    threshold: float = 0.5
    trained_on: tuple[str, ...] | None = None
    licence: str | Licence = ""
    torch_module: Callable[[], Any] | None = None

    @property
    def downloads(self) -> tuple[Download, ...]:
        """The files that are downloaded on first use."""
        return tuple(source for source in (self.file, self.external_data) if isinstance(source, Download))

    def spec(self, name: str, summary: str = "", citation: str = "") -> DetectorSpec:
        """Return the spec of a detector that runs this network, for the hook `edgehub_detectors`.

        Args:
            name: The detector's name.
            summary: One line for `edgehub list`.
            citation: The publication to cite.
        """
        return DetectorSpec(
            name,
            "edgehub.networks.detector:NetworkDetector",
            summary,
            options={"network": self},
            trained_on=self.trained_on or (),
            licence=self.licence,
            citation=citation,
            downloads=self.downloads,
        )
