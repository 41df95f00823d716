"""Finding, validating and scoring precomputed maps."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import edgehub
from tests.support.annotations import get_scores


@pytest.fixture
def sobel_maps(custom_dataset):
    samples = edgehub.load_dataset(custom_dataset).select()
    return {
        sample.id: np.rint(255 * edgehub.detect(sample.image, "sobel")).astype(np.uint8) for sample in samples
    }


@pytest.fixture
def sobel_scores(custom_dataset):
    return get_scores(edgehub.bench("sobel", custom_dataset))


@pytest.fixture
def annotations(custom_dataset):
    return [sample.read()[1][0] for sample in edgehub.load_dataset(custom_dataset).select()]


def test_annotations_as_maps_score_one(custom_dataset):
    (result,) = edgehub.score(f"{custom_dataset}/gt", custom_dataset, crisp=True)
    assert result.ods == result.ois == result.metrics["dsc"] == 1
    assert result.marks == ["binary"]


def test_scores_do_not_depend_on_file_format(custom_dataset, sobel_maps, sobel_scores, save_image):
    for directory in ("npy", "mat"):
        Path(directory).mkdir()
    for name, edges in sobel_maps.items():
        save_image(f"png8/{name}.png", edges)
        save_image(f"png16/test/{name}.png", edges * np.uint16(257))
        save_image(f"rgb/{name}_fuse.png", np.dstack([edges] * 3))
        np.save(f"npy/{name}.npy", edges[None] / 255)
        savemat(f"mat/{name}.mat", {"result": edges / 255})
    assert (
        get_scores(edgehub.score(["png8", "png16", "rgb", "npy", "mat"], custom_dataset)) == sobel_scores * 5
    )


def test_scores_do_not_depend_on_container_type(custom_dataset, sobel_maps, sobel_scores):
    arrays = list(sobel_maps.values())
    for maps in (sobel_maps, arrays, np.stack(arrays), {"named": sobel_maps}):
        assert get_scores(edgehub.score(maps, custom_dataset)) == sobel_scores


def test_score_reads_metadata_of_detect_outputs(custom_dataset, sobel_scores, run_cli):
    for name in ("sobel", "canny"):
        assert run_cli("detect", f"{custom_dataset}/images", "-d", name, "-o", "out").exit_code == 0
    report = edgehub.score("out", custom_dataset)
    assert report["sobel"].ods == sobel_scores[0][0]
    assert report["canny"].settings["nms"] is False


def test_maps_saved_by_bench_reproduce_its_scores(custom_dataset):
    original = edgehub.bench(["canny", "fdc-tiny"], custom_dataset, save_maps="saved")
    assert get_scores(edgehub.score("saved", custom_dataset)) == get_scores(original)
    assert edgehub.score("saved/fdc-tiny", custom_dataset)["fdc-tiny"].trained_on == ["biped:train"]


def test_float_maps_are_not_quantised(custom_dataset, annotations):
    maps = [np.where(annotation, 0.4005, 0.3995) for annotation in annotations]
    assert edgehub.score(maps, custom_dataset, crisp=True).results[0].ods == 1


def test_faint_map_is_not_amplified(custom_dataset, sobel_maps):
    sobel_maps["0"] = (sobel_maps["0"] > 100).astype(np.uint8)
    float_maps = {name: edges / 255 for name, edges in sobel_maps.items()}
    expected = get_scores(edgehub.score(float_maps, custom_dataset))
    assert get_scores(edgehub.score(sobel_maps, custom_dataset)) == expected


def test_alpha_channel_is_map_only_if_colours_are_constant(custom_dataset, sobel_maps, sobel_scores):
    nearly_opaque, alpha_only = {}, {}
    for name, edges in sobel_maps.items():
        nearly_opaque[name] = np.dstack([edges] * 3 + [np.full_like(edges, 255)])
        nearly_opaque[name][0, 0, 3] = 254
        alpha_only[name] = np.dstack([np.zeros_like(edges), edges])
    assert (
        get_scores(edgehub.score({"a": nearly_opaque, "b": alpha_only}, custom_dataset)) == sobel_scores * 2
    )


def test_black_on_white_maps_require_invert(custom_dataset, sobel_maps, sobel_scores, save_image, run_cli):
    for name, edges in sobel_maps.items():
        save_image(f"inverted/{name}.png", 255 - edges)
    result = run_cli("score", "inverted", "--dataset", custom_dataset)
    assert result.exit_code == 1
    assert result.stdout == ""
    assert "black on white: add --invert" in result.stderr
    assert get_scores(edgehub.score("inverted", custom_dataset, invert=True)) == sobel_scores


def test_white_on_black_maps_reject_invert(custom_dataset, sobel_maps):
    with pytest.raises(edgehub.InputError, match="white on black: omit invert=True"):
        edgehub.score(sobel_maps, custom_dataset, invert=True)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda maps: maps.pop("2"), "no map for 2"),
        (lambda maps: maps.update({"2": maps["2"].T}), "map of 2 is 120x160, but its image is 160x120"),
        (lambda maps: maps.update({"2": maps["2"] * 1.0}), "out of range.*divide by 255"),
        (lambda maps: maps.update({"2": maps["2"] * np.nan}), "NaN"),
    ],
)
def test_invalid_map_error_states_cause(custom_dataset, sobel_maps, corrupt, message):
    corrupt(sobel_maps)
    with pytest.raises(edgehub.InputError, match=message):
        edgehub.score(sobel_maps, custom_dataset)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda name, edges: edges * np.uint16(4), "neither 255 nor 65535"),
        (
            lambda name, edges: np.uint8(edges > 50) * np.uint8(1 if name < "2" else 255),
            "differ in range: 0, 1",
        ),
        (lambda name, edges: 255 - edges if name == "3" else edges, "maps of 3 .* black on white, unlike"),
    ],
)
def test_inconsistent_set_of_maps_is_rejected(custom_dataset, sobel_maps, transform, message):
    with pytest.raises(edgehub.InputError, match=message):
        edgehub.score({name: transform(name, edges) for name, edges in sobel_maps.items()}, custom_dataset)


def test_thin_maps_log_hint_to_disable_nms(custom_dataset, annotations, caplog, run_cli):
    edgehub.score(annotations, custom_dataset)
    assert "consider nms=False" in caplog.text
    result = run_cli("score", f"{custom_dataset}/gt", "--dataset", custom_dataset)
    assert result.exit_code == 0
    assert "consider --no-nms" in result.stderr


def test_ucm2_is_subsampled(custom_dataset, annotations):
    Path("ucm").mkdir()
    for index, annotation in enumerate(annotations):
        ucm2 = np.zeros((241, 321))
        ucm2[2::2, 2::2], ucm2[1::2] = 0.8 * annotation, 0.9
        savemat(f"ucm/{index}.mat", {"ucm2": ucm2})
    assert edgehub.score("ucm", custom_dataset).results[0].ods == 1


def test_mixture_of_ucm2_and_ordinary_maps_is_rejected():
    maps = [np.zeros((481, 641)), np.zeros((240, 320))]
    with pytest.raises(edgehub.InputError, match="first map is a double-size ucm2"):
        edgehub.score(maps, "shapes", limit=2)
