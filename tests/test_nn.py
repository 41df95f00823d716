"""`edgehub.nn`: agreement with `detect`, gradients and devices."""

import doctest

import cv2
import numpy as np
import pytest

import edgehub
from edgehub.datasets.shapes import generate_scene

torch = pytest.importorskip("torch")

from edgehub.nn import EdgeLoss, load_module

TOLERANCE = 2 / 255
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def to_batch(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def make_random_batch(seed=0, shape=(2, 3, 24, 40)):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    "name",
    [
        *("sobel", "sobel:sigma=2,grey=true", "fdc", "fdc-crisp", "fdc-open", "fdc-contour"),
        *("fdc-tiny:detail=0.5", "fdc-tiny:scales=1,0.4"),
        pytest.param("dino", marks=pytest.mark.network),
    ],
)
def test_module_agrees_with_detect(load_or_skip, name):
    image = cv2.resize(generate_scene(3)[140:153], (1440, 39))
    images = (image, image[::-1, ::-1])
    detector = load_or_skip(name)
    edges = load_module(detector)(to_batch(*images))
    assert edges.shape == (2, 1, 39, 1440)
    assert np.abs(edges[:, 0].numpy() - edgehub.detect(np.stack(images), detector)).max() < TOLERANCE


@pytest.mark.parametrize("shape", [(1, 1), (3, 50)])
@pytest.mark.parametrize("name", ["sobel:sigma=3", "fdc-tiny"])
def test_image_smaller_than_margin_agrees_with_detect(name, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    edges = load_module(name)(to_batch(image))[0, 0]
    assert np.abs(edges.numpy() - edgehub.detect(image, name)).max() < TOLERANCE


def test_max_side_and_greyscale_agree_with_detect(rgb_image):
    edges = load_module("fdc-tiny", max_side=70)(to_batch(rgb_image)[:, :1])[0, 0]
    assert (
        np.abs(edges.numpy() - edgehub.detect(rgb_image[..., 0], "fdc-tiny", max_side=70)).max() < TOLERANCE
    )


@pytest.mark.parametrize("name", ["sobel:sigma=1", "fdc-tiny:detail=0.5,scales=0.7"])
def test_gradient_matches_finite_differences(name):
    images = make_random_batch(shape=(1, 3, 12, 14)).double().requires_grad_()
    assert torch.autograd.gradcheck(load_module(name).double(), images, fast_mode=True)


@pytest.mark.parametrize("name", ["sobel", "fdc-tiny"])
def test_loss_descends_from_flat_image_with_finite_gradients(rgb_image, name):
    target, loss = to_batch(rgb_image[:48, :64]), EdgeLoss(name)
    prediction = torch.full_like(target, 0.5)
    prediction[..., :32] += 0.05 * make_random_batch(shape=(1, 3, 48, 32))
    optimiser, values = torch.optim.Adam([prediction.requires_grad_()], 0.005), []
    for _ in range(12):
        optimiser.zero_grad()
        values.append(loss(prediction, target))
        values[-1].backward()
        optimiser.step()
    assert prediction.isfinite().all()
    assert values[-1] < 0.95 * values[0]
    assert loss(target, target) == 0


def test_criterion_receives_both_edge_maps():
    prediction, target, module = make_random_batch(0), make_random_batch(1), load_module("sobel")
    loss = EdgeLoss("sobel", criterion=torch.nn.MSELoss())(prediction, target)
    assert loss == pytest.approx((module(prediction) - module(target)).square().mean())


def test_module_stays_frozen_in_training_mode():
    module, images = load_module("fdc-tiny"), make_random_batch()
    expected = module(images)
    assert torch.equal(torch.nn.Sequential(module).train()(images), expected)
    assert not any(parameter.requires_grad for parameter in module.parameters())


def test_module_loaded_in_inference_mode_is_differentiable():
    with torch.inference_mode():
        module = load_module("fdc-tiny")
    images = make_random_batch().requires_grad_()
    module(images).sum().backward()
    assert images.grad.any()


@pytest.mark.parametrize("name", ["sobel:sigma=1,grey=true", "fdc-tiny:detail=0.5,scales=0.5"])
def test_output_keeps_device_and_dtype(name):
    """A meta tensor has no data, so any copy of the batch to the host would fail."""
    edges = load_module(name)(torch.empty(2, 3, 20, 30, device="meta", dtype=torch.bfloat16))
    assert edges.shape == (2, 1, 20, 30)
    assert edges.device.type == "meta"
    assert edges.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(1, 8, 8, 3), r"shape .* got \(1, 8, 8, 3\)"),
        (torch.zeros(1, 3, 8, 8, dtype=torch.uint8), "floating-point"),
        (np.zeros((1, 3, 8, 8)), "must be a tensor"),
    ],
)
def test_invalid_batch_is_rejected(images, message):
    with pytest.raises(edgehub.InputError, match=message):
        load_module("sobel")(images)


