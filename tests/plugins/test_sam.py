import json

import cv2
import numpy as np
import pytest
from skimage import data

import edgehub
from edgehub import Prompts
from edgehub_sam import networks
from edgehub_sam import segmenter as segmenter_module
from edgehub_sam.networks import MASK_SIDE

DISCS = (150, 200, 70), (420, 260, 90)  # x, y and radius


def draw_disc(shape, x, y, radius):
    return cv2.circle(np.zeros(shape, np.uint8), (x, y), radius, 1, cv2.FILLED) > 0


def draw_scene(shape, discs):
    image = np.full((*shape, 3), 215, np.uint8)
    for disc, colour in zip(discs, [(190, 30, 30), (30, 60, 170)], strict=False):
        cv2.circle(image, disc[:2], disc[2], colour, cv2.FILLED)
    return image


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture
def sam(load_or_skip, monkeypatch):
    """The real segmenter. `load_or_skip` links the persistent downloads into the cache."""
    monkeypatch.setenv("EDGEHUB_RUNTIME", "auto")
    try:
        return edgehub.load_segmenter("sam")
    except edgehub.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def embedded_shapes(monkeypatch):
    """Replace the networks with a threshold, and record the shape of each embedded image."""
    shapes = []

    class ThresholdEmbedding:
        def __init__(self, image):
            shapes.append(image.shape[:2])
            darkness = cv2.resize(
                np.float32(image[..., 1] < 128), (MASK_SIDE,) * 2, interpolation=cv2.INTER_AREA
            )
            self.logits = 20 * darkness - 10

        def decode_masks(self, points, exclude_points, box=None):
            return np.stack([self.logits] * 4)

    monkeypatch.setattr(segmenter_module, "Embedding", ThresholdEmbedding)
    monkeypatch.setattr(segmenter_module, "open_session", lambda name: (None, None))
    monkeypatch.setattr(edgehub.Download, "fetch", lambda download: download.path)
    return shapes


def test_catalogue_describes_sam_without_downloading(check_cli):
    assert "sam" in [entry["name"] for entry in edgehub.list()["segmenters"]]
    result = check_cli("info", "sam", "--json")
    assert "edgehub download sam" in json.loads(result.stdout)["how_to_get"]
    assert "segmenter" in check_cli("list").stdout


@pytest.mark.parametrize("centre", [(3072, 704), (25, 2970)])
def test_small_object_is_segmented_on_cached_crop(embedded_shapes, centre):
    image, expected = draw_scene((3000, 4000), [(*centre, 24)]), draw_disc((3000, 4000), *centre, 24)
    segmenter = edgehub.load_segmenter("sam")
    for prompts in Prompts(boxes=[(centre[0] - 24, centre[1] - 24, 49, 49)]), Prompts(points=[centre]):
        assert compute_iou(segmenter(image, prompts) == 1, expected) > 0.95
    assert embedded_shapes == [(256, 256), (3000, 4000)]


def test_modified_image_is_embedded_again(embedded_shapes):
    image, segmenter = draw_scene((400, 600), DISCS), edgehub.load_segmenter("sam")
    for _ in range(2):
        segmenter(image, Prompts(points=[DISCS[0][:2]]))
    assert len(embedded_shapes) == 1
    image[0, 0] = 0
    segmenter(image, Prompts(points=[DISCS[0][:2]]))
    assert len(embedded_shapes) == 2


def test_points_belong_to_smallest_containing_or_nearest_box():
    prompts = Prompts(
        points=[(25, 25), (5, 5), (180, 10)], boxes=[(0, 0, 100, 100), (20, 20, 10, 10), (150, 0, 20, 20)]
    )
    selections = segmenter_module._group_prompts(prompts, segmenter_module._Crop(0, 0, 200, 200))
    assert [selection.points[:, 0].tolist() for selection in selections] == [[5.5], [25.5], [180.5]]


@pytest.mark.network
def test_prompts_select_expected_discs(sam, check_cli):
    assert check_cli("download", "sam").stdout == "sam is ready\n"
    image = draw_scene((400, 600), DISCS)
    first, second = (draw_disc((400, 600), *disc) for disc in DISCS)
    centres = [disc[:2] for disc in DISCS]
    for prompts, expected in [
        (Prompts(points=centres[:1]), first),
        (Prompts(points=centres), first | second),
        (Prompts(subject=True), first | second),
        (Prompts(subject=True, exclude_points=centres[:1]), second),
    ]:
        assert compute_iou(sam(image, prompts) == 1, expected) > 0.93, prompts
    labels = sam(
        image, Prompts(boxes=[(x - radius, y - radius, 2 * radius, 2 * radius) for x, y, radius in DISCS])
    )
    assert min(compute_iou(labels == 1, first), compute_iou(labels == 2, second)) > 0.93


@pytest.mark.network
def test_subject_includes_more_objects_than_seeds(sam):
    assert len(edgehub.outline(data.coins(), subject=True, segmenter=sam)) == 24


@pytest.mark.network
@pytest.mark.parametrize("amplitude", [0, 255])
def test_blank_image_and_noise_have_no_subject(sam, amplitude):
    image = np.random.default_rng(0).integers(0, amplitude + 1, (300, 400, 3), np.uint8)
    assert not sam(image).any()


def test_bundled_graphs_contain_no_weights():
    sizes = {path.stem: path.stat().st_size for path in networks.GRAPH_DIRECTORY.iterdir()}
    assert sizes.keys() == {"encoder", "decoder", "dino"}
    assert max(sizes.values()) < 1_000_000
