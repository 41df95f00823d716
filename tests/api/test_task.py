"""The behaviour that `DetectTask`, `SketchTask` and `OutlineTask` share."""

import pickle

import numpy as np
import pytest

import edgehub
from edgehub.api.cache import TaskCache
from edgehub.api.detect import DetectTask
from edgehub.api.outline import OutlineTask
from edgehub.api.sketch import SketchTask
from edgehub.errors import UnusedOptionError
from edgehub.io.images import LoadedImage
from edgehub.vector.drawing import get_format
from tests.support.discs import DISC

IMAGE = LoadedImage(DISC)


class CountingDetector(edgehub.Detector):
    call_count = 0

    def detect(self, image):
        self.call_count += 1
        return edgehub.detect(image, "sobel")


def test_cache_shares_the_edge_map_between_options_but_not_between_crops():
    detector, cache = CountingDetector(), TaskCache()
    for threshold in (0.1, 0.3):
        DetectTask.from_options(detector, {"threshold": threshold}).run(IMAGE, cache)
    assert detector.call_count == 1
    result = DetectTask.from_options(detector, {"crop": "0,0,90,70"}).run(IMAGE, cache)
    assert detector.call_count == 2
    assert result.value.pixels.shape == (70, 90)


def test_mask_clears_the_edge_map():
    mask = np.zeros_like(DISC)
    mask[:, :80] = 255
    pixels = DetectTask.from_options("sobel", {"mask": mask}).run(IMAGE).value.pixels
    assert pixels[:, :80].any()
    assert not pixels[:, 80:].any()


def test_empty_result_has_a_hint_with_a_code():
    task = DetectTask.from_options("sobel", {})
    assert task.run(IMAGE).hint is None
    assert task.run(LoadedImage(np.zeros_like(DISC))).hint.code == "no_edges"


def test_outline_resolves_a_photo_without_running_the_detector(rgb_image):
    detector = CountingDetector()
    task, diagnostics = OutlineTask.from_options(detector, {}).resolve_defaults([LoadedImage(rgb_image)])
    assert task.outline_options.source == "photo"
    assert task.outline_options.detail is not None
    assert len(diagnostics) == 1
    assert detector.call_count == 0


@pytest.mark.parametrize(
    ("task_class", "options", "file_format", "expected"),
    [
        (DetectTask, {"invert": True}, "svg", ("invert",)),
        (DetectTask, {"gamma": 2}, "png", ("gamma",)),
        (SketchTask, {"size": 100}, "svg", ("size",)),
        (OutlineTask, {"source": "artwork"}, "svg", ("detector", "device", "max_side")),
    ],
)
def test_validate_names_the_unused_options(task_class, options, file_format, expected):
    task = task_class.from_options("sobel", options)
    with pytest.raises(UnusedOptionError) as raised:
        task.validate(get_format(file_format))
    assert raised.value.names == expected
    assert pickle.loads(pickle.dumps(raised.value)).names == expected
    assert "--" not in str(raised.value)


def test_from_options_rejects_an_option_of_another_task():
    with pytest.raises(edgehub.UsageError, match="unknown detect option 'shade'"):
        DetectTask.from_options("sobel", {"shade": 0.5})


def test_settings_use_option_names_and_ignore_spelling():
    def get_settings(**options):
        return OutlineTask.from_options("fdc", options).get_settings()

    assert get_settings(min_area=20)["min_area"] == 20
    assert get_settings(range="0,100") == get_settings(range=(0, 100), max_megapixels=1)
    assert get_settings(range="0,100") != get_settings()