def test_loss_rejects_different_shapes():
    with pytest.raises(edgehub.InputError, match="but target has"):
        EdgeLoss("sobel")(torch.zeros(2, 3, 8, 8), torch.zeros(1, 3, 8, 8))


def test_detector_without_torch_equivalent_is_rejected():
    class Inverted(edgehub.NetworkDetector):
        def detect(self, image):
            return 1 - super().detect(image)

    network = edgehub.load("fdc-tiny").network
    for detector in ("canny", network.file, Inverted(network)):
        with pytest.raises(edgehub.UsageError, match="not differentiable"):
            load_module(detector)


def test_detect_reports_dropped_gradients(caplog):
    images = make_random_batch().requires_grad_()
    with torch.no_grad():
        edgehub.detect(images, "sobel", output_type="torch")
    assert not caplog.text
    for source in (images, list(images)):
        with pytest.raises(edgehub.UsageError, match=r"edgehub\.nn\.load_module"):
            edgehub.detect(source, "sobel", output_type="torch")
    edgehub.detect(images, "sobel")
    assert "not differentiable" in caplog.text


def test_docstring_examples_run():
    result = doctest.testmod(edgehub.nn, extraglobs={"edgehub": edgehub})
    assert result.attempted
    assert not result.failed


GPU_DETECTORS = ["sobel", "fdc", "fdc-contour", "fdc-tiny:detail=0.5", "dino", "pidinet", "ldc"]


@pytest.mark.gpu
@requires_cuda
@pytest.mark.parametrize("name", GPU_DETECTORS)
def test_cuda_module_agrees_with_cpu(load_or_skip, monkeypatch, name):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    detector, image = load_or_skip(name), cv2.resize(generate_scene(3), (720, 480))
    images = to_batch(image, image[::-1]).cuda().requires_grad_()
    edges = load_module(detector)(images)
    edges.mean().backward()
    assert edges.is_cuda
    assert images.grad.isfinite().all()
    assert images.grad.any()
    assert np.abs(edges[0, 0].numpy(force=True) - edgehub.detect(image, detector)).max() < TOLERANCE


@pytest.mark.gpu
@requires_cuda
@pytest.mark.parametrize("name", GPU_DETECTORS[1:])
def test_cuda_detect_is_close_to_cpu(load_or_skip, rgb_image, name):
    expected = edgehub.detect(rgb_image, load_or_skip(name))
    detector = edgehub.load(name, device="cuda")
    assert detector.execution.device.startswith("cuda")
    assert np.abs(edgehub.detect(np.stack([rgb_image] * 3), detector) - expected).mean() < 1 / 255


@pytest.mark.gpu
@requires_cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["sobel", "fdc"])
def test_cuda_loss_has_finite_gradients_under_autocast(rgb_image, name, dtype):
    prediction = to_batch(rgb_image).cuda().requires_grad_()
    with torch.autocast("cuda", dtype):
        loss = EdgeLoss(name)(prediction, prediction.detach().flip(2))
    (loss * 1024).backward()
    assert prediction.grad.isfinite().all()
    assert prediction.grad.any()
