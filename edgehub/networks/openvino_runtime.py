"""ONNX inference with OpenVINO, in bfloat16 if the CPU supports it."""

import queue
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edgehub._utils.environment import hide_module, override_environment
from edgehub.imaging.conversion import to_float
from edgehub.models.model import Execution
from edgehub.networks.session import Session

_CONVERTER_MODULE = "openvino.tools.ovc"


def _import_without_telemetry() -> Any:
    """Import OpenVINO without its model converter, which sends telemetry when it is imported."""
    with hide_module(_CONVERTER_MODULE), override_environment():
        import openvino

    def import_converter_lazily(name: str) -> Any:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return import_module(_CONVERTER_MODULE).convert_model

    vars(openvino).setdefault("__getattr__", import_converter_lazily)  # the host application may need it
    return openvino


openvino = _import_without_telemetry()


def has_bfloat16() -> bool:
    """Return whether the CPU has native bfloat16 instructions."""
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoSession(Session):
    """An OpenVINO session on the CPU.

    Args:
        path: The ONNX file.
        thread_count: The number of inference threads.
        force_float32: Use float32 even if the CPU supports bfloat16.
    """

    def __init__(self, path: Path, thread_count: int, force_float32: bool) -> None:
        core = openvino.Core()
        uses_bfloat16 = not force_float32 and has_bfloat16()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if uses_bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": thread_count,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # the host application shares the cores
            "CPU_RUNTIME_CACHE_CAPACITY": "0",  # it would retain megabytes of kernels for every image size
        }
        model = core.compile_model(core.read_model(path), "CPU", settings)
        model_input = model.input()
        self.dtype = model_input.element_type.to_dtype()
        self.input_shape = tuple(
            dimension.get_length() if dimension.is_static else None for dimension in model_input.partial_shape
        )
        self.output_names = [output.any_name for output in model.outputs]
        self.execution = Execution("openvino", "bfloat16" if uses_bfloat16 else "float32", "cpu")
        self.idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.idle_requests.put(model.create_infer_request())

    def run(self, batch: np.ndarray, output_index: int) -> np.ndarray:
        pixels = to_float(batch).astype(self.dtype, copy=False)
        request = self.idle_requests.get()
        try:
            return request.infer(pixels, share_inputs=True, share_outputs=True)[output_index].copy()
        finally:
            self.idle_requests.put(request)
