"""Inference with torch, on any device."""

import numpy as np
import torch
from torch import Tensor, nn

from edgehub.errors import UnavailableError, format_parameter, make_unknown_name_error
from edgehub.models.model import Execution
from edgehub.networks.description import PREPROCESS_PRESETS, Preprocess, resolve_preprocess
from edgehub.networks.session import Session

_DEVICE_NAMES = ("cpu", "cuda", "mps", "auto")
_GPU_BATCH_SIZE = 16


def resolve_device(name: str) -> torch.device:
    """Return the named device. "auto" selects a GPU if there is one.

    Raises:
        UsageError: If the name is invalid.
        UnavailableError: If this machine has no such device.
    """
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        name = next(device_type for device_type, count in counts.items() if count)
    device_type, _, index = name.partition(":")
    if device_type not in counts or not (index or "0").isdigit():
        raise make_unknown_name_error("device", name, _DEVICE_NAMES)
    if int(index or 0) >= counts[device_type]:
        raise UnavailableError(
            f"torch {torch.__version__} finds no {name} device here; use {format_parameter('device', 'cpu')}"
        )
    return torch.device(name)


def prepend_normalisation(module: nn.Module, preprocess: str | Preprocess) -> nn.Module:
    """Return a module that accepts RGB in [0, 1], for a module that expects `preprocess` to be applied."""
    preprocess = resolve_preprocess(preprocess)
    if preprocess == PREPROCESS_PRESETS["unit"]:
        return module
    return nn.Sequential(_Normalisation(preprocess), module).train(module.training)


class _Normalisation(nn.Module):
    def __init__(self, preprocess: Preprocess) -> None:
        super().__init__()
        self.preprocess = preprocess

    def forward(self, rgb: Tensor) -> Tensor:
        pixels = rgb.flip(1) if self.preprocess.order == "bgr" else rgb
        mean = rgb.new_tensor(self.preprocess.mean).view(-1, 1, 1)
        std = rgb.new_tensor(self.preprocess.deviation).view(-1, 1, 1)
        return (pixels * self.preprocess.scale - mean) / std


class TorchSession(Session):
    """A torch session, which uses float16 on GPUs.

    Args:
        module: Maps RGB in [0, 1], (N, 3, H, W), to logits, (N, C, H, W). The C maps are averaged.
        device: The device to which the module is moved.
    """

    input_shape = (None, None, None, 3)
    output_names = ["edges"]
    thread_safe = False
    runs_model_file = False

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module = module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device = device
        self.uses_float16 = device.type != "cpu"
        self.batch_size = 1 if device.type == "cpu" else _GPU_BATCH_SIZE
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
        self.execution = Execution("torch", "float16" if self.uses_float16 else "float32", name)

    @torch.inference_mode()
    def run(self, batch: np.ndarray, output_index: int) -> np.ndarray:
        # Convert after the transfer, because uint8 pixels are a quarter of the size.
        pixels = torch.from_numpy(batch).to(self.device)
        rgb = pixels / 255 if pixels.dtype == torch.uint8 else pixels
        with torch.autocast(self.device.type, torch.float16, enabled=self.uses_float16):
            logits = self.module.eval()(rgb.permute(0, 3, 1, 2))
        return logits.float().sigmoid().mean(1).cpu().numpy()
