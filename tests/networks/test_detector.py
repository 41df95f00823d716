"""`NetworkDetector` and `-d model.onnx`, on ONNX files that the tests build."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import edgehub
from edgehub._utils.extras import describe_missing_extra
from edgehub_fdc.family import FAMILY
from tests.support.networks import CHANNEL_WEIGHTS, write_channel_mixer


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino-float32"])
@pytest.mark.parametrize("shape", [(1, 3, "h", "w"), ("n", "h", "w", 3), (1, 3, 200, 256), (2, 200, 256, 3)])
@pytest.mark.parametrize(
    "options", ["", ",output=sum,logits=true", ",output=0,logits=true,multiple=32,margin=4"]
)
def test_onnx_file_supports_any_layout_size_and_output(runtime, rgb_image, shape, options, monkeypatch):
    if runtime != "onnxruntime" and describe_missing_extra("openvino"):
        pytest.skip("needs the openvino extra")
    monkeypatch.setenv("EDGEHUB_RUNTIME", runtime)
    edges = edgehub.detect(rgb_image, f"{write_channel_mixer(shape=shape)}:preprocess=unit{options}")
    assert np.allclose(edges, expit(rgb_image / 255 @ CHANNEL_WEIGHTS), atol=1e-5)


def test_preprocessing_options_normalise_input(rgb_image):
    for options, expected_input in (
        ("preprocess=imagenet", (rgb_image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ("preprocess=caffe", rgb_image[..., ::-1] - (104.007, 116.669, 122.679)),
        ("order=bgr,scale=2,mean=1,deviation=1,2,4", (rgb_image[..., ::-1] / 127.5 - 1) / (1, 2, 4)),
    ):
        edges = edgehub.detect(rgb_image, f"{write_channel_mixer()}:{options}")
        assert np.allclose(edges, expit(expected_input @ CHANNEL_WEIGHTS), atol=1e-4)


def test_image_is_downscaled_to_fixed_input_size():
    ramp = np.tile(np.linspace(0, 1, 300, dtype=np.float32)[:, None], (100, 1, 3))
    edges = edgehub.detect(ramp, f"{write_channel_mixer(shape=(1, 3, 64, 64))}:preprocess=unit")
    assert np.allclose(edges, expit(ramp @ CHANNEL_WEIGHTS), atol=0.005)


def test_third_party_file_requires_explicit_options(run_cli, save_image, rgb_image):
    save_image("a.png", rgb_image)
    result = run_cli("detect", "a.png", "-d", write_channel_mixer())
    assert result.exit_code == 2
    for preset in ("unit", "imagenet", "caffe"):
        assert preset in result.stderr
    result = run_cli("detect", "a.png", "-d", "net.onnx:preprocess=caffe,output=sum")
    assert result.exit_code == 1
    assert "logits=true" in result.stderr
    result = run_cli("detect", "a.png", "-d", "net.onnx:preprocess=unit")
    assert result.exit_code == 0
    assert result.stdout == "a.net.png\n"


def test_exported_file_needs_no_options(rgb_image):
    path = shutil.copy(FAMILY.find_weights("fdc-tiny").export, "exported.onnx")
    assert np.array_equal(edgehub.detect(rgb_image, path), edgehub.detect(rgb_image, "fdc-tiny"))


@pytest.mark.slow
def test_pidinet_reaches_published_score(external_directory, monkeypatch):
    monkeypatch.setenv("EDGEHUB_RUNTIME", "auto")
    detector = f"{external_directory}/peers/pidinet.onnx:preprocess=imagenet"
    (result,) = edgehub.bench(detector, "bsds500", data_dir=external_directory / "data", metrics=[])
    assert result.ods == pytest.approx(0.807, abs=0.001)


def test_detect_batch_applies_detect_of_subclass(rgb_image):
    class Inverted(edgehub.NetworkDetector):
        def detect(self, image):
            return 1 - super().detect(image)

    detector = Inverted(edgehub.Network(file=write_channel_mixer(), preprocess="unit"))
    (edges,) = detector.detect_batch([rgb_image])
    assert np.allclose(edges, 1 - expit(rgb_image / 255 @ CHANNEL_WEIGHTS), atol=1e-5)


def test_plugin_declares_network_and_preset_options(install_plugin, rgb_image):
    source = f"""
import edgehub
@edgehub.hookimpl
def edgehub_detectors():
    file = {os.path.abspath(write_channel_mixer())!r}
    network = edgehub.Network(file=file, preprocess="unit", threshold=0.3, licence="CC0")
    soft = edgehub.DetectorSpec("soft", "edgehub_classic.detectors:Sobel", options={{"sigma": 3.0}})
    return [network.spec("mixer"), soft]
"""
    install_plugin("described", source)
    info = edgehub.info("mixer")
    assert info["threshold"] == 0.3
    assert info["licence"] == "CC0"
    assert np.allclose(
        edgehub.detect(rgb_image, "mixer"), expit(rgb_image / 255 @ CHANNEL_WEIGHTS), atol=1e-5
    )
    assert edgehub.load("soft").label == "soft"
    assert edgehub.load("soft").sigma == 3
    assert edgehub.load("soft:sigma=1").sigma == 1


def test_detectors_and_reports_unpickle_in_another_process(run_python, custom_dataset, rgb_image):
    Path("constants.py").write_text("FACTOR = 0.5")
    Path("custom.py").write_text(
        "import edgehub, constants\n"
        "class Custom(edgehub.Detector):\n"
        "    def detect(self, image): return image[..., 0] * constants.FACTOR"
    )
    names = "fdc-tiny:detail=0.5", "canny:sigma=1", "pso-ca-r2", "custom.py:Custom"
    detectors = [edgehub.load(name) for name in names]
    report = edgehub.bench(detectors, custom_dataset, thresholds=3)
    Path("payload").write_bytes(pickle.dumps((detectors, report, rgb_image)))
    program = """
import pickle, sys
detectors, report, image = pickle.load(open("payload", "rb"))
sums = [(detector.label, detector(image).sum()) for detector in detectors]
sys.stdout.buffer.write(pickle.dumps((sums, report)))
"""
    sums, unpickled_report = pickle.loads(run_python("-I", "-c", program))
    assert sums == [(detector.label, detector(rgb_image).sum()) for detector in detectors]
    assert unpickled_report.to_json() == report.to_json()


def test_torch_module_receives_rgb_regardless_of_file_conventions(rgb_image):
    torch = pytest.importorskip("torch")
    module = torch.nn.Conv2d(3, 1, 1, bias=False)
    module.weight.data = torch.from_numpy(CHANNEL_WEIGHTS).view(1, 3, 1, 1)
    network = edgehub.Network(
        file=None, preprocess="caffe", logits=True, layout="nchw", output="sum", torch_module=lambda: module
    )
    expected = 1 / (1 + np.exp(-rgb_image.astype(float) / 255 @ CHANNEL_WEIGHTS))
    assert np.allclose(edgehub.NetworkDetector(network)(rgb_image), expected, atol=1e-5)
