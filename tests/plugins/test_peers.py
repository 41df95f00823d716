"""PiDiNet and LDC: their download, their conversion and their arithmetic."""

import pickle
import re
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.toolkit import sha256
from edgehub_peers.checkpoints import CHECKPOINTS
from edgehub_peers.detector import PeerDetector

torch = pytest.importorskip("torch")

from edgehub.nn import load_module
from edgehub_peers.networks import convert_difference_kernel


def make_pidinet_shapes(width=4):
    shapes = {"init_block": (width, 3, 3, 3), "classifier": (1, 4, 1, 1)}
    for stage in range(4):
        for block in range(1, 5 if stage else 4):
            shapes[f"block{stage + 1}_{block}.conv1"] = (width, 1, 3, 3)
            shapes[f"block{stage + 1}_{block}.conv2"] = (width, width, 1, 1)
        shapes |= {f"block{stage + 1}_1.shortcut": (width, width, 1, 1)} if stage else {}
        shapes |= {f"dilations.{stage}.conv2_{branch}": (2, 2, 3, 3) for branch in range(1, 5)}
        shapes[f"dilations.{stage}.conv1"] = (2, width, 1, 1)
        shapes[f"attentions.{stage}.conv1"] = (4, 2, 1, 1)
        shapes[f"attentions.{stage}.conv2"] = (1, 4, 3, 3)
        shapes[f"conv_reduces.{stage}.conv"] = (1, 2, 1, 1)
    return shapes


def make_pidinet_content():
    torch.manual_seed(0)
    shapes = make_pidinet_shapes()
    return {
        "state_dict": {f"module.{name}.weight": 0.25 * torch.randn(size) for name, size in shapes.items()}
    }


def make_ldc_content(width=4):
    """Return random tensors with LDC's layer names, all at one width."""
    torch.manual_seed(0)
    dense_layers = [f"dblock_{block}.denselayer{index}" for block in (3, 4) for index in range(1, block)]
    pairs = {"block_1": "bn", "block_2": "bn"} | dict.fromkeys(dense_layers, "norm")
    projections = ["side_1", "side_2", "pre_dense_2", "pre_dense_3", "pre_dense_4"]
    shapes = {f"{pair}.conv{index}": (width, width, 3, 3) for pair in pairs for index in (1, 2)}
    shapes |= {f"{name}.conv": (width, width, 1, 1) for name in projections}
    shapes |= {"block_1.conv1": (width, 3, 3, 3), "block_cat.conv1": (8, 4, 3, 3)}
    shapes["block_cat.conv3"] = (4, 8, 3, 3)
    for block, step_count in enumerate((1, 1, 2, 3), 1):
        for step in range(step_count):
            shapes[f"up_block_{block}.features.{3 * step}"] = (1, 1 if step else width, 1, 1)
            shapes[f"up_block_{block}.features.{3 * step + 2}"] = (1, 1, 2**step_count, 2**step_count)
    tensors = {f"{name}.weight": 0.1 * torch.randn(size) for name, size in shapes.items()}
    norms = [f"{pair}.{norm}{index}" for pair, norm in pairs.items() for index in (1, 2)]
    for norm in norms + [f"{name}.bn" for name in projections]:
        tensors |= {f"{norm}.{name}": torch.rand(width) + 0.5 for name in ("weight", "bias", "running_var")}
        tensors[f"{norm}.running_mean"] = torch.zeros(width)
    return tensors | {f"block_cat.norm_layer1.{name}": torch.rand(8) for name in ("weight", "bias")}


@pytest.fixture
def serve_checkpoint(tmp_path, monkeypatch):
    """A function that returns a registered checkpoint's record, with other content on a loopback server."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve_content(name, content):
        torch.save(content, "weights.pth")
        checkpoint = next(checkpoint for checkpoint in CHECKPOINTS if checkpoint.name == name)
        architecture = replace(checkpoint.architecture, base_url=f"http://127.0.0.1:{server.server_port}")
        digest = sha256(Path("weights.pth"))
        return replace(checkpoint, architecture=architecture, path="weights.pth", sha256=digest)

    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield serve_content
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "make_content"), [("pidinet", make_pidinet_content), ("ldc", make_ldc_content)]
)
def test_checkpoint_is_downloaded_and_converted_once(
    serve_checkpoint, monkeypatch, rgb_image, name, make_content
):
    checkpoint = serve_checkpoint(name, make_content())
    detector = PeerDetector(checkpoint)
    edges = detector(rgb_image)
    assert edges.std() > 1e-3
    expected = load_module(detector)(torch.from_numpy(rgb_image).permute(2, 0, 1)[None] / 255)
    assert np.allclose(edges, expected[0, 0], atol=1e-4)
    Path("weights.pth").unlink()
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("converted again"))
    assert np.array_equal(PeerDetector(checkpoint)(rgb_image), edges)


def test_checkpoint_with_pickled_object_is_rejected(serve_checkpoint):
    with pytest.raises(pickle.UnpicklingError, match="Weights only"):
        PeerDetector(serve_checkpoint("pidinet", {"state_dict": Path("weights.pth")}))


def test_pidinet_reach_covers_receptive_field(serve_checkpoint):
    checkpoint = serve_checkpoint("pidinet", make_pidinet_content())
    images = torch.rand(8, 3, 8, 512, requires_grad=True)
    columns = torch.arange(248, 256)  # every phase of the stride
    checkpoint.load_module()(images)[range(8), 0, 4, columns].sum().backward()
    image_indices, input_columns = images.grad.abs().sum((1, 2)).nonzero().T
    assert 100 < (input_columns - columns[image_indices]).abs().max() <= checkpoint.architecture.reach


@pytest.mark.parametrize("convolution_type", "CAR")
def test_plain_kernel_equals_weighted_pixel_differences(convolution_type):
    torch.manual_seed(0)
    weight, patch = torch.randn(3, 3), torch.randn(5, 5)
    ring = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
    clockwise = sorted(ring, key=lambda tap: np.arctan2(*tap))
    expected = 0
    for index, (y, x) in enumerate(ring):
        if convolution_type == "R":
            expected += weight.flatten()[index + 1] * (patch[2 + 2 * y, 2 + 2 * x] - patch[2 + y, 2 + x])
        else:
            row, column = (0, 0) if convolution_type == "C" else clockwise[(clockwise.index((y, x)) + 1) % 8]
            expected += weight[1 + y, 1 + x] * (patch[2 + y, 2 + x] - patch[2 + row, 2 + column])
    kernel = convert_difference_kernel(weight[None, None], convolution_type)[0, 0]
    window = patch if convolution_type == "R" else patch[1:4, 1:4]
    torch.testing.assert_close((kernel * window).sum(), expected)


def test_every_checkpoint_is_pinned_and_listed_without_download():
    entries = {entry["name"]: entry for entry in edgehub.list()["detectors"]}
    for checkpoint in CHECKPOINTS:
        assert re.match(r"https://raw\.githubusercontent\.com/\w+/\w+/[0-9a-f]{40}/", checkpoint.download.url)
        assert f"edgehub download {checkpoint.name}" in entries[checkpoint.name]["how_to_get"]
        assert entries[checkpoint.name]["commercial_use"] is False
