"""FDC-Xception in torch: its convolutions, variants, folding, recipes and commands."""

from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.training.recipe import load_recipe
from edgehub_fdc.architecture import Architecture
from edgehub_fdc.family import FAMILY
from tests.support.networks import SHORT_RECIPE

torch = pytest.importorskip("torch")

from edgehub.networks.torch_runtime import TorchSession
from edgehub_fdc.convolution import FusionDifferenceConv2d
from edgehub_fdc.folding import fold_module
from edgehub_fdc.network import FDCXception

NAMES = [weights.name for weights in FAMILY.pretrained]
VARIANTS = [
    {},
    {"width": "base", "pattern": "Rx11", "csam": False, "upsampler": "unpool"},
    {"pattern": "Cx4-[A,R,D]", "theta1": 0.0, "theta2": 1.0, "upsampler": "bilinear"},
    {"pattern": "Vx11", "upsampler": "none"},
]
FINAL_STAGE_RECIPES = {"fdc": "photos-wide", "fdc-tiny": "photos-wide", "fdc-crisp": "fdc-crisp-fine"}


def load_on_torch(name, output_index=0, uses_float16=False):
    detector = edgehub.load(name)
    module, _ = FAMILY.load_module(FAMILY.find_weights(name), (output_index,))
    session = TorchSession(module, torch.device("cpu"))
    session.uses_float16, session.batch_size = uses_float16, 2
    detector.attach_session(session)
    return detector


def compute_pixel_differences(convolution_type, window):
    """Return the values that the nine weights multiply in a 5x5 window, as in the paper's figures."""
    (a, b, c), (d, e, f), (g, h, i) = inner = window[1:4, 1:4]
    return {
        "C": inner - e,
        "A": [[a - b, b - c, c - f], [d - a, 0, f - i], [g - d, h - g, i - h]],
        "R": window[::2, ::2] - inner,
        "D": [
            [a - e / 2, b - (a + c) / 2, c - e / 2],
            [d - (a + g) / 2, e, f - (c + i) / 2],
            [g - e / 2, h - (g + i) / 2, i - e / 2],
        ],
        "V": inner,
    }[convolution_type]


@pytest.mark.parametrize("convolution_type", "CARDV")
@pytest.mark.parametrize("dilation", [1, 2])
def test_kernel_equals_pixel_differences(convolution_type, dilation):
    torch.manual_seed(0)
    layer = FusionDifferenceConv2d(convolution_type, 1, 1, (0.3, 0.7), dilation=dilation)
    image = torch.rand(1, 1, 9, 9)
    taps = slice(4 - 2 * dilation, 5 + 2 * dilation, dilation)
    window = image[0, 0, taps, taps].numpy()
    terms = 0.3 * window[1:4, 1:4] + 0.7 * np.array(compute_pixel_differences(convolution_type, window))
    expected = (layer.weight.detach().numpy() * terms).sum()
    assert layer(image)[0, 0, 4, 4].item() == pytest.approx(expected, abs=1e-6)
    assert fold_module(layer)(image)[0, 0, 4, 4].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("[C,A]x2-[R,D]", "VVCACARDVVV"),
        ("cacard", "VVCACARDVVV"),
        ("C\u00d75-D\u00d72", "VVCCCCCDDVV"),
        ("Ax11", "A" * 11),
    ],
)
def test_pattern_expands_to_convolution_types(pattern, expected):
    assert Architecture(pattern=pattern).convolution_types == expected


