"""The loaders and the published results of the standard datasets."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import edgehub
from edgehub.datasets.published import load_bundled_results
from tests.support.annotations import (
    BLANK_IMAGE,
    TWO_LABELS,
    VERTICAL_LINE,
    assert_is_vertical_boundary,
    list_ids,
    save_berkeley_file,
)


def test_bsds500_is_found_from_any_parent_directory(save_image, monkeypatch):
    root = "data/BSR/BSDS500/data"
    for split, name in (("test", "10"), ("test", "9"), ("train", "2"), ("val", "3")):
        save_image(f"{root}/images/{split}/{name}.jpg", BLANK_IMAGE)
        save_berkeley_file(f"{root}/groundTruth/{split}/{name}.mat", "Boundaries", [VERTICAL_LINE] * 2)
    Path(root, "images/test/Thumbs.db").touch()
    for data_dir in ("data", "data/BSR", root):
        assert list_ids(edgehub.load_dataset("bsds500", data_dir)) == ["10", "9"]
    monkeypatch.setenv("EDGEHUB_DATA", "data")
    assert list_ids(edgehub.load_dataset("bsds500"), "train+val") == ["2", "3"]
    assert "subset" in edgehub.bench("sobel", "bsds500")["sobel"].marks


@pytest.fixture
def multicue_root(save_image):
    for scene in range(5):
        save_image(f"multicue/images/s{scene}_left_1.png", BLANK_IMAGE)
        save_image(f"multicue/images/s{scene}_left_2.png", BLANK_IMAGE)
        for kind, annotator_count in (("edges", 6), ("boundaries", 5)):
            for annotator in range(annotator_count):
                path = f"multicue/ground-truth/images/{kind}/s{scene}_left_2.{annotator}.png"
                save_image(path, VERTICAL_LINE * np.uint16(65535))
    return Path("multicue")


def test_multicue_generates_split_without_list_file(multicue_root):
    dataset = edgehub.load_dataset("multicue-edge", ".")
    assert len(list_ids(dataset)) == 1
    assert len(list_ids(dataset, "train")) == 4
    assert "split drawn" in dataset.caveat
    assert len(dataset.select()[0].read()[1]) == 6


def test_multicue_uses_split_of_list_file(multicue_root):
    (multicue_root / "multicue-test-1.lst").write_text("images/s3_left_2.png\n")
    dataset = edgehub.load_dataset("multicue-boundary", ".")
    assert list_ids(dataset) == ["s3_left_2"]
    assert dataset.caveat == ""
    assert len(dataset.select()[0].read()[1]) == 5


def test_nyud_reads_and_crops_gupta_layout(save_image):
    labels = np.tile((np.arange(640) >= 60).astype(np.uint16), (480, 1))
    for number in (5001, 5002):
        save_image(f"gupta/data/images/img_{number}.png", np.zeros((480, 640), np.uint8))
        save_berkeley_file(f"gupta/benchmarkData/groundTruth/img_{number}.mat", "Segmentation", [labels])
    Path("gupta/benchmarkData/metadata").mkdir()
    savemat("gupta/benchmarkData/metadata/eccv14-splits.mat", {"test": [5002], "train": [5001]})
    dataset = edgehub.load_dataset("nyud", "gupta")
    image, annotations = dataset.select()[0].read()
    assert list_ids(dataset) == ["img_5002"]
    assert dataset.max_dist == 0.011
    assert image.shape == (425, 560)
    assert_is_vertical_boundary(annotations[0])


def test_nyud_rcf_layout_requires_separate_annotations(save_image):
    save_image("rcf/test/Images/img_1.png", BLANK_IMAGE)
    with pytest.raises(edgehub.InputError, match="separate download"):
        list_ids(edgehub.load_dataset("nyud", "rcf"))
    save_berkeley_file("rcf/test/groundTruth/img_1.mat", "Boundaries", [VERTICAL_LINE])
    assert list_ids(edgehub.load_dataset("nyud", "rcf")) == ["img_1"]


@pytest.mark.parametrize(("images", "annotations"), [("img", "gt"), ("test/Images", "test/GT")])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_nyud_reads_png_annotations(save_image, images, annotations, is_inverted):
    expected = np.zeros((425, 560), bool)
    expected[:, 100:103] = True  # an official annotation is never thinned
    save_image(f"nyud/{images}/img_5001.png", np.zeros((425, 560), np.uint8))
    save_image(f"nyud/{annotations}/img_5001.png", np.uint8(255) * (expected ^ is_inverted))
    dataset = edgehub.load_dataset("nyud", "nyud")
    np.testing.assert_array_equal(dataset.select()[0].read()[1], [expected])
    assert dataset.count_expected_images(None) == 654


@pytest.mark.parametrize("label_directory", ["voc/trainval", "voc/pascal-context/trainval"])
def test_pascal_context_tests_on_voc_validation_set(save_image, label_directory):
    for directory in (label_directory, "voc/ImageSets/Main"):
        Path(directory).mkdir(parents=True)
    for name in ("2008_1", "2008_2"):
        save_image(f"voc/JPEGImages/{name}.jpg", BLANK_IMAGE)
        savemat(f"{label_directory}/{name}.mat", {"LabelMap": TWO_LABELS})
    Path("voc/ImageSets/Main/val.txt").write_text("2008_2\n")
    (sample,) = edgehub.load_dataset("pascal-context", "voc").select()
    assert sample.id == "2008_2"
    assert_is_vertical_boundary(sample.read()[1][0])


def test_missing_dataset_error_has_download_instructions(run_cli):
    result = run_cli("bench", "-d", "sobel", "--dataset", "biped")
    assert result.exit_code == 1
    assert "kaggle.com" in result.stderr
    assert "--data-dir" in result.stderr
    with pytest.raises(edgehub.UnavailableError, match="as data_dir or EDGEHUB_DATA"):
        edgehub.load_dataset("biped")


def test_datasets_command_lists_missing_dataset(run_cli):
    result = run_cli("datasets")
    assert result.exit_code == 0
    assert "biped: not found" in result.stdout


@pytest.mark.parametrize(("name", "expected_count"), [("bsds500", 200), ("biped", 50), ("uded", 30)])
def test_real_dataset_has_expected_size_and_sparse_annotations(external_directory, name, expected_count):
    samples = edgehub.load_dataset(name, external_directory / "data").select()
    assert len(samples) == expected_count
    for sample in samples[:30]:
        assert 0 < sample.read()[1].mean() < 0.3


def test_uded_lines_are_thinned_only_as_custom_dataset(external_directory):
    official_samples = edgehub.load_dataset("uded", external_directory / "data").select()
    custom_samples = edgehub.load_dataset(external_directory / "data/UDED").select()
    official_count = thinned_count = 0
    for official_sample, custom_sample in zip(official_samples, custom_samples, strict=True):
        official, thinned = official_sample.read()[1][0], custom_sample.read()[1][0]
        assert not (thinned & ~official).any()
        official_count += official.sum()
        thinned_count += thinned.sum()
    assert 0.5 < thinned_count / official_count < 1


@pytest.mark.parametrize("dataset", ["bsds500", "biped", "nyud"])
def test_bundled_results_have_sources_and_plausible_scores(dataset):
    rows = load_bundled_results(dataset)
    assert {"RCF", "BDCN", "PiDiNet"} <= {row.name.split()[0].strip(",") for row in rows}
    for row in rows:
        assert row.source
        assert 0.5 < row.ods < 0.95
