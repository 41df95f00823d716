import pickle
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub import Prompts
from edgehub.models.serialisation import PortableModel, compute_fingerprint
from edgehub.plugins.registry import PluginRegistry
from edgehub.segmentation.segmenter import run_segmenter

SOURCE = """
from pathlib import Path
import edgehub

class Bright(edgehub.Segmenter):
    takes = "grey"

    def __init__(self, level: float = 0.5, file: Path | None = None):
        self.level, self.file = level, file

    def segment(self, image, prompts):
        return image > self.level
"""
RAMP = np.tile(np.linspace(0, 1, 10, dtype=np.float32), (4, 1))


class FixedSegmenter(edgehub.Segmenter):
    accepts_prompts = True

    def __init__(self, labels):
        self.labels = labels

    def segment(self, image, prompts):
        self.prompts = prompts
        return self.labels


def test_load_segmenter_parses_options_and_fingerprints_them():
    Path("mine.py").write_text(SOURCE)
    segmenter = edgehub.load_segmenter("mine.py:Bright:level=0.8")
    labels = segmenter(RAMP)
    assert segmenter.label == "Bright:level=0.8"
    assert labels.dtype == np.int32
    assert labels.sum() == 8
    assert compute_fingerprint(segmenter) != compute_fingerprint(edgehub.load_segmenter("mine.py:Bright"))
    with pytest.raises(edgehub.UsageError, match="accepts no prompts"):
        segmenter(RAMP, Prompts(subject=True))
    with pytest.raises(edgehub.DetectorError, match=r"not a subclass of edgehub\.Detector"):
        edgehub.load("mine.py:Bright")


def test_hook_registers_names_and_run_directories(monkeypatch, tmp_path):
    (tmp_path / "bright_plugin.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    specs = [
        edgehub.SegmenterSpec("bright", "bright_plugin:Bright"),
        edgehub.SegmenterSpec("bright-file", "bright_plugin:Bright", suffix=".onnx"),
    ]
    registry = PluginRegistry()
    plugin = type("Plugin", (), {"edgehub_segmenters": staticmethod(edgehub.hookimpl(lambda: specs))})
    registry.add_plugin(plugin, "mine 1")
    monkeypatch.setattr("edgehub.models.loading.get_registry", lambda: registry)
    Path("run").mkdir()
    Path("run/model.onnx").touch()
    assert edgehub.load_segmenter("run").file == Path("run/model.onnx").absolute()
    portable = pickle.loads(pickle.dumps(PortableModel(edgehub.load_segmenter("bright", level=0.2))))
    assert portable.model.level == 0.2
    with pytest.raises(edgehub.UsageError, match="unknown segmenter 'brigt'"):
        edgehub.load_segmenter("brigt")


def test_call_upscales_working_size_and_defaults_to_subject():
    segmenter = FixedSegmenter(np.array([[0, 1], [2, 3]]))
    np.testing.assert_array_equal(segmenter(RAMP), segmenter.labels.repeat(2, 0).repeat(5, 1))
    assert segmenter.prompts == Prompts(subject=True)
    assert run_segmenter(segmenter, RAMP).shape == (2, 2)


@pytest.mark.parametrize("labels", [None, np.zeros((5, 10), int), np.zeros((4, 10)), np.full((4, 10), -1)])
def test_invalid_labels_raise_detector_error(labels):
    with pytest.raises(edgehub.DetectorError, match="FixedSegmenter returned"):
        FixedSegmenter(labels)(RAMP)


@pytest.mark.parametrize(
    "fields",
    [
        {"points": (1, 2)},
        {"points": ["12"]},
        {"points": [(1, np.nan)]},
        {"boxes": [(0, 0, 5)]},
        {"boxes": [(0, 0, 5, 0)]},
        {"exclude_points": [(1, 2)]},
    ],
)
def test_malformed_prompts_raise_usage_error(fields):
    with pytest.raises(edgehub.UsageError, match=next(iter(fields))):
        Prompts(**fields)


@pytest.mark.parametrize("fields", [{"points": [(10, 0)]}, {"points": [(0, -1)]}, {"boxes": [(-5, 0, 5, 2)]}])
def test_prompts_outside_image_raise_input_error(fields):
    with pytest.raises(edgehub.InputError, match="outside the 10x4 image"):
        FixedSegmenter(np.zeros((4, 10), int))(RAMP, Prompts(**fields))


def test_transform_maps_pixel_centres_and_box_edges():
    prompts = Prompts(points=np.array([[11, 21]]), boxes=[[10, 20, 3, 3]]).transform(3, 1, left=10, top=20)
    assert prompts == Prompts(points=[(4, 1)], boxes=[(0, 0, 9, 3)])
