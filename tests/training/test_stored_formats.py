"""The stored keys of model metadata, recipes, checkpoints and histories, and runs of earlier releases."""

import json
import pickle
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.networks.metadata import ModelMetadata, parse_metadata, read_metadata
from edgehub.training.recipe import Recipe
from tests.conftest import REPOSITORY_ROOT

torch = pytest.importorskip("torch")

from safetensors.torch import save_file

from edgehub.networks.tensors import read_tensors
from edgehub.training.checkpoint import History, restore_checkpoint, save_checkpoint

RECIPE_KEYS = [
    "steps", "minutes", "batch", "crop", "rate", "warmup", "schedule", "decay", "beta2", "frozen_norms",
    "frozen_encoder", "clip", "positive_weight", "output_weights", "sliding", "sliding_gradient", "anchor",
    "anchor_weights", "min_scale", "max_scale", "stretch", "any_angle", "colour", "cast", "jpeg", "shaded",
    "drawn", "generated", "scenes", "dataset_share", "held_out", "checks", "max_side", "margin", "multiple",
    "threshold", "seed", "network",
]  # fmt: skip
PROVENANCE_KEYS = ["data", "teacher", "shipped_start", "start", "module", "loss", "masks"]
STORED_METADATA = {
    "format": 2,
    "family": "module",
    "network": {"kernel_size": 1},
    "trained_on": ["shapes:train"],
    "threshold": 0.25,
    "max_side": 512,
    "recipe": {"steps": 3},
    "margin": 4,
    "multiple": 8,
}
METADATA = ModelMetadata("module", {"kernel_size": 1}, ("shapes:train",), 0.25, 512, {"steps": 3}, 4, 8)
MODULE_SOURCE = """
from torch import nn

class Net(nn.Conv2d):
    def __init__(self, kernel_size):
        super().__init__(3, 1, kernel_size)
"""
# The exact text that release 0.3.0 wrote to detector.py.
SCRIPT_OF_RELEASE_0_3_0 = '''"""The detector of this run, whose network runs in torch."""

from pathlib import Path

from edgehub.training.own_module import RunInTorch


class Trained(RunInTorch):
    source = {source!r}
    folder = Path(__file__).parent
'''


def test_metadata_round_trips_through_stored_keys():
    assert json.loads(METADATA.to_entries()["edgehub"]) == STORED_METADATA
    assert parse_metadata({"edgehub": json.dumps(STORED_METADATA)}, Path("model.safetensors")) == METADATA


def test_recipe_stores_every_field():
    assert list(Recipe().to_dict()) == RECIPE_KEYS
    assert [field.name for field in fields(Recipe)] == RECIPE_KEYS


def test_checkpoint_round_trips_through_stored_keys():
    module, path = torch.nn.Conv2d(3, 1, 1, bias=False), Path("checkpoint.safetensors")
    optimiser = torch.optim.AdamW(module.parameters())
    module(torch.ones(1, 3, 1, 1)).sum().backward()
    optimiser.step()
    history = History([0.5], [{"step": 1, "ods": 0.7}], 2.0)
    save_checkpoint(path, METADATA, history, module, optimiser)
    tensors, entries = read_tensors(path)
    assert tensors.keys() == {
        "network/weight",
        "optimiser/0/step",
        "optimiser/0/exp_avg",
        "optimiser/0/exp_avg_sq",
    }
    assert entries.keys() == {"edgehub", "history"}
    assert json.loads(entries["history"]) == {
        "losses": [0.5],
        "checks": [{"step": 1, "ods": 0.7}],
        "seconds": 2,
    }
    assert restore_checkpoint(path, (tensors, entries), METADATA, module, optimiser) == history


def test_finished_run_has_stored_keys(custom_dataset):
    edgehub.train(
        torch.nn.Conv2d(3, 1, 1), "run", dataset=custom_dataset, steps=1, batch=1, crop=32, checks=1
    )
    history = json.loads(Path("run/history.json").read_text())
    assert list(history) == ["format", "losses", "checks", "seconds"]
    assert history["format"] == 1
    assert [list(scores) for scores in history["checks"]] == [["step", "ods", "threshold"]]
    assert (
        list(read_metadata(Path("run/model.safetensors"), "module").recipe) == RECIPE_KEYS + PROVENANCE_KEYS
    )


@pytest.fixture
def torch_run():
    """Write the weights of a run whose module averages the channels, and return its class reference."""
    Path("net.py").write_text(MODULE_SOURCE)
    Path("run").mkdir()
    tensors = {"weight": torch.full((1, 3, 1, 1), 1 / 3), "bias": torch.zeros(1)}
    save_file(tensors, "run/model.safetensors", {"edgehub": json.dumps(STORED_METADATA)})
    return f"{Path('net.py').resolve()}:Net"


def assert_runs_channel_mean(detector, image):
    expected = 1 / (1 + np.exp(-image.mean(2) / 255))
    assert detector.threshold == 0.25
    assert np.allclose(detector(image), expected, atol=1e-5)
    assert np.allclose(pickle.loads(pickle.dumps(detector))(image), expected, atol=1e-5)


@pytest.mark.parametrize("detector", ["run", "run/detector.py:Trained"])
def test_script_of_release_0_3_0_opens(torch_run, rgb_image, detector):
    Path("run/detector.py").write_text(SCRIPT_OF_RELEASE_0_3_0.format(source=torch_run))
    assert_runs_channel_mean(edgehub.load(detector), rgb_image)


@pytest.mark.parametrize("detector", ["run", "run/model.module"])
def test_module_reference_opens(torch_run, rgb_image, detector):
    Path("run/model.module").write_text('{"format": 1, "source": "../net.py:Net"}')
    assert_runs_channel_mean(edgehub.load(detector), rgb_image)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "must be JSON with"),
        ("\x80", "must be JSON with"),
        ('{"format": 2, "source": "a.py:A"}', "upgrade"),
    ],
)
def test_invalid_module_reference_is_rejected(torch_run, content, message):
    Path("run/model.module").write_text(content)
    with pytest.raises(edgehub.InputError, match=message):
        edgehub.load("run")


@pytest.fixture
def unpack_release_0_1_0_runs():
    shutil.unpack_archive(REPOSITORY_ROOT / "tests/files/runs-1.tar.xz")


def test_format_1_metadata_has_default_margin_and_multiple(unpack_release_0_1_0_runs):
    metadata = read_metadata(Path("finished/model.safetensors"), "fdc")
    assert metadata.margin == 8
    assert metadata.multiple == 16
    assert edgehub.load("finished/model.onnx").network.margin == 8


def test_finished_run_of_release_0_1_0_opens_without_torch(unpack_release_0_1_0_runs, run_python):
    program = """
import sys, edgehub, numpy as np
edges = edgehub.detect("scene.png", "fdc:weights=finished")
print(abs(edges - np.load("finished-map.npy")).max(), "torch" in sys.modules)
"""
    max_error, imports_torch = run_python("-c", program).split()
    assert float(max_error) < 0.002
    assert imports_torch == b"False"


def test_interrupted_run_of_release_0_1_0_resumes(unpack_release_0_1_0_runs):
    recipe = {"steps": 2, "batch": 2, "crop": 48, "checks": 1, "held_out": 1, "rate": 1e-5}
    edgehub.train("fdc", "killed", dataset="shapes", start="fdc-tiny", **recipe)
    finished, resumed = (
        json.loads(Path(name, "history.json").read_text()) for name in ("finished", "killed")
    )
    assert len(resumed["losses"]) == 2
    assert resumed["losses"][0] == finished["losses"][0]
