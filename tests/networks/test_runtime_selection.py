"""The selection of runtimes, devices and threads, and the session cache."""

import os
import sys
from pathlib import Path

import pytest

import edgehub
from edgehub._utils.extras import EXTRAS, describe_missing_extra
from edgehub.networks.int8_variant import read_int8_variant
from edgehub.networks.runtime_selection import _is_openvino_faster
from edgehub_dino.family import FAMILY as DINO_FAMILY
from edgehub_fdc.family import FAMILY as FDC_FAMILY
from tests.support.networks import write_channel_mixer

requires_openvino = pytest.mark.skipif(
    bool(describe_missing_extra("openvino")), reason="needs the openvino extra"
)


def test_session_is_cached_until_file_changes(rgb_image):
    session = edgehub.load(f"{write_channel_mixer()}:preprocess=unit").session
    assert edgehub.load("net.onnx:preprocess=imagenet,threshold=0.2").session is session
    assert edgehub.load("fdc:scales=1,0.5").session is edgehub.load("fdc").session
    os.remove("net.onnx")
    assert edgehub.detect(rgb_image, f"{write_channel_mixer(factor=0)}:preprocess=unit").std() == 0


def test_unknown_device_is_rejected(run_cli):
    result = run_cli("bench", "-d", "canny", "--device", "banana")
    assert result.exit_code == 2
    assert "unknown device 'banana'" in result.stderr


def test_results_record_actual_runtime(custom_dataset, monkeypatch):
    report = edgehub.bench("canny", custom_dataset, device="cuda")
    assert report["canny"].runs_on["device"] == "cpu"
    assert report.environment["device"] == "cpu"
    monkeypatch.setenv("EDGEHUB_RUNTIME", "onnxruntime-float32")
    float32_result = edgehub.bench("fdc-tiny", custom_dataset)["fdc-tiny"]
    assert float32_result.runs_on == {"runtime": "onnxruntime", "precision": "float32", "device": "cpu"}
    if not describe_missing_extra("openvino"):
        monkeypatch.setenv("EDGEHUB_RUNTIME", "openvino")
        openvino_result = edgehub.bench("fdc-tiny", custom_dataset)["fdc-tiny"]
        precision = "bfloat16" if "_bf16" in Path("/proc/cpuinfo").read_text() else "float32"
        assert openvino_result.runs_on == {"runtime": "openvino", "precision": precision, "device": "cpu"}
        assert openvino_result.ods == pytest.approx(float32_result.ods, abs=0.005)


def test_thread_count_follows_cpu_quota_and_environment(run_python, monkeypatch):
    program = """
import joblib
joblib.cpu_count = lambda: 3
import edgehub
print(edgehub.load("fdc-tiny").session.session.get_session_options().intra_op_num_threads)
"""
    assert run_python("-c", program) == b"3\n"
    monkeypatch.setenv("EDGEHUB_THREADS", "1")
    assert run_python("-c", program) == b"1\n"


@pytest.mark.parametrize("has_torch", [True, False])
def test_auto_device_without_gpu_runs_onnx_export(monkeypatch, has_torch):
    if has_torch:
        torch = pytest.importorskip("torch")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    else:
        monkeypatch.setitem(EXTRAS, "torch", ("no_such_module",))
    assert edgehub.load("fdc-tiny", device="auto").session is edgehub.load("fdc-tiny").session


@requires_openvino
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_auto_runtime_prefers_openvino_only_for_attention_with_bfloat16(monkeypatch, has_bfloat16):
    monkeypatch.setattr("edgehub.networks.openvino_runtime.has_bfloat16", lambda: has_bfloat16)
    attention_variant = read_int8_variant(DINO_FAMILY.find_weights("dino").export)
    convolutional_variant = read_int8_variant(FDC_FAMILY.find_weights("fdc-tiny").export)
    assert "MultiHeadAttention" in attention_variant.operator_types
    assert _is_openvino_faster(attention_variant) == has_bfloat16
    assert not _is_openvino_faster(convolutional_variant)


@requires_openvino
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_openvino_memory_does_not_grow_with_image_sizes(run_python, monkeypatch):
    monkeypatch.setenv("EDGEHUB_RUNTIME", "openvino")
    program = """
import itertools, resource, numpy, edgehub
detector = edgehub.load("fdc-tiny")
for sizes in ([(128, 128)], itertools.product(range(16, 128, 16), repeat=2)):
    for size in sizes:
        detector(numpy.zeros(size, "uint8"))
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""
    bytes_before, bytes_after = map(int, run_python("-c", program).split())
    assert bytes_after - bytes_before < 80e6
