"""The selection options of the three tasks, with a segmenter that selects by colour."""

import cv2
import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.errors import InputError, UsageError

SEGMENTER_SOURCE = """
import cv2, numpy as np, edgehub

class Flood(edgehub.Segmenter):
    takes = "grey8"
    accepts_prompts = True

    def segment(self, image, prompts):
        _, components = cv2.connectedComponents((image > 128).view(np.uint8))
        labels = np.zeros_like(components)
        groups = [[(x + w / 2, y + h / 2)] for x, y, w, h in prompts.boxes] or [prompts.points]
        for label, points in enumerate(groups, 1):
            selected = [components[round(y), round(x)] for x, y in points] or [1]
            labels[np.isin(components, selected) & (components > 0)] = label
        return labels
"""


@pytest.fixture
def segmenter(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "flood.py").write_text(SEGMENTER_SOURCE)
    return f"{tmp_path / 'models' / 'flood.py'}:Flood"


@pytest.fixture
def image():
    pixels = np.full((120, 200), 40, np.uint8)
    pixels[20:60, 20:80] = pixels[50:100, 120:170] = 220
    return pixels


@pytest.fixture
def cutout():
    pixels = np.random.default_rng(0).integers(0, 256, (120, 200, 4), np.uint8)
    alpha = cv2.ellipse(np.zeros((960, 1600), np.uint8), (800, 480), (560, 320), 0, 0, 360, 255, -1)
    pixels[..., 3] = cv2.resize(alpha, (200, 120), interpolation=cv2.INTER_AREA)
    return pixels


def test_outline_prompts_refer_to_uncropped_image(image, segmenter):
    (shape,) = edgehub.outline(
        image, points=[(140, 70)], exclude_points=[(5, 5)], crop=(100, 30, 100, 90), segmenter=segmenter
    )
    assert shape.polygon.bounds == pytest.approx((19.5, 19.5, 69.5, 69.5), abs=0.3)


def test_outline_rejects_point_outside_crop(image, segmenter):
    with pytest.raises(InputError, match="point 30,30"):
        edgehub.outline(image, points=[(30, 30)], crop=(100, 30, 100, 90), segmenter=segmenter)


@pytest.mark.parametrize("function", [edgehub.outline, edgehub.sketch, edgehub.detect])
def test_box_given_as_corners_is_rejected(function, image, segmenter):
    with pytest.raises(InputError, match=r"two corners, use \S+ 115,45,60,60"):
        function(image, boxes=[(115, 45, 175, 105)], segmenter=segmenter)


@pytest.mark.parametrize(
    "options",
    [
        {"boxes": [(115, 45, 60, 100)]},  # not valid as corners
        {"boxes": [(80, 30, 125, 95)]},  # a small overhang
        {"boxes": [(90, 40, 105, 70)], "crop": (100, 30, 75, 75)},  # beyond the crop only
    ],
)
def test_overhanging_box_is_accepted(options, image, segmenter):
    (shape,) = edgehub.outline(image, segmenter=segmenter, **options)
    assert shape.area == pytest.approx(2500, rel=0.02)


def test_raster_sticker_error_names_supported_formats(cutout, tmp_path):
    with pytest.raises(UsageError, match="write svg or pdf"):
        edgehub.outline(cutout, subject=True).save(tmp_path / "a.png", cutout=True, fit="60mm", offset="3mm")


def test_outline_selection_loads_no_detector(image, segmenter, monkeypatch):
    monkeypatch.setattr("edgehub.api.task.load_cached", None)
    assert len(edgehub.outline(image, subject=True, segmenter=segmenter)) == 1


def test_detect_selects_in_each_image(image, segmenter):
    first, second = edgehub.detect([image, image[:, ::-1]], "canny", subject=True, segmenter=segmenter)
    assert first[:, :100].sum() > 150 and not first[:, 100:].any()
    assert second[:, 100:].sum() > 150 and not second[:, :100].any()


def test_sketch_omits_unselected_objects(image, segmenter):
    options = {"points": [(40, 40)], "segmenter": segmenter, "size": 200, "output_type": "pil"}
    is_ink = np.array(edgehub.sketch(image, "canny", **options).convert("L")) < 200
    assert is_ink[:, :100].any() and not is_ink[:, 110:].any()


@pytest.mark.parametrize("function", [edgehub.outline, edgehub.sketch, edgehub.detect])
def test_missing_subject_is_reported(function, segmenter, caplog):
    detector = () if function is edgehub.outline else ("canny",)
    function(np.zeros((64, 64), np.uint8), *detector, subject=True, segmenter=segmenter)
    assert "no subject was found" in caplog.text


def test_skip_existing_depends_on_prompts_and_segmenter(image, segmenter, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")

    def count_written(point):
        options = {"points": [point], "segmenter": segmenter, "skip_existing": True}
        return len(edgehub.outline_files(tmp_path / "a.png", **options).written)

    assert [count_written(point) for point in [(40, 40), (40.0, 40), (140, 70)]] == [1, 0, 1]
    (tmp_path / "models" / "flood.py").write_text(SEGMENTER_SOURCE.replace("128", "100 + 1"))
    assert count_written((140, 70)) == 1


def test_subject_of_transparent_image_needs_no_segmenter(cutout, monkeypatch):
    monkeypatch.setattr("edgehub.api.selection.Selector.get_segmenter", None)
    (shape,) = edgehub.outline(cutout, subject=True)
    assert shape.area == pytest.approx(np.pi * 70 * 40, rel=0.005)


def test_mask_uses_alpha_channel(image, cutout):
    cutout[..., :3] = 0
    cutout[..., 3] = np.where(np.arange(200) < 100, 255, 0)
    (shape,) = edgehub.outline(image, mask=cutout)
    assert shape.area == pytest.approx(2400, rel=0.01)


def test_exclude_points_alone_are_rejected(image):
    with pytest.raises(UsageError, match="exclude_points requires"):
        edgehub.outline(image, exclude_points=[(1, 1)])


def test_command_repeats_prompt_flags(image, segmenter, check_cli, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")
    command = ["outline", tmp_path / "a.png", "--segmenter", segmenter, "-o", tmp_path / "a.npy"]
    check_cli(*command, "--box", "15,15,70,50", "--box", "115,45,60,60")
    assert np.load(tmp_path / "a.npy")[[40, 70, 5], [40, 140, 5]].tolist() == [1, 2, 0]
    check_cli(*command, "--point", "1,2,3", exit_code=2)
    check_cli(*command, "--point", "40,40", "-d", "canny", exit_code=2)
    check_cli(*command, "--point", "900,40", exit_code=1)
