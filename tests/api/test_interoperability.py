"""Use of the API with functions, torch modules, tensors, batches and notebooks."""

import pickle
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import numpy as np
import pytest
from PIL import Image

import edgehub

torch = pytest.importorskip("torch")


def run_sobel(image):
    return edgehub.detect(image, "sobel")


class SobelModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))
        self.dropout = torch.nn.Dropout()

    def forward(self, batch):
        edges = torch.from_numpy(run_sobel(batch[0]))[None, None] * self.gain
        return [1 - edges, self.dropout(edges)]


def test_functions_and_modules_score_like_the_detector_they_wrap(custom_dataset):
    module = SobelModule()
    detectors = {
        "array": run_sobel,
        "tensor": lambda image: torch.from_numpy(run_sobel(image)).requires_grad_()[None],
        "PIL": lambda image: edgehub.detect(image, "sobel", output_type="pil"),
        "module": module,
        "name": "sobel",
    }
    report = edgehub.bench(detectors, custom_dataset)
    assert [result.detector for result in report] == list(detectors)
    assert [result.ods for result in report] == pytest.approx([report["name"].ods] * 5, abs=1e-3)
    assert module.training
    assert report["module"].runs_on["runtime"] == "torch"
    assert report["array"].trained_on is None


def test_function_is_accepted_wherever_a_name_is(rgb_image):
    assert len(edgehub.trace(rgb_image, run_sobel, threshold=0.15)) == len(edgehub.trace(rgb_image, "sobel"))
    assert np.array_equal(
        edgehub.compare(rgb_image, {"sobel": run_sobel}), edgehub.compare(rgb_image, "sobel")
    )
    with pytest.raises(edgehub.DetectorError, match="shape"):
        edgehub.detect(rgb_image, lambda image: run_sobel(image).T)


def test_controlnet_aux_detector_can_be_benchmarked(custom_dataset, caplog, monkeypatch):
    if not (spec := find_spec("controlnet_aux")):
        pytest.skip("needs controlnet-aux: pip install --no-deps controlnet-aux")
    # The package's __init__ imports torchvision and much else that this detector does not use.
    monkeypatch.setitem(sys.modules, "controlnet_aux", module_from_spec(spec))
    canny = import_module("controlnet_aux.canny").CannyDetector()
    report = edgehub.bench({"Canny": canny}, custom_dataset, max_dist=0.02)
    assert report["Canny"].ods > 0.3
    assert "resized" in caplog.text


def test_output_of_another_size_is_resized(custom_dataset):
    def upscale_map(image):
        return edgehub.detect(image, "sobel", output_type="pil").resize((704, 512))

    expected = edgehub.bench("sobel", custom_dataset)["sobel"].ods
    assert edgehub.bench(upscale_map, custom_dataset)["upscale_map"].ods == pytest.approx(expected, abs=0.05)


def test_batch_input_returns_a_batch(rgb_image):
    images = np.stack([rgb_image, rgb_image[::-1]])
    expected = np.stack([run_sobel(image) for image in images])
    channels_last = torch.from_numpy(images / np.float32(255)).requires_grad_()
    for batch in (images, channels_last, channels_last.permute(0, 3, 1, 2)):
        assert np.array_equal(run_sobel(batch), expected)
    from_bfloat16 = edgehub.detect(channels_last.detach().bfloat16(), "sobel", output_type="torch")
    assert from_bfloat16.shape == expected.shape
    assert from_bfloat16.dtype == torch.float32
    assert np.abs(from_bfloat16.numpy() - expected).max() < 0.01


def test_list_input_returns_a_list(rgb_image):
    outputs = edgehub.detect([rgb_image, Image.fromarray(rgb_image[:50])], "sobel", output_type="pil")
    assert [(image.mode, image.size) for image in outputs] == [("RGB", (161, 121)), ("RGB", (161, 50))]
    assert np.abs(np.asarray(outputs[0])[..., 1] / 255 - run_sobel(rgb_image)).max() < 0.51 / 255


def test_scorer_matches_bench(custom_dataset):
    pairs = [sample.read() for sample in edgehub.load_dataset(custom_dataset).select()]
    maps = [run_sobel(image) for image, _ in pairs]
    annotations = [annotation for _, annotation in pairs]
    sequential, batched, remainder = edgehub.Scorer(), edgehub.Scorer(), edgehub.Scorer()
    for edges, annotation in zip(maps, annotations, strict=True):
        sequential.update(edges, annotation[0] * np.uint8(255))
    batched.update(
        torch.tensor(np.stack(maps[:3]), requires_grad=True)[:, None],
        torch.tensor(np.stack(annotations[:3])).float(),
    )
    remainder.update(maps[3][None], annotations[3])
    expected = edgehub.bench("sobel", custom_dataset)["sobel"]
    for result in (sequential.compute(), batched.merge(pickle.loads(pickle.dumps(remainder))).compute()):
        assert result.eval_bdry == expected.eval_bdry
        assert result.ods_interval == expected.ods_interval
    sequential.reset()
    assert len(sequential) == 0
    with pytest.raises(edgehub.InputError, match="logits need a sigmoid"):
        sequential.update(4 * maps[0] - 2, annotations[0])
    with pytest.raises(edgehub.InputError, match="graded values"):
        sequential.update(maps[0], annotations[0] * np.random.default_rng(0).random(maps[0].shape))


def test_reports_and_contact_sheets_display_in_notebooks(custom_dataset, rgb_image):
    assert ">&lt;b&gt;</td>" in edgehub.bench({"<b>": "sobel"}, custom_dataset)._repr_html_()
    sheet = edgehub.compare(rgb_image, "sobel")
    assert np.array_equal(edgehub.read_image(sheet._repr_png_()), sheet)
    assert {"trace", "Scorer", "bench"} < set(dir(edgehub))
