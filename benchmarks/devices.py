"""Times `edgehub.detect` and `edgehub.nn` beside PiDiNet, on one device.

Example: python benchmarks/devices.py --device cuda
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import format_duration, time_interleaved

import edgehub
from edgehub.datasets.shapes import generate_scene
from edgehub.nn import load_module
from edgehub.toolkit import format_markdown_table, resize

_PEER = "pidinet"
_DEFAULT_DETECTORS = ("fdc", "fdc-tiny", "dino", "sobel")
_MODES = ("detect", "nn, forward", "nn, forward and backward")


def _create_calls(name: str, images: np.ndarray, device: str) -> dict[str, Callable[[], object]]:
    """Return a call for each of `_MODES`. `detect` includes the transfers from and to the host."""
    detector, module = edgehub.load(name, device=device), load_module(name, device=device)
    batch = torch.from_numpy(images).to(device).permute(0, 3, 1, 2) / 255

    def run_module(with_backward: bool) -> None:
        edges = module(batch.detach().requires_grad_(with_backward))
        if with_backward:
            edges.mean().backward()
        torch.get_device_module(device).synchronize()

    calls = partial(edgehub.detect, images, detector), partial(run_module, False), partial(run_module, True)
    return dict(zip(_MODES, calls, strict=True))


def _measure_difference(name: str, image: np.ndarray, device: str) -> float:
    """Return the largest difference in 8-bit levels between the module and float32 `detect` on the CPU."""
    edgehub.configure(runtime="onnxruntime-float32")
    edges = load_module(name)(torch.from_numpy(image).to(device).permute(2, 0, 1)[None] / 255)
    return 255 * float(np.abs(edges[0, 0].numpy(force=True) - edgehub.detect(image, name)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or mps")
    parser.add_argument("--detectors", nargs="+", default=_DEFAULT_DETECTORS)
    parser.add_argument("--side", type=int, default=512, help="the images' height and width")
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    names, device, shape = [_PEER, *arguments.detectors], arguments.device, (arguments.side,) * 2
    images = np.stack([resize(generate_scene(seed), shape) for seed in range(arguments.batch_size)])
    calls = {
        (name, mode): call for name in names for mode, call in _create_calls(name, images, device).items()
    }
    seconds = time_interleaved(calls)

    def format_cell(name: str, mode: str) -> str:
        duration = format_duration(seconds[name, mode] / len(images))
        return f"{duration} ({seconds[_PEER, mode] / seconds[name, mode]:.1f}x)"

    rows = [
        [
            name,
            *(format_cell(name, mode) for mode in _MODES),
            f"{_measure_difference(name, images[0], device):.2f}",
        ]
        for name in names
    ]
    device_name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(f"Time per image (speed relative to {_PEER}), for a batch of {images.shape} on {device_name}\n")
    print(format_markdown_table(["detector", *_MODES, "nn's error, in 1/255"], rows, (1, 2, 3, 4)))


if __name__ == "__main__":
    main()
