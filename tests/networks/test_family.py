"""How a family resolves, loads and exports weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import edgehub
from edgehub.networks.family import FUSED_OUTPUT, Family
from edgehub.networks.metadata import ModelMetadata
from edgehub.networks.weights import Weights
from edgehub.toolkit import sha256
from edgehub_fdc.family import FAMILY
from tests.support.networks import CHANNEL_WEIGHTS

torch = pytest.importorskip("torch")

from safetensors.torch import save_file


class PointwiseFamily(Family):
    def build_module(self, options, outputs=FUSED_OUTPUT):
        return torch.nn.Conv2d(3, 1, 1, bias=False)


def test_downloaded_third_party_weights_use_declared_preprocessing_and_metadata(rgb_image):
    save_file({"weight": torch.from_numpy(CHANNEL_WEIGHTS).view(1, 3, 1, 1)}, "peer.safetensors")
    download = edgehub.Download("https://example.invalid/peer.safetensors", sha256(Path("peer.safetensors")))
    download.path.parent.mkdir(parents=True)
    shutil.copy("peer.safetensors", download.path)  # a cached file is not requested
    weights = Weights(
        name="peer",
        source=download,
        preprocess=edgehub.Preprocess("bgr", 2, (1,), (1, 2, 4)),
        metadata=ModelMetadata("pointwise", threshold=0.3),
        licence="CC0",
    )
    family = PointwiseFamily(
        name="pointwise",
        recipe_directory=Path(),
        default_recipe="",
        finetune_recipe="",
        pretrained=(weights,),
    )
    network = family.describe_network(family.find_weights("peer"))
    assert network.threshold == 0.3
    assert network.licence == "CC0"
    expected = expit((rgb_image[..., ::-1] / 127.5 - 1) / (1, 2, 4) @ CHANNEL_WEIGHTS)
    assert np.allclose(edgehub.NetworkDetector(network)(rgb_image), expected, atol=1e-4)


def test_find_weights_never_interprets_path_as_name():
    Path("fdc-tiny").mkdir()
    assert FAMILY.find_weights("fdc-tiny").name == "fdc-tiny"
    with pytest.raises(edgehub.InputError, match="fdc-tiny contains no finished training run"):
        edgehub.load("fdc:weights=fdc-tiny")


def test_unrelated_export_beside_weights_is_ignored(rgb_image):
    edgehub.configure(runtime="onnxruntime-float32")
    shutil.copy(FAMILY.find_weights("fdc-tiny").source, "custom.safetensors")
    shutil.copy(FAMILY.find_weights("fdc-contour").export, "custom.onnx")
    edges = edgehub.detect(rgb_image, "fdc:weights=custom.safetensors")
    assert np.allclose(edges, edgehub.detect(rgb_image, "fdc-tiny"), atol=1 / 255)


@pytest.mark.parametrize("name", ["fdc", "dino"])
def test_pickled_weights_are_rejected(run_cli, save_image, rgb_image, name):
    save_image("a.png", rgb_image)
    torch.save({"a": torch.zeros(1)}, "model.pt")
    result = run_cli("detect", "a.png", "-d", f"{name}:weights=model.pt")
    assert result.exit_code == 1
    assert "not a valid safetensors file" in result.stderr
