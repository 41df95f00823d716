"""The detector for `-d model.onnx`, which runs any ONNX network without a plugin."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from edgehub.errors import UsageError, check_range
from edgehub.networks.description import Network, resolve_preprocess
from edgehub.networks.detector import NetworkDetector
from edgehub.networks.metadata import METADATA_KEY, parse_metadata
from edgehub.networks.onnx_runtime import read_metadata_entries


class OnnxFile(NetworkDetector):
    """`preprocess` is unit (RGB in [0, 1]), imagenet or caffe; alternatively, set `order`, `scale`, `mean`
    and `deviation`. `logits` declares that the network has no final sigmoid. The image is padded by a
    reflected `margin`, and then to a `multiple`. `output` is a name or an index. `reach` is the receptive
    field's radius in pixels, and enables the tiling of large images.
    """

    supports_batching = True

    def __init__(
        self,
        file: Path,
        preprocess: Literal["unit", "imagenet", "caffe"] | None = None,
        order: Literal["rgb", "bgr"] | None = None,
        scale: float | None = None,
        mean: tuple[float, ...] | None = None,
        deviation: tuple[float, ...] | None = None,
        logits: bool | None = None,
        multiple: int | None = None,
        margin: int | None = None,
        reach: int | None = None,
        output: int | str | None = None,
        layout: Literal["nchw", "nhwc"] | None = None,
        threshold: float | None = None,
        trained_on: tuple[str, ...] | None = None,
    ) -> None:
        check_range("threshold", threshold or 0, 0, 1)
        normalisation = _omit_none(order=order, scale=scale, mean=mean, deviation=deviation)
        if preprocess or normalisation:
            preset = resolve_preprocess(preprocess or "unit")
            network = Network(file=file, preprocess=replace(preset, **normalisation))
        elif METADATA_KEY in (entries := read_metadata_entries(file)):
            network = parse_metadata(entries, file).to_network(file)
        else:
            raise UsageError(
                f"{file.name} requires the option preprocess, as in {file.name}:preprocess=imagenet. The "
                "presets are unit (RGB in [0, 1]), imagenet (standardised with ImageNet's statistics) and "
                "caffe (BGR in 0-255, minus the mean); alternatively, set order, scale, mean and deviation"
            )
        overrides = _omit_none(logits=logits, multiple=multiple, margin=margin, reach=reach, output=output)
        overrides |= _omit_none(layout=layout, threshold=threshold, trained_on=trained_on)
        super().__init__(replace(network, **overrides))


def _omit_none(**options: object) -> dict:
    return {key: value for key, value in options.items() if value is not None}
