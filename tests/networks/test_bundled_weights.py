"""The accuracy of the bundled weights."""

import runpy

import cv2
import numpy as np
import pytest

import edgehub
from edgehub.networks.backbones import DINOV2_SMALL
from edgehub.toolkit import add_margin, remove_margin
from edgehub_dino.family import FAMILY as DINO_FAMILY
from edgehub_fdc.family import FAMILY as FDC_FAMILY
from tests.conftest import REPOSITORY_ROOT

# On the four generated scenes of `custom_dataset`. Each floor is about 0.03 below the measured score.
# Only object boundaries are annotated, so the networks that detect all visible edges score lower.
MIN_ODS = {
    "fdc": 0.71,
    "fdc-contour": 0.92,
    "fdc-crisp": 0.72,
    "fdc-tiny": 0.68,
    "fdc-open": 0.6,
    "dino": 0.92,
    "dino-crisp": 0.93,
}


def mark_download(name):
    """Return a parameter that has the `network` marker if the detector downloads its backbone."""
    return pytest.param(name, marks=pytest.mark.network if name.startswith("dino") else ())


@pytest.mark.parametrize(
    "name", [mark_download(weights.name) for weights in (*FDC_FAMILY.pretrained, *DINO_FAMILY.pretrained)]
)
def test_int8_runtime_reaches_ods_floor(name, load_or_skip, custom_dataset):
    edgehub.configure(runtime="onnxruntime")
    detector = load_or_skip(name)
    assert detector.execution.precision == "int8"
    (result,) = edgehub.bench(detector, custom_dataset, thresholds=9, metrics=[])
    assert result.ods > MIN_ODS[name]


@pytest.mark.parametrize("name", [mark_download(name) for name in ("fdc", "fdc-contour", "fdc-tiny", "dino")])
def test_edge_map_matches_reference_implementation(external_directory, name, rgb_image, load_or_skip):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    detector = load_or_skip(name)
    margin, multiple = detector.network.margin, detector.network.multiple
    reference = runpy.run_path(external_directory / "reference/nets.py")
    if name == "dino":
        module = reference["DinoEdges"](load_file(DINOV2_SMALL.fetch()))
    else:
        module = reference["FDCXception"]("tiny" if name == "fdc-tiny" else "base")
    module.load_state_dict(load_file(detector.family.find_weights(name).source))
    rgb = torch.from_numpy(add_margin(rgb_image, margin, multiple)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        logits = module.eval()(rgb)
    expected = remove_margin(logits[0, 0].sigmoid().numpy(), rgb_image.shape, margin)
    assert np.abs(detector(rgb_image) - expected).max() <= 1 / 255


@pytest.fixture(params=[mark_download("fdc-crisp"), mark_download("dino-crisp")])
def crisp_detector(request, load_or_skip):
    return load_or_skip(request.param)


# Staircase and checkerboard artefacts score as well as thin lines, so they need their own tests.
@pytest.mark.parametrize(("dy", "dx"), [(0, 1), (1, 0), (1, 1)])
def test_crisp_network_is_shift_equivariant(crisp_detector, dy, dx):
    photo = edgehub.read_image(REPOSITORY_ROOT / "docs/pictures/coffee.jpg")[20:, 100:]
    edges = crisp_detector(photo[:161, :161])[dy:, dx:][10:150, 10:150]
    shifted_edges = crisp_detector(photo[dy:, dx:][:161, :161])[10:150, 10:150]
    assert np.corrcoef(edges.ravel(), shifted_edges.ravel())[0, 1] > 0.9


def test_crisp_network_outlines_disc_with_closed_one_pixel_line(crisp_detector):
    distance = np.hypot(*np.indices((160, 160)) - 79.7) - 50
    image = np.where(distance[..., None] < 0, (220, 60, 40), (60, 110, 170)).astype(np.uint8)
    edge_map = edgehub.edge_map(cv2.GaussianBlur(image, (0, 0), 0.7), crisp_detector)
    is_edge = np.asarray(edge_map) > crisp_detector.threshold
    min_pixel_count = 4 * np.sqrt(2) * 50  # of an 8-connected circle
    assert 0.9 * min_pixel_count < is_edge.sum() < 1.45 * min_pixel_count
    assert [line.closed for line in edge_map.trace()] == [True]
    assert np.abs(distance[is_edge]).max() < 2
    assert distance[is_edge].std() < 0.7  # an edge between two pixels is drawn on one of them
