"""The models that a benchmark accepts: "all", segmenters, and torch modules in source files."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.benchmark.loading import load_models
from edgehub.benchmark.module_files import load_module_file
from tests.support.annotations import DISC_LABELS, save_label_dataset

SEGMENTER_SOURCE = """
import cv2, edgehub

class Bright(edgehub.Segmenter):
    takes = "grey8"
    def __init__(self, max_count: int = 99):
        self.max_count = max_count
    def segment(self, image, prompts):
        labels = cv2.connectedComponents((image > 120).view("uint8"))[1]
        return labels * (labels <= self.max_count)

@edgehub.hookimpl
def edgehub_segmenters():
    return [edgehub.SegmenterSpec("bright", "bright_plugin:Bright")]
"""
MODULE_SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, offset: float = 0.0):
        super().__init__()
        self.gain, self.offset = torch.nn.Parameter(torch.ones(1)), offset
    def forward(self, rgb):
        assert rgb.shape[2] % 8 == 0
        return [rgb, self.gain * (rgb - rgb.roll(1, 3)).abs().mean(1, keepdim=True) + self.offset]
"""


@pytest.fixture
def disc_dataset(save_image):
    """Two images, of three discs and of one."""
    return save_label_dataset(save_image, [DISC_LABELS, DISC_LABELS * (DISC_LABELS == 1)])


@pytest.fixture
def module_file():
    pytest.importorskip("torch")
    Path("my.py").write_text(MODULE_SOURCE)


def test_all_skips_stroke_detectors_unless_they_are_named():
    rows, skipped = load_models("all", (), "cpu")
    assert "ink" not in dict(rows)
    assert "strokes" in skipped["ink"]
    rows, skipped = load_models(["ink", "all", "sobel"], (), "cpu")
    names = [name for name, _ in rows]
    assert names[-2:] == ["ink", "sobel"]
    assert names.count("sobel") == names.count("canny") == 1
    assert "ink" not in skipped


def test_segmenter_is_scored_by_its_objects(check_cli, disc_dataset):
    Path("bright.py").write_text(SEGMENTER_SOURCE)
    segmenters = "--segmenter", "bright.py:Bright", "--segmenter", "bright.py:Bright:max_count=1"
    result = check_cli("bench", *segmenters, "--dataset", disc_dataset, "--json", "r.json", "--report", ".")
    perfect, partial = edgehub.Report.load("r.json")
    assert perfect.objects.mean_f1 == 1
    assert perfect.objects.count_error == 0
    assert perfect.ods == 1
    assert partial.objects.image_f1 == (0.5, 1)
    assert partial.objects.f1 == pytest.approx(2 * 2 / (2 + 4))
    assert partial.objects.count_error == 2 / 4
    for text in (result.stdout, Path("index.html").read_text()):
        assert "mean object F1" in text
        assert "0.750" in text


def test_detectors_accept_registered_segmenter_and_instance(install_plugin, disc_dataset):
    install_plugin("bright_plugin", SEGMENTER_SOURCE)
    models = {"name": "bright:max_count=1", "instance": edgehub.load_segmenter("bright")}
    report = edgehub.bench(models, disc_dataset, degrade="blur", thresholds=3, metrics=[])
    assert [result.objects.found for result in report] == [2, 4]
    assert edgehub.table(report, columns=["blur 1"]).rows == [["name", "0.750"], ["instance", "1.000"]]


def test_segmenter_requires_dataset_with_objects(check_cli, custom_dataset):
    Path("bright.py").write_text(SEGMENTER_SOURCE)
    result = check_cli("bench", "--segmenter", "bright.py:Bright", "--dataset", custom_dataset, exit_code=2)
    assert "annotates no objects" in result.stderr


def test_module_file_scores_like_module_instance(check_cli, custom_dataset, module_file):
    check_cli("bench", "-d", "my.py:Net", "--dataset", custom_dataset, "--limit", 1, "--json", "r.json")
    namespace = {}
    exec(MODULE_SOURCE, namespace)
    expected = edgehub.bench(namespace["Net"](), custom_dataset, limit=1)["Net"]
    assert edgehub.Report.load("r.json")["Net"].ods == expected.ods > 0.2


def test_module_file_applies_its_options_and_is_picklable(module_file, rgb_image):
    import torch
    from safetensors.torch import save_file

    save_file({"gain": torch.zeros(1)}, "net.safetensors")
    detector = load_module_file("my.py:Net:offset=-1,weights=net.safetensors,logits=true,multiple=8", "cpu")
    for instance in (detector, pickle.loads(pickle.dumps(detector))):
        assert instance.label == detector.label
        np.testing.assert_allclose(instance(rgb_image), np.full((121, 161), 1 / (1 + np.e)), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [("ofset=1", 2, "ofset"), ("weights=absent", 2, "no such file"), ("weights=my.py", 1, "safetensors")],
)
def test_module_file_rejects_invalid_options(check_cli, module_file, options, exit_code, message):
    result = check_cli("bench", "-d", f"my.py:Net:{options}", "--limit", 1, exit_code=exit_code)
    assert message in result.stderr
