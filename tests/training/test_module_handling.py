"""Custom modules that end in a sigmoid, are compiled, cannot be exported or use dropout."""

from pathlib import Path

import numpy as np
import pytest

import edgehub
from tests.support.networks import read_run_tensors

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn.functional import interpolate

RECIPE = {"steps": 2, "batch": 2, "crop": 32, "checks": 0, "warmup": 1}


class ConvolutionWithHead(nn.Conv2d):
    def __init__(self, head):
        super().__init__(3, 1, 3, padding=1)
        self.head = head

    def forward(self, rgb):
        return self.head(super().forward(rgb))


@pytest.fixture(autouse=True)
def skip_quantisation(monkeypatch):
    monkeypatch.setattr("edgehub.networks.export._FLOAT_LAYER_COUNTS", ())


@pytest.mark.parametrize(
    "head",
    [
        lambda x: interpolate(x.sigmoid(), scale_factor=2, mode="bicubic"),
        lambda x: [x, (x.sigmoid() + (2 * x).sigmoid())[:, 0] / 2],
        lambda x: torch.cat([x, -x], 1).softmax(1)[:, 1:].clamp(0.01, 0.99),
    ],
    ids=["interpolated", "averaged", "softmax"],
)
def test_module_that_returns_probabilities_is_rejected(custom_dataset, head):
    with pytest.raises(edgehub.UsageError, match="must return logits"):
        edgehub.train(ConvolutionWithHead(head), "run", dataset=custom_dataset, **RECIPE)


@pytest.mark.parametrize(
    "head",
    [lambda x: 0.5 + 0.1 * x * x.sigmoid(), lambda x: (0.6 + x.sigmoid() / 20).logit()],
    ids=["attention", "logit"],
)
def test_inner_sigmoid_is_accepted(head):
    from edgehub.networks.metadata import ModelMetadata
    from edgehub.training.custom_module import CustomModuleFamily

    module = ConvolutionWithHead(head)
    assert 0 < module(torch.full((1, 3, 8, 8), 0.5)).mean() < 1  # so the range alone cannot decide
    CustomModuleFamily(factory=lambda: module).validate_module(module, ModelMetadata("module", recipe=RECIPE))


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["module", "submodule", "in_place"])
def test_compiled_module_is_exported_and_stored_like_eager_module(custom_dataset, rgb_image, scope):
    eager = nn.Sequential(nn.Conv2d(3, 1, 3, padding=1))
    if scope == "module":
        module = torch.compile(eager, backend="eager")
    elif scope == "submodule":
        module = nn.Sequential(torch.compile(eager[0], backend="eager"))
    else:
        (module := nn.Sequential(eager[0])).compile(backend="eager")
    assert edgehub.train(module, "run", dataset=custom_dataset, **RECIPE) == str(Path("run/model.onnx"))
    torch.testing.assert_close(read_run_tensors("run"), dict(eager.state_dict()))
    expected = eager(torch.from_numpy(rgb_image).permute(2, 0, 1) / 255)[0].sigmoid().detach()
    assert np.allclose(edgehub.detect(rgb_image, "run")[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4)


def test_failed_export_prints_nothing_to_stdout(custom_dataset, capfd, caplog):
    module = ConvolutionWithHead(lambda x: torch.fft.fft2(x).real / 100)
    edgehub.train(module, "run", dataset=custom_dataset, **RECIPE)
    assert "its export failed" in caplog.text
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_dropout_depends_only_on_recipe_seed(custom_dataset, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")

    def record_dropout_masks(run_directory, global_seed):
        module, masks = ConvolutionWithHead(nn.Dropout()), []
        module.head.register_forward_hook(
            lambda layer, _, output: masks.append(output.cpu() == 0) if layer.training else None
        )
        torch.manual_seed(global_seed)
        expected_draw = torch.rand(1, device=device)
        torch.manual_seed(global_seed)
        edgehub.train(module, run_directory, dataset=custom_dataset, device=device, **RECIPE)
        assert torch.rand(1, device=device) == expected_draw  # the caller's generator is restored
        return torch.stack(masks[: RECIPE["steps"]])

    masks = record_dropout_masks("first", 1)
    assert torch.equal(masks, record_dropout_masks("second", 2))
    assert not torch.equal(masks[0], masks[1])
