"""The detector that runs any `Network` description."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np

from edgehub._utils.concurrency import iter_batches
from edgehub._utils.downloads import Download
from edgehub.detection.detector import Detector
from edgehub.errors import InputError, UsageError, check_range, format_parameter, make_unknown_name_error
from edgehub.imaging.conversion import convert_image, fit_shape, resize, to_float
from edgehub.networks.description import PREPROCESS_PRESETS, Network, resolve_preprocess
from edgehub.networks.margins import add_margin, pad_to_shape, remove_margin
from edgehub.networks.runtime_selection import open_session
from edgehub.networks.session import Session

_MAX_BATCH_PIXELS = 16_000_000  # bounds the memory of the activations
_PROBABILITY_TOLERANCE = 0.01  # rounding may push a sigmoid's output this far outside [0, 1]


class NetworkDetector(Detector):
    """Run a `Network`: select the runtime, pad and normalise the image, and crop the edge map.

    Args:
        network: The network's description.
        device: "cpu", or a GPU if the network has a `torch_module`.

    Raises:
        UsageError: If the description is invalid, or does not match the model's inputs and outputs.
        InputError: If the model file cannot be loaded.
    """

    takes = "rgb-any"
    help_text = ""  # the docstring describes this class, not the network that a spec gives it
    supports_batching: ClassVar[bool] = True
    """Whether `detect_batch` may run the network on whole batches, bypassing `detect`.

    It is not inherited, because a subclass may add steps to `detect`: each subclass opts in.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.supports_batching = vars(cls).get("supports_batching", False)

    def __init__(self, network: Network, device: str = "cpu") -> None:
        check_range("multiple", network.multiple, 1)
        check_range("margin", network.margin, 0)
        self.network, self.device = network, device
        self.threshold, self.trained_on = network.threshold, network.trained_on
        self.licence = network.licence or None
        self.max_side, self.reach, self.alignment = network.max_side, network.reach, network.multiple
        self.attach_session(open_session(network, device))

    def get_weight_files(self) -> list[Path | Download]:
        sources = (self.network.file, self.network.external_data)
        return [source if isinstance(source, Download) else Path(source) for source in sources if source]

    def attach_session(self, session: Session) -> None:
        """Use `session` for inference, and adopt its input layout and capabilities."""
        self.session, self.execution = session, session.execution
        self.thread_safe, self.batch_size = session.thread_safe, session.batch_size
        network = self.network
        if not session.runs_model_file:
            network = replace(network, preprocess="unit", layout="nhwc", output=-1, logits=False)
        self.preprocess, self.returns_logits = resolve_preprocess(network.preprocess), network.logits
        self.output_index = _find_output_index(session.output_names, network.output)
        self.is_channels_first = _is_channels_first(session.input_shape, network.layout)
        if self.is_channels_first:
            self.fixed_batch_size, self.channel_count, *self.fixed_shape = session.input_shape
        else:
            self.fixed_batch_size, *self.fixed_shape, self.channel_count = session.input_shape

    def create_module(self) -> Any:
        """Return a copy of the network's `torch_module`, with the padding and the sigmoid of `detect`."""
        network = self.network
        if not network.torch_module:
            raise UsageError(
                f"{self.name} is an ONNX file without a torch_module, so it is not differentiable; "
                "load a training run by its family, as in fdc:weights=DIR"
            )
        # A subclass may add steps to `detect`, which the module would silently lack.
        overriding_class = next(
            base for base in type(self).__mro__ if vars(base).keys() & {"detect", "create_module"}
        )
        if "create_module" not in vars(overriding_class):
            return super().create_module()
        from edgehub.networks.differentiable import PaddedNetwork

        # The factory may return an instance that its owner still trains.
        return PaddedNetwork(copy.deepcopy(network.torch_module()), network.margin, network.multiple)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.attach_session(open_session(self.network, self.device))

    def detect(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 (H, W) edge map of an (H, W, 3) image, uint8 or float32 in [0, 1]."""
        return self._run_network([image])[0]

    def detect_batch(self, images: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Return the edge maps of images of equal size."""
        return self.run_batch(images) if self.supports_batching else super().detect_batch(images)

    def run_batch(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the network's unmodified edge maps of images of equal size, in batches of `batch_size`."""
        if len({image.dtype for image in images}) > 1:
            images = [to_float(image) for image in images]
        height, width = images[0].shape[:2]
        batch_size = min(self.batch_size, max(1, _MAX_BATCH_PIXELS // (height * width)))
        return [edges for batch in iter_batches(images, batch_size) for edges in self._run_network(batch)]

    def _run_network(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        shape, margin = images[0].shape[:2], self.network.margin
        if (max_pixels := self.network.max_pixels) and shape[0] * shape[1] > max_pixels:
            raise InputError(
                f"{self.name} accepts at most {max_pixels / 1e6} megapixels, got {shape[1]}x{shape[0]}: "
                f"lower {format_parameter('max_side')}"
            )
        # For a fixed input size, the image is downscaled until it fits, and then padded to that size.
        max_scales = [
            (fixed_length - 2 * margin) / length
            for fixed_length, length in zip(self.fixed_shape, shape, strict=True)
            if fixed_length
        ]
        scaled_shape = fit_shape(shape, None, min([1, *max_scales]))
        inputs = [self._preprocess_image(resize(image, scaled_shape)) for image in images]
        if len(inputs) == 1 and not self.fixed_batch_size:
            batch = inputs[0][None]  # avoids a copy
        else:
            batch = np.stack(inputs * (self.fixed_batch_size or 1))
        padded_shape = batch.shape[1:3]
        if self.is_channels_first:
            batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2))
        output = self.session.run(batch, self.output_index)
        return [
            resize(remove_margin(resize(edges, padded_shape), scaled_shape, margin), shape)
            for edges in self._to_probabilities(output, len(batch))[: len(images)]
        ]

    def _preprocess_image(self, image: np.ndarray) -> np.ndarray:
        margin, preprocess = self.network.margin, self.preprocess
        pixels = add_margin(image, margin, self.network.multiple)
        if any(self.fixed_shape):
            fixed_height, fixed_width = self.fixed_shape
            padded_shape = fixed_height or pixels.shape[0], fixed_width or pixels.shape[1]
            pixels = pad_to_shape(image, margin, padded_shape)
        if self.channel_count == 1:
            pixels = convert_image(pixels, "grey")[..., None]
        elif preprocess.order == "bgr":
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        if preprocess == PREPROCESS_PRESETS["unit"]:
            return pixels
        mean = np.array(preprocess.mean[: pixels.shape[2]], np.float32)
        std = np.array(preprocess.deviation[: pixels.shape[2]], np.float32)
        return (to_float(pixels) * np.float32(preprocess.scale) - mean) / std

    def _to_probabilities(self, output: np.ndarray, batch_size: int) -> np.ndarray:
        """Return (N, H, W) probabilities from an output with or without batch and channel axes."""
        if output.ndim == 4 and 1 in (output.shape[1], output.shape[3]):
            output = output[:, 0] if output.shape[1] == 1 else output[..., 0]
        maps = np.array(output, np.float32, copy=None, ndmin=3)
        if maps.ndim != 3 or len(maps) != batch_size:
            names = self.session.output_names
            raise InputError(
                f"output={names[self.output_index]} has shape {output.shape}, which is not a single edge "
                f"map; select one of {', '.join(names)} with output=NAME"
            )
        if self.returns_logits:
            return 0.5 + 0.5 * np.tanh(maps / 2)  # a sigmoid that cannot overflow
        low, high = maps.min(), maps.max()
        if low < -_PROBABILITY_TOLERANCE or high > 1 + _PROBABILITY_TOLERANCE:
            raise InputError(
                f"{self.name} returned values from {low:.3g} to {high:.3g}, outside [0, 1]; "
                "if it has no final sigmoid, add logits=true"
            )
        return maps.clip(0, 1) if low < 0 or high > 1 else maps


def _find_output_index(names: list[str], output: int | str) -> int:
    if isinstance(output, str) and output in names:
        return names.index(output)
    if str(output).removeprefix("-").isdecimal() and -len(names) <= int(output) < len(names):
        return int(output) % len(names)
    raise make_unknown_name_error("output", str(output), [*names, f"0 to {len(names) - 1}"])


def _is_channels_first(shape: tuple[int | None, ...], layout: str | None) -> bool:
    if len(shape) != 4:
        raise InputError(f"the network's input has {len(shape)} axes; expected 4, for a batch of images")
    if layout:
        return layout == "nchw"
    if (shape[1] in (1, 3)) == (shape[3] in (1, 3)):
        raise UsageError(f"the input shape {shape} has an ambiguous layout: add layout=nchw or layout=nhwc")
    return shape[1] in (1, 3)