@pytest.mark.parametrize("pattern", ["", "Cx12", "CQ", "C--A"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(edgehub.UsageError, match="pattern must"):
        Architecture(pattern=pattern)


@pytest.mark.parametrize("options", VARIANTS)
def test_variant_has_gradients_bounded_receptive_field_and_exact_folding(options):
    torch.manual_seed(0)
    architecture = Architecture(**{"width": "tiny"} | options)
    module, image = FDCXception(architecture), torch.rand(2, 3, 32, 1024, requires_grad=True)
    outputs = module(image)
    outputs.square().sum().backward()
    assert outputs.shape == (2, 7, 32, 1024)
    assert {bool(parameter.grad.any()) for parameter in module.parameters()} == {True}
    fused = module.eval()(image)
    columns = torch.autograd.grad(fused[..., 512:528].sum(), image)[0].abs().sum((0, 1, 2)).nonzero()
    assert columns.min() >= 512 - architecture.receptive_radius
    assert columns.max() < 528 + architecture.receptive_radius
    assert torch.allclose(fold_module(module)(image[:1]), fused[:1], atol=1e-5)


def test_every_bundled_file_is_declared():
    declared = {path for weights in FAMILY.pretrained for path in (weights.source, weights.export)}
    assert declared == set(FAMILY.recipe_directory.parent.glob("weights/*"))


@pytest.mark.parametrize("name", NAMES)
def test_bundled_export_matches_torch(name, rgb_image):
    torch_detector = load_on_torch(name)
    for image in (rgb_image, rgb_image[:1, :5]):
        assert np.abs(edgehub.detect(image, name) - torch_detector(image)).max() <= 1 / 255


@pytest.mark.parametrize("name", NAMES)
def test_bundled_weights_match_recipe_step_count(name):
    recipe = load_recipe(FINAL_STAGE_RECIPES.get(name, name), FAMILY.recipe_directory)
    assert recipe.steps == FAMILY.find_weights(name).read_metadata("fdc").recipe["steps"]


@pytest.mark.parametrize("name", NAMES)
def test_float16_batch_is_close_to_float32(name, rgb_image):
    images = [rgb_image[:48, :64], rgb_image[-48:, -64:]]
    expected = list(map(load_on_torch(name), images))
    actual = load_on_torch(name, uses_float16=True).detect_batch(images)
    assert 0 < np.abs(np.subtract(actual, expected)).max() <= 2 / 255


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", [*NAMES, pytest.param("dino", marks=pytest.mark.network)])
def test_cuda_matches_cpu(name, rgb_image):
    difference = edgehub.detect(rgb_image, name, device="cuda") - edgehub.detect(rgb_image, name)
    assert np.abs(difference).max() <= 2 / 255


def test_export_command_writes_side_output(run_cli, rgb_image):
    result = run_cli("fdc", "export", "fdc-tiny", "--side", "3")
    assert result.exit_code == 0
    assert result.stdout == "fdc-tiny.onnx\n"
    assert not result.stderr
    assert b"site-packages" not in Path("fdc-tiny.onnx").read_bytes()
    assert run_cli("fdc", "export", "fdc", "-o", "fdc-tiny.onnx").exit_code == 2
    side_output = edgehub.detect(rgb_image, "fdc:weights=fdc-tiny.onnx")
    assert np.abs(side_output - load_on_torch("fdc-tiny", 3)(rgb_image)).max() <= 1 / 255
    assert np.abs(side_output - edgehub.detect(rgb_image, "fdc-tiny")).max() > 0.1
    assert np.array_equal(side_output, edgehub.detect(rgb_image, "fdc-tiny:output=3"))


def test_ablate_command_prints_table_and_reuses_only_matching_runs(run_cli, custom_dataset):
    command = f"fdc ablate --dataset {custom_dataset} --variant csam=off --variant output=2 --seeds 2".split()
    command += ["--set", SHORT_RECIPE, "-o", "runs"]
    first = run_cli(*command, "--steps", 2)
    assert first.exit_code == 0
    assert first.stderr.count("training") == 4
    for variant in ("csam=off", "output=2", "default"):
        assert variant in first.stdout
    rerun = run_cli(*command, "--steps", 2)
    assert rerun.exit_code == 0
    assert rerun.stdout == first.stdout
    assert "training" not in rerun.stderr
    longer = run_cli(*command, "--steps", 3)
    assert longer.exit_code == 2
    assert "trained with steps=2, not steps=3" in longer.stderr
