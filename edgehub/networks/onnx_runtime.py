"""ONNX inference with onnxruntime."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgehub._utils.environment import override_environment
from edgehub.errors import InputError, format_error
from edgehub.imaging.conversion import to_float
from edgehub.models.model import Execution
from edgehub.networks.session import Session

# Otherwise onnxruntime sends telemetry, and writes a device id to the home directory.
with override_environment(ORT_DISABLE_TELEMETRY="1"):
    import onnxruntime

ModelInput = np.ndarray | Mapping[str, np.ndarray]
"""The value of a model's only input, or the values of all of them by name."""

_INPUT_DTYPES = {"tensor(float16)": "float16", "tensor(double)": "float64", "tensor(uint8)": "uint8"}
# A second run uses the cores that are idle in the first run's serial steps. More would only cost memory.
_MAX_CONCURRENT_RUNS = 2


class OnnxSession(Session):
    """An onnxruntime session on the CPU.

    Args:
        path: The ONNX file.
        thread_count: The number of intra-op threads.
        int8_model: The file's int8 variant, to run instead of it.
    """

    def __init__(self, path: Path, thread_count: int, int8_model: Path | bytes | None = None) -> None:
        self.session = create_session(path, thread_count, int8_model)
        if len(inputs := self.session.get_inputs()) != 1:
            raise InputError(f"{path} has {len(inputs)} inputs; expected 1, for the image")
        self.input_name, self.dtype = inputs[0].name, _INPUT_DTYPES.get(inputs[0].type, "float32")
        self.input_shape = tuple(
            length if isinstance(length, int) and length > 0 else None for length in inputs[0].shape
        )
        self.output_names = [output.name for output in self.session.get_outputs()]
        float_precision = "float32" if self.dtype == "uint8" else self.dtype
        self.execution = Execution("onnxruntime", "int8" if int8_model else float_precision, "cpu")
        self.semaphore = threading.Semaphore(min(_MAX_CONCURRENT_RUNS, thread_count))

    def run(self, batch: np.ndarray, output_index: int) -> np.ndarray:
        pixels = to_float(batch).astype(self.dtype, copy=False)
        with self.semaphore:
            return self.session.run([self.output_names[output_index]], {self.input_name: pixels})[0]


def create_session(path: Path, thread_count: int, int8_model: Path | bytes | None = None) -> Any:
    """Return an `onnxruntime.InferenceSession`. The arguments are those of `OnnxSession`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_mem_pattern = False  # it would retain a memory plan for every image size
    # Spin-waiting threads would compete with image decoding and encoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return _create_inference_session(int8_model or path, options, path)


def read_metadata_entries(path: Path) -> dict[str, str]:
    """Return the custom metadata of an ONNX file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return _create_inference_session(path, options, path).get_modelmeta().custom_metadata_map


def evaluate_model(model: bytes, inputs: Iterable[ModelInput]) -> Iterator[list[np.ndarray]]:
    """Lazily compute all outputs of a serialised model for each input, on the calling thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = _create_inference_session(model, options, "the export")
    name = session.get_inputs()[0].name
    return (session.run(None, values if isinstance(values, Mapping) else {name: values}) for values in inputs)


def _create_inference_session(model: Path | bytes, options: Any, display_name: Path | str) -> Any:
    options.log_severity_level = 4  # failures are raised as exceptions
    onnxruntime.disable_telemetry_events()  # on Windows, the environment variable is not sufficient
    try:
        with override_environment(ORT_DISABLE_TELEMETRY="1"):
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base class
        raise InputError(
            f"{display_name} is not a valid ONNX model for this runtime ({format_error(error)})"
        ) from error
