"""ONNX export and its int8 variant: accuracy, runtime selection and the fallback to float32."""

from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub._utils.extras import describe_missing_extra
from edgehub.datasets.shapes import generate_scene
from edgehub.imaging import tiling
from edgehub.networks.int8_variant import INT8_VARIANT_KEY, read_int8_variant
from edgehub_fdc.family import FAMILY

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

from torch import nn

from edgehub.networks.export import export_module
from edgehub.networks.onnx_runtime import evaluate_model


@pytest.fixture(scope="module", autouse=True)
def disable_timing():
    """Make the export independent of the CPU's speed."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("edgehub.networks.export.measure_cpu_seconds", lambda *_: 1)
        yield


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "tiny.onnx"
    path.write_bytes(FAMILY.export_onnx(FAMILY.find_weights("fdc-tiny")))
    return path


def load_on_runtime(runtime, path):
    edgehub.configure(runtime=runtime)
    return edgehub.load(f"fdc:weights={path}")


def export_and_load(module):
    Path("custom.onnx").write_bytes(export_module(module.eval(), {}, compress=True))
    edgehub.configure(runtime="onnxruntime")
    return edgehub.load("custom.onnx:preprocess=unit")


def test_int8_is_default_and_close_to_float32(onnx_file):
    int8, float32 = load_on_runtime("auto", onnx_file), load_on_runtime("onnxruntime-float32", onnx_file)
    assert int8.execution == ("onnxruntime", "int8", "cpu")
    assert float32.execution == ("onnxruntime", "float32", "cpu")
    image = generate_scene(99)
    assert 0 < np.abs(int8(image) - float32(image)).mean() < 3 / 255
    assert onnx_file.stat().st_size < 600_000


def test_export_is_plain_float32_model_for_other_readers(onnx_file, rgb_image):
    rgb = np.float32(rgb_image[None, :112, :160] / 255)
    onnx.checker.check_model(onnx_file)
    ((edges,),) = evaluate_model(onnx_file.read_bytes(), [rgb])
    module, _ = FAMILY.load_module(FAMILY.find_weights("fdc-tiny"))
    expected = module(torch.from_numpy(rgb).permute(0, 3, 1, 2)).sigmoid().detach().numpy()
    assert np.abs(edges - expected).max() <= 1 / 255


def test_int8_finds_no_edges_in_flat_or_smooth_images(onnx_file):
    detector, rng = load_on_runtime("auto", onnx_file), np.random.default_rng(0)
    for start, stop in rng.random((20, 2, 3)):
        ramp = np.tile(np.linspace(start, stop, 400, dtype=np.float32), (32, 1, 1))
        for image in (ramp, ramp.swapaxes(0, 1), np.full((32, 32, 3), start, np.float32)):
            # Calling the detector would normalise the intensity of a dim ramp.
            assert detector.detect(image).max() < detector.threshold / 2


def test_int8_tiled_output_matches_untiled(onnx_file, monkeypatch):
    detector = load_on_runtime("auto", onnx_file)
    image = np.hstack([generate_scene(seed)[:48] for seed in range(4)])
    untiled = detector(image)
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 800)
    assert len(tiling.compute_tiles(untiled.shape, detector.network.reach)) > 1
    assert np.abs(detector(image) - untiled).max() <= 1 / 255


def test_sum_of_two_int8_products_fits_int16(onnx_file):
    """CPUs without VNNI would saturate otherwise."""
    model = onnx.load_from_string(read_int8_variant(onnx_file).model)
    names = [
        node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear" and node.attribute
    ]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    ((_, *weights),) = evaluate_model(model.SerializeToString(), [np.zeros((1, 16, 16, 3), np.float32)])
    assert len(weights) > 10
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.parametrize("entry_value", [None, "corrupt"])
def test_file_without_valid_int8_variant_runs_in_float32(onnx_file, rgb_image, entry_value):
    model = onnx.load(onnx_file)
    entries = {entry.key: entry.value for entry in model.metadata_props} | {INT8_VARIANT_KEY: entry_value}
    onnx.helper.set_model_props(model, {key: value for key, value in entries.items() if value})
    onnx.save(model, "old.onnx")
    expected = load_on_runtime("onnxruntime-float32", onnx_file)(rgb_image)
    assert np.array_equal(load_on_runtime("onnxruntime", "old.onnx")(rgb_image), expected)
    expected_runtime = "onnxruntime" if describe_missing_extra("openvino") else "openvino"
    assert load_on_runtime("auto", "old.onnx").execution.runtime == expected_runtime


class MixedLayers(nn.Module):
    """Uses layers that the bundled networks lack."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.GELU(), nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8)
        )
        self.shared = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.BatchNorm2d(8), nn.ReLU())
        self.gate, self.head = nn.Linear(8, 8), nn.Conv2d(16, 1, 1)

    def forward(self, rgb):
        fine = self.shared(self.stem(rgb))
        coarse = self.shared(nn.functional.max_pool2d(fine * 2 + 1, 2))
        coarse = coarse * self.gate(coarse.mean((2, 3))).sigmoid()[..., None, None]
        upsampled = nn.functional.interpolate(coarse, rgb.shape[2:], mode="bilinear")
        return self.head(torch.cat([fine, upsampled], 1))


def test_custom_module_is_quantised(rgb_image):
    torch.manual_seed(0)
    module, image = MixedLayers(), rgb_image[:112, :160]
    detector = export_and_load(module)
    expected = module(torch.from_numpy(image).permute(2, 0, 1)[None] / 255).sigmoid().detach().numpy()
    assert detector.execution.precision == "int8"
    assert np.abs(detector(image) - expected).mean() < 0.1 * expected.std()


def test_slower_int8_variant_is_rejected(monkeypatch, caplog):
    torch.manual_seed(0)
    monkeypatch.setattr(
        "edgehub.networks.export.measure_cpu_seconds", lambda model, _: model.count(b"QuantizeLinear")
    )
    assert export_and_load(MixedLayers()).execution.precision == "float32"
    assert "the int8 variant is slower" in caplog.text


def test_inaccurate_int8_variant_is_rejected(caplog):
    layers = [nn.Conv2d(3, 3, 1) for _ in range(7)]
    for layer in layers:
        nn.init.dirac_(layer.weight)
        nn.init.zeros_(layer.bias)
    # The offset makes one quantisation step larger than the image's range.
    nn.init.constant_(layers[0].bias, 1000)
    nn.init.constant_(layers[-1].bias, -1000)
    assert export_and_load(nn.Sequential(*layers)).execution.precision == "float32"
    assert "stays in float32: the int8 variant has a relative error" in caplog.text
