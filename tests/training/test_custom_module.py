"""Training a user-defined module, with custom losses, partial labels and label alignment."""

import json
import pickle
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.models.serialisation import PortableModel, compute_fingerprint
from edgehub.networks.metadata import read_metadata

torch = pytest.importorskip("torch")

from safetensors.torch import load_file
from torch import nn

MINIMAL_RECIPE = {"steps": 3, "batch": 2, "crop": 32, "checks": 0, "warmup": 1}
MODULE_SOURCE = """
import torch
from torch import nn

class Strided(nn.Module):
    def __init__(self, width: int = 2):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, width, 32, 32), nn.ConvTranspose2d(width, 1, 32, 32)
        self.skip = nn.Conv2d(3, 1, 3, padding=1)

    def forward(self, rgb):
        coarse = self.down(rgb)
        return [coarse[:, :1], self.up(coarse) + self.skip(rgb)]

class Spectral(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 3, padding=1)

    def forward(self, rgb):
        return super().forward(torch.fft.ifft2(torch.fft.fft2(rgb)).real)

def compute_squared_error(outputs, label, valid):
    return ((outputs[-1].sigmoid() - label) * valid).square().mean()
"""


def build_small_module():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU(), nn.Conv2d(12, 1, 3, padding=1)
    )


def test_module_trains_in_place_and_run_directory_is_detector():
    class HighPass(nn.Sequential):  # the filter lets two layers converge within a second
        def forward(self, rgb):
            return super().forward(rgb - nn.functional.avg_pool2d(rgb, 5, 1, 2, count_include_pad=False))

    module = HighPass(*build_small_module())
    recipe = {"steps": 60, "crop": 48, "rate": 2e-2, "warmup": 5, "checks": 1, "held_out": 2}
    detector_string = edgehub.train(module, "run", dataset="shapes", **recipe)
    assert detector_string == str(Path("run/model.onnx"))
    detector = edgehub.load("run")
    assert detector.label == "run"
    assert detector.network.file == edgehub.load(detector_string).network.file
    assert detector.trained_on == read_metadata(Path("run/model.safetensors"), "module").trained_on
    assert edgehub.bench(detector_string, "shapes", limit=4).results[0].ods > 0.7
    torch.testing.assert_close(load_file("run/model.safetensors"), dict(module.state_dict()))

    payload = pickle.dumps(PortableModel(detector))
    with chdir("run"):  # a cluster worker has another working directory
        worker_detector = pickle.loads(payload).model
    assert worker_detector.label == "run"
    assert worker_detector.network.file == detector.network.file


def test_class_and_loss_from_file_train_with_custom_multiple(run_cli, custom_dataset, rgb_image):
    Path("my.py").write_text(MODULE_SOURCE)
    command = f"train -d my.py:Strided --dataset {custom_dataset} --loss my.py:compute_squared_error".split()
    command += ["--steps", 2]
    result = run_cli(*command, "--set", "crop=32", "-o", "run")
    assert result.exit_code == 2
    assert "multiple=32" in result.stderr
    result = run_cli(
        *command, "--network", "width=3", "--set", "crop=32,multiple=32,margin=5,checks=1", "-o", "run"
    )
    assert result.exit_code == 0
    detector = edgehub.load(result.stdout.strip())
    assert detector.network.margin == 5
    assert detector.network.multiple == 32
    assert detector(rgb_image[:41, :70]).shape == (41, 70)
    assert run_cli(*command, "--from", "run", "--set", "crop=32,checks=0", "-o", "finetuned").exit_code == 0
    metadata = read_metadata(Path("finetuned/model.safetensors"), "module")
    assert metadata.network_options == {"width": 3}
    assert metadata.multiple == 32
    assert metadata.recipe["loss"] == "compute_squared_error"


