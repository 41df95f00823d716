"""The layouts, list files and identity of custom datasets."""

import json
from pathlib import Path

import pytest

import edgehub
from tests.support.annotations import BLANK_IMAGE, VERTICAL_LINE, list_ids


@pytest.mark.parametrize("names", [["a.1", "a.2"], ["a_1", "a_2"], ["a/1", "a/2"], ["first/a", "second/a"]])
def test_directory_pairs_image_with_several_annotators(save_image, names):
    save_image("set/images/a.jpg", BLANK_IMAGE)
    for name in names:
        save_image(f"set/gt/{name}.png", VERTICAL_LINE)
    _, annotations = edgehub.load_dataset("set").select()[0].read()
    assert annotations.shape == (2, 30, 40)


def test_directory_prefixes_define_splits(save_image):
    save_image("set/test_imgs/a.jpg", BLANK_IMAGE)
    save_image("set/test_gt/a.png", VERTICAL_LINE)
    save_image("set/train_imgs/imgs_all/b.jpg", BLANK_IMAGE)
    save_image("set/train_gt/gt_all/b.png", VERTICAL_LINE)
    dataset = edgehub.load_dataset("set")
    assert list_ids(dataset, "test") == ["a"]
    assert list_ids(dataset, "train") == ["b"]


@pytest.mark.parametrize(
    "text",
    [
        "i/a.jpg g/a.png\ni/b.jpg g/b.png\n",
        "\ufeffi\\a.jpg\tg\\a.png\r\n\r\ni\\b.jpg\tg\\b.png",
        'i/a.jpg  g/a.png 0.5\n"i/b.jpg" g/b.png 1\n',
        json.dumps([["i/a.jpg", "g/a.png"], ["i/b.jpg", "g/b.png"]]),
    ],
)
def test_list_file_accepts_each_syntax(save_image, text):
    for name in "ab":
        save_image(f"set/i/{name}.jpg", BLANK_IMAGE)
        save_image(f"set/g/{name}.png", VERTICAL_LINE)
    Path("set/pairs.lst").write_bytes(text.encode())
    assert list_ids(edgehub.load_dataset("set/pairs.lst")) == ["a", "b"]


def test_list_file_logs_comments_and_duplicates(save_image, caplog):
    for name in ("[0]", "#1"):
        save_image(f"{name}.png", BLANK_IMAGE)
        save_image(f"gt/{name}.png", VERTICAL_LINE)
    Path("pairs.lst").write_text("[0].png gt/[0].png\n\n#1.png gt/#1.png\n# comment\n#1.png gt/#1.png 2\n")
    assert list_ids(edgehub.load_dataset("pairs.lst")) == ["#1", "[0]"]
    assert "line 4 starts with #" in caplog.text
    assert "entry 5 repeats" in caplog.text


@pytest.mark.parametrize("fault", ["no annotation", "no image", "wrong size", "corrupt"])
def test_faulty_pair_is_reported_once_and_nothing_is_scored(custom_dataset, run_cli, save_image, fault):
    annotation = Path(custom_dataset, "gt/2.png")
    if fault == "wrong size":
        save_image(annotation, VERTICAL_LINE)
    elif fault == "corrupt":
        annotation.write_text("?")
    elif fault == "no annotation":
        annotation.unlink()
    else:
        Path(custom_dataset, "images/2.png").unlink()
    result = run_cli("bench", "-d", "sobel", "-d", "canny", "--dataset", custom_dataset)
    assert result.exit_code == 1
    assert result.stdout == ""
    assert sum("2.png" in line for line in result.stderr.splitlines()) == 1


def test_identity_survives_renaming_and_added_images(custom_dataset, save_image, rgb_image):
    trained_on = [f"{edgehub.load_dataset(custom_dataset).identity}:all"]
    save_image(f"{custom_dataset}/images/new.png", BLANK_IMAGE)
    save_image(f"{custom_dataset}/gt/new.png", VERTICAL_LINE)
    moved = edgehub.load_dataset(Path(custom_dataset).rename("moved"))
    assert moved.overlaps_training_data(trained_on, moved.select())
    assert moved.overlaps_training_data(["moved@12ab34:all"], moved.select())  # the format of release 0.1.0

    save_image(f"{custom_dataset}/images/0.png", rgb_image)
    save_image(f"{custom_dataset}/gt/0.png", rgb_image[..., 0] > 300)
    same_name = edgehub.load_dataset(custom_dataset)
    assert not same_name.overlaps_training_data(trained_on, same_name.samples("all"))
