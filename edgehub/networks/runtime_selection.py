"""Selection of the runtime for a network, and the cache of loaded sessions."""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from edgehub._utils.concurrency import get_thread_count
from edgehub._utils.config import get_configured_runtime
from edgehub._utils.console import log_warning
from edgehub._utils.downloads import Download
from edgehub._utils.extras import describe_missing_extra, require_extra
from edgehub._utils.filesystem import get_file_version, write_file
from edgehub.errors import InputError, format_error, format_parameter
from edgehub.models.model import Execution
from edgehub.networks.description import Network
from edgehub.networks.int8_variant import Int8Variant, read_int8_variant
from edgehub.networks.session import Session
from edgehub.networks.weights import fetch_source

_MAX_CACHED_SESSIONS = 8


def is_gpu_device(device: str) -> bool:
    """Return whether `device` selects a GPU. "auto" does if torch is installed and finds one."""
    if device != "auto" or describe_missing_extra("torch"):
        return device not in ("cpu", "auto")
    from edgehub.networks.torch_runtime import resolve_device

    return resolve_device(device).type != "cpu"


def open_session(network: Network, device: str) -> Session:
    """Return a cached session: torch on a GPU or without an ONNX file, and otherwise an ONNX runtime."""
    if network.torch_module and (network.file is None or is_gpu_device(device)):
        require_extra("torch", format_parameter("device", device))
        return _open_torch_session(network.torch_module, device)
    if device not in ("cpu", "auto"):
        log_warning(f"an ONNX network runs on the CPU; {format_parameter('device', device)} is ignored")
    file = network.file if isinstance(network.file, Download) else Path(os.path.abspath(network.file or ""))
    for download in network.downloads:
        if not download.path.is_file():
            download.fetch()
    file_versions = (
        get_file_version(file.path if isinstance(file, Download) else file),
        network.external_data and get_file_version(network.external_data.path),
    )
    return _open_onnx_session(
        file, network.external_data, file_versions, get_configured_runtime(), get_thread_count()
    )


def open_graph(path: Path, external_data: Download) -> tuple[Any, Execution]:
    """Return a cached `onnxruntime.InferenceSession` for a bundled graph with any inputs and outputs.

    It runs the graph's int8 variant, unless the configured runtime is a float32 one.
    """
    if not external_data.path.is_file():
        external_data.fetch()
    uses_int8 = not get_configured_runtime().endswith("float32")
    file_version = get_file_version(external_data.path)
    session = _open_graph(path, external_data, file_version, uses_int8, get_thread_count())
    return session, Execution("onnxruntime", "int8" if uses_int8 else "float32", "cpu")


@lru_cache(_MAX_CACHED_SESSIONS)
def _open_graph(
    path: Path, external_data: Download, file_version: object, uses_int8: bool, thread_count: int
) -> Any:
    from edgehub.networks.onnx_runtime import create_session

    variant = read_int8_variant(path) if uses_int8 else None
    model = variant.model if variant else path.read_bytes()
    return create_session(_store_beside_external_data(model, external_data.fetch()), thread_count)


@lru_cache(_MAX_CACHED_SESSIONS)
def _open_torch_session(module_factory: Callable[[], Any], device: str) -> Session:
    from edgehub.networks.torch_runtime import TorchSession, resolve_device

    return TorchSession(module_factory(), resolve_device(device))


@lru_cache(_MAX_CACHED_SESSIONS)
def _open_onnx_session(
    file: Path | Download,
    external_data: Download | None,
    file_versions: object,  # part of the cache key, so that a modified file is reloaded
    runtime: str,
    thread_count: int,
) -> Session:
    path = fetch_source(file)
    if runtime.startswith("openvino"):
        require_extra("openvino", f"the runtime {runtime}")
    variant = read_int8_variant(path) if runtime in ("auto", "onnxruntime") else None
    int8_model: Path | bytes | None = variant.model if variant else None
    if external_data:
        data_path = external_data.fetch()
        path = _store_beside_external_data(path.read_bytes(), data_path)
        if variant:
            int8_model = _store_beside_external_data(variant.model, data_path)
    if runtime.startswith("openvino") or (runtime == "auto" and _is_openvino_faster(variant)):
        from edgehub.networks.openvino_runtime import OpenVinoSession

        try:
            return OpenVinoSession(path, thread_count, force_float32=runtime == "openvino-float32")
        except RuntimeError as error:
            if runtime != "auto":
                raise InputError(f"OpenVINO cannot run {path}: {format_error(error)}") from error
    from edgehub.networks.onnx_runtime import OnnxSession

    return OnnxSession(path, thread_count, int8_model)


def _is_openvino_faster(variant: Int8Variant | None) -> bool:
    """Predict the faster runtime by a fixed rule; timing them would make the output non-deterministic.

    Convolutions are fastest in int8 on onnxruntime. Attention stays in float32 there, and gains more from
    OpenVINO's bfloat16.
    """
    if describe_missing_extra("openvino"):
        return False
    if variant is None:
        return True
    if "MultiHeadAttention" not in variant.operator_types:
        return False
    from edgehub.networks.openvino_runtime import has_bfloat16

    return has_bfloat16()


def _store_beside_external_data(model: bytes, data_path: Path) -> Path:
    """Copy the model to the directory of its external data, the only location that runtimes accept."""
    path = data_path.with_name(f"{hashlib.sha256(model).hexdigest()[:16]}.onnx")
    if not path.is_file():
        write_file(path, model)
    return path