def test_unexportable_module_stores_reference_and_runs_in_torch(custom_dataset, rgb_image):
    Path("my.py").write_text(MODULE_SOURCE)
    detector_string = edgehub.train("my.py:Spectral", "run", dataset=custom_dataset, **MINIMAL_RECIPE)
    assert detector_string == str(Path("run/model.module"))
    expected_reference = {"format": 1, "source": f"{Path('my.py').resolve()}:Spectral"}
    assert json.loads(Path(detector_string).read_text()) == expected_reference
    assert not list(Path("run").glob("*.py"))
    convolution = nn.Conv2d(3, 1, 3, padding=1)
    convolution.load_state_dict(load_file("run/model.safetensors"))
    expected = convolution(torch.from_numpy(rgb_image).permute(2, 0, 1) / 255)[0].sigmoid().detach().numpy()
    detector = pickle.loads(pickle.dumps(edgehub.load("run")))
    assert detector.label == "run"
    assert np.allclose(detector(rgb_image)[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4)


def test_fingerprint_of_torch_run_depends_on_weights_and_source(custom_dataset):
    Path("my.py").write_text(MODULE_SOURCE)
    for seed in (0, 1):
        edgehub.train("my.py:Spectral", f"run{seed}", dataset=custom_dataset, seed=seed, **MINIMAL_RECIPE)
    original = compute_fingerprint(edgehub.load("run0"))
    assert compute_fingerprint(edgehub.load("run0")) == original
    Path("run1/model.safetensors").replace("run0/model.safetensors")
    with_new_weights = compute_fingerprint(edgehub.load("run0"))
    assert with_new_weights != original
    Path("my.py").write_text(MODULE_SOURCE.replace(".real", ".imag"))
    assert compute_fingerprint(edgehub.load("run0")) != with_new_weights


def test_export_with_hard_coded_size_is_discarded(custom_dataset):
    class SizeDependent(nn.Conv2d):
        def forward(self, rgb):
            return super().forward(rgb) + np.log(int(rgb.shape[2]) / 64) * 5

    detector = edgehub.train(SizeDependent(3, 1, 1), "run", dataset=custom_dataset, **MINIMAL_RECIPE)
    assert detector.execution.runtime == "torch"
    assert not Path("run/model.onnx").exists()


def test_module_with_tied_weights_and_views_trains(custom_dataset):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Conv2d(3, 3, 3, padding=1)

        def forward(self, rgb):
            return self.second(self.first(rgb)).view(len(rgb), -1).view(rgb.shape).mean(1)

    module = Tied()
    initial_weight = module.first.weight.detach().clone()
    recipe = MINIMAL_RECIPE | {"checks": 1}
    edgehub.train(module, "run", dataset=custom_dataset, loss=nn.BCEWithLogitsLoss(), **recipe)
    tensors = load_file("run/model.safetensors")
    assert torch.equal(tensors["first.weight"], tensors["second.weight"])
    assert not torch.equal(tensors["first.weight"], initial_weight)


@pytest.mark.parametrize(
    ("module", "overrides", "message"),
    [
        (nn.Sequential(nn.Conv2d(3, 1, 1), nn.Sigmoid()), {}, "ends in a sigmoid"),
        (nn.Identity(), {}, "no parameters"),
        (nn.Sequential(nn.Conv2d(3, 1, 1), nn.Flatten()), {}, "must return logits"),
        (nn.Conv2d(3, 1, 1), {"loss": nn.MSELoss(reduction="none")}, "must return a scalar"),
        (nn.Conv2d(3, 1, 1), {"anchor": 0.5}, r"anchor=0\.5 requires start"),
        ("fdc", {"multiple": 8}, "multiple of 16, got multiple=8"),
    ],
)
def test_invalid_argument_raises_usage_error(custom_dataset, module, overrides, message):
    with pytest.raises(edgehub.UsageError, match=message):
        edgehub.train(module, "run", dataset=custom_dataset, **MINIMAL_RECIPE | overrides)


@pytest.mark.parametrize("loss", [None, nn.BCEWithLogitsLoss()])
def test_annotations_in_unlabelled_regions_have_no_effect(save_image, loss):
    rng = np.random.default_rng(0)
    mask = np.tile(np.arange(48) < 24, (48, 1)).astype(np.uint8)
    for name in "abc":
        image, lines = rng.integers(0, 256, (48, 48, 3), np.uint8), np.eye(48, dtype=np.uint8) * 255
        for dataset, annotation in (("full", lines), ("partial", lines * mask)):
            save_image(f"{dataset}/images/{name}.png", image)
            save_image(f"{dataset}/gt/{name}.png", annotation)
        save_image(f"masks/{name}.png", mask * 255)

    def train_weight(dataset, run_directory, **options):
        module, recipe = build_small_module(), MINIMAL_RECIPE | {"drawn": 0, "min_scale": 0.3}
        edgehub.train(module, run_directory, dataset=dataset, loss=loss, **recipe, **options)
        return module[3].weight

    masked_weight = train_weight("full", "1", labelled="masks")
    assert torch.equal(masked_weight, train_weight("partial", "2", labelled="masks"))
    assert not torch.equal(masked_weight, train_weight("partial", "3"))  # unlabelled differs from background


def test_label_alignment_thins_predicted_lines(save_image):
    for index, annotation_error in enumerate([-2, -1, -1, 0, 0, 1, 1, 2]):
        image, lines = np.zeros((2, 48, 48), np.uint8)
        image[:, 24], image[:, 25:], lines[:, 24 + annotation_error] = 128, 255, 255
        save_image(f"data/images/{index}.png", image)
        save_image(f"data/gt/{index}.png", lines)
    recipe = {"steps": 200, "crop": 32, "rate": 2e-2, "warmup": 5, "checks": 0, "positive_weight": 2}
    recipe |= {"drawn": 0, "min_scale": 1, "max_scale": 1, "any_angle": 0, "stretch": 0, "cast": 0}

    def measure_peak_fraction(sigma):
        detector = edgehub.train(build_small_module(), f"run{sigma}", dataset="data", sliding=sigma, **recipe)
        profile = edgehub.detect(image, detector)[20]
        return profile[23:26].max() / profile[20:29].sum()

    assert measure_peak_fraction(0) < 0.55
    assert measure_peak_fraction(1.5) > 0.7
