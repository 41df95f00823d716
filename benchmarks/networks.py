"""End-to-end latency of the bundled networks, against bare inference of PiDiNet and TEED."""

import importlib
import io
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sample_images import SIZES, load_photo
from timing import Measurement, time_interleaved

import edgehub
from edgehub.networks.onnx_runtime import OnnxSession
from edgehub.networks.openvino_runtime import OpenVinoSession
from edgehub.toolkit import get_thread_count

_RUNTIMES = ("onnxruntime", "onnxruntime-float32", "openvino")


class _FusedOutput(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[-1]


def _export_teed(path: Path) -> Path:
    """Export TEED from one module of controlnet-aux, bypassing the heavy imports of its package."""
    package = sys.modules["peer_teed"] = types.ModuleType("peer_teed")
    package.__path__ = [str(Path(find_spec("controlnet_aux").origin).parent / "teed")]
    network, dynamic_axes = (
        _FusedOutput(importlib.import_module("peer_teed.ted").TED()).eval(),
        {"x": {2: "h", 3: "w"}},
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example, model = (torch.rand(1, 3, 64, 96),), io.BytesIO()
        torch.onnx.export(network, example, model, input_names=["x"], dynamic_axes=dynamic_axes, dynamo=False)
    path.write_bytes(model.getvalue())
    return path


def _load_on_runtime(runtime: str, name: str) -> edgehub.Detector:
    edgehub.configure(runtime=runtime)
    return edgehub.load(name)


def _create_inference_call(session: OnnxSession | OpenVinoSession, image: np.ndarray) -> Callable[[], object]:
    x = np.random.rand(1, 3, *(length + -length % 8 for length in image.shape[:2])).astype(np.float32)
    return partial(session.run, x, len(session.output_names) - 1)


def run_benchmarks(pidinet: Path) -> Iterator[Measurement]:
    with TemporaryDirectory() as directory:
        yield from _compare_with_peer(["fdc", "dino"], "PiDiNet", pidinet)
        yield from _compare_with_peer(["fdc-tiny"], "TEED", _export_teed(Path(directory, "teed.onnx")))


def _compare_with_peer(names: list[str], peer: str, file: Path) -> Iterator[Measurement]:
    sessions = {
        "onnxruntime": OnnxSession(file, get_thread_count()),
        "openvino": OpenVinoSession(file, get_thread_count(), force_float32=False),
    }
    for size in SIZES:
        image, is_largest = load_photo(size), size == SIZES[-1]
        timed_names = [name for name in names if name != "dino" or size == SIZES[1]]
        detectors = {
            (name, runtime): _load_on_runtime(runtime, name) for name in timed_names for runtime in _RUNTIMES
        }
        # The peers do not tile, so at 12 megapixels they are omitted.
        peer_calls = (
            {}
            if is_largest
            else {runtime: _create_inference_call(session, image) for runtime, session in sessions.items()}
        )
        calls = {key: partial(detector, image) for key, detector in detectors.items()}
        times = time_interleaved(calls | peer_calls, min_rounds=1 if is_largest else 5)
        for key, detector in detectors.items():
            runtime_name, precision, _ = detector.execution
            label = f"{key[0]} on {runtime_name}, {precision}"
            yield Measurement(label, size, times[key], f"{peer} on {runtime_name}", times.get(runtime_name))
