"""The `dino` detectors: their backbone download and their training."""

import pytest

import edgehub
from edgehub.networks.backbones import DINOV2_SMALL
from tests.support.networks import SHORT_RECIPE, read_run_tensors


def test_backbone_with_wrong_hash_is_rejected():
    DINOV2_SMALL.path.parent.mkdir(parents=True)
    DINOV2_SMALL.path.write_text("?")
    with pytest.raises(edgehub.InputError, match="does not match its checksum"):
        edgehub.load("dino")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["list", "info dino", "compare a.png", "bench --all --limit 1"])
def test_backbone_is_not_downloaded_implicitly(run_cli, save_image, rgb_image, monkeypatch, command):
    save_image("a.png", rgb_image)
    for downloader in ("pooch.retrieve", "huggingface_hub.hf_hub_download"):
        monkeypatch.setattr(downloader, lambda *_, **__: pytest.fail("unexpected download"))
    result = run_cli(*command.split())
    assert result.exit_code == 0
    assert "edgehub download dino" in result.stdout + result.stderr
    assert not DINOV2_SMALL.path.exists()


@pytest.mark.network
def test_inference_does_not_import_torch(run_cli, run_python, save_image, rgb_image, load_or_skip):
    save_image("a.png", rgb_image)
    load_or_skip("dino")
    result = run_cli("download", "dino")
    assert result.exit_code == 0
    assert result.stdout == "dino is ready\n"
    program = "import sys, edgehub; edgehub.detect('a.png', 'dino'); print('torch' in sys.modules)"
    assert run_python("-c", program) == b"False\n"


@pytest.mark.slow
@pytest.mark.network
def test_training_stores_only_adapter_and_decoder(run_cli, custom_dataset, rgb_image, load_or_skip):
    pytest.importorskip("torch")
    load_or_skip("dino")
    result = run_cli(
        "dino", "train", "--dataset", custom_dataset, "--steps", 2, "--set", SHORT_RECIPE, "-o", "run"
    )
    assert result.exit_code == 0
    assert result.stdout == "dino:weights=run\n"
    tensors = read_run_tensors("run")
    assert tensors["up.0"].any()
    assert sum(tensor.numel() for tensor in tensors.values()) < 3e6
    assert edgehub.detect(rgb_image, "dino:weights=run").shape == rgb_image.shape[:2]
