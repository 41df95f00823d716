"""Batches through the command line: input expansion, output names, resuming and masks."""

import errno
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.io.outputs import MANIFEST_NAME
from tests.support.discs import DISC


def list_files(directory="."):
    return sorted(
        path.relative_to(directory).as_posix()
        for path in Path(directory).rglob("*")
        if path.is_file() and path.name != MANIFEST_NAME
    )


def read_pixels(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def run_detect(run_cli):
    """Run `edgehub detect`, by default with Sobel, and check its exit code."""

    def run_command(*arguments, exit_code=0):
        default_detector = () if "-d" in arguments else ("-d", "sobel")
        result = run_cli("detect", *default_detector, *arguments)
        assert result.exit_code == exit_code, result.stderr
        return result

    return run_command


def test_default_output_is_beside_the_input_and_printed(run_cli, save_image, rgb_image):
    save_image("in/a.png", rgb_image)
    for _ in range(2):
        assert run_cli("detect", "in/a.png") == (0, "in/a.fdc.png\n", "")
    assert np.abs(read_pixels("in/a.fdc.png") / 255 - edgehub.detect(rgb_image)).max() < 0.51 / 255


def test_inputs_with_the_same_stem_get_distinct_outputs(run_detect, save_image, rgb_image):
    for name in ("x/a.jpg", "x/a.png", "y/a.jpg", "y/sub/b.JPG"):
        save_image(name, rgb_image)
    run_detect("x", "y", "x/a.jpg", "-o", "out")
    assert list_files("out") == [
        "x/a.jpg.sobel.png",
        "x/a.png.sobel.png",
        "y/a.sobel.png",
        "y/sub/b.sobel.png",
    ]
    assert run_detect("x/a.jpg").stdout != run_detect("x/a.png").stdout


@pytest.mark.parametrize(
    "options", [[], ["-o", "in/out"], ["--format", "tif"], ["--overlay"], ["-o", "in/o", "--format", "jpg"]]
)
def test_second_run_ignores_the_outputs_of_the_first(run_detect, save_image, rgb_image, options):
    save_image("in/a.jpg", rgb_image)
    first_result = run_detect("in", *options)
    expected_files = list_files()
    for argument in ("in", "in/**/*"):
        result = run_detect(argument, *options)
        assert result.stdout == first_result.stdout
        assert "1 passed over (written by edgehub)" in result.stderr
    assert list_files() == expected_files


def test_shell_expanded_pattern_ignores_earlier_outputs(run_detect, save_image, rgb_image):
    first_result = run_detect(save_image("a.png", rgb_image))
    assert run_detect("a.png", "a.sobel.png").stdout == first_result.stdout


def test_input_is_never_overwritten(run_detect, save_image, rgb_image):
    original = save_image("a.png", rgb_image).read_bytes()
    save_image("a.sobel.png", rgb_image)
    Path("link.png").symlink_to("a.png")
    os.link("a.png", "hard.png")
    for target in ("a.png", "./a.png", "link.png", "hard.png"):
        run_detect("a.png", "-o", target, "--force", exit_code=2)
    assert "is an input" in run_detect("a.png", "a.sobel.png", exit_code=1).stderr
    assert "is an input" in run_detect(".", exit_code=1).stderr
    assert Path("a.png").read_bytes() == original
    assert Path("a.sobel.png").read_bytes() == original


def test_overwriting_a_foreign_file_requires_force(run_detect, save_image, rgb_image):
    save_image("a.png", rgb_image)
    Path("out.png").write_text("user data")
    run_detect("a.png", "-o", "out.png", exit_code=2)
    assert Path("out.png").read_text() == "user data"
    run_detect("a.png", "-o", "out.png", "--force")
    assert read_pixels("out.png").shape == rgb_image.shape[:2]


def test_unreadable_files_do_not_stop_the_batch(run_detect, save_image, rgb_image):
    save_image("in/good.png", rgb_image)
    Path("in/empty.png").touch()
    Path("in/text.jpg").write_text("plain text")
    result = run_detect("in", "absent.png", exit_code=1)
    assert result.stdout == "in/good.sobel.png\n"
    for expected in (
        "edgehub: in/empty.png: the file is empty",
        "edgehub: in/text.jpg: not an image",
        "edgehub: absent.png: No such file",
        "3 failed",
    ):
        assert expected in result.stderr


def test_full_disk_leaves_no_partial_file_and_skip_existing_resumes(
    run_detect, save_image, rgb_image, monkeypatch
):
    for stem in "abc":
        save_image(f"in/{stem}.png", rgb_image)
    run_detect("in/a.png", "-o", "out/")

    def write_partially(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_partially)
        assert "No space left" in run_detect("in", "-o", "out", exit_code=1).stderr
    assert list_files("out") == ["a.sobel.png"]
    assert run_detect("in", "-o", "out", "--skip-existing").stdout == "out/b.sobel.png\nout/c.sobel.png\n"


@pytest.mark.parametrize(
    "change",
    ["-d canny", "-d sobel:sigma=1", "--page a4", "--pen 1mm", "--margin 5", "--pixel-size 1mm", "--gamma 2"],
)
def test_skip_existing_reruns_after_an_option_changes(run_detect, save_image, change):
    arguments = (save_image("a.png", DISC), "-o", "a.svg", "--skip-existing")
    assert run_detect(*arguments).stdout == "a.svg\n"
    assert run_detect(*arguments).stdout == ""
    assert run_detect(*arguments, *change.split()).stdout == "a.svg\n"


def test_list_file_accepts_bom_quotes_comments_and_backslashes(run_detect, save_image, rgb_image):
    save_image("set/a b.png", rgb_image)
    save_image("set/sub/é.png", rgb_image)
    Path("set/list.txt").write_bytes('\ufeff"a b.png"\r\n\r\n# a comment\r\n sub\\é.png '.encode())
    run_detect("set/list.txt", "-o", "out")
    assert list_files("out") == ["a b.sobel.png", "sub/é.sobel.png"]


def test_each_tiff_page_gets_an_output(run_detect, save_image, rgb_image):
    save_image("a.tif", rgb_image, save_all=True, append_images=[Image.fromarray(rgb_image[:50, :70, 0])])
    assert run_detect("a.tif").stdout == "a.page1.sobel.png\na.page2.sobel.png\n"
    assert read_pixels("a.page2.sobel.png").shape == (50, 70)
    with pytest.raises(edgehub.InputError, match="2 pages"):
        edgehub.detect("a.tif", "sobel")


def test_stdin_is_processed_to_stdout(run_python, save_image, rgb_image):
    content = save_image("a.png", rgb_image).read_bytes()
    png = run_python("-m", "edgehub", "detect", "-d", "canny", "-", input=content)
    assert np.array_equal(edgehub.read_image(png) / 255, edgehub.detect(rgb_image, "canny"))


def test_high_bit_depth_outputs_preserve_precision(run_detect, save_image, rgb_image):
    expected = edgehub.detect(save_image("a.png", rgb_image), "sobel")
    run_detect("a.png", "-o", "uint16.png", "--depth", "16")
    run_detect("a.png", "-o", "float32.npy")
    assert np.abs(read_pixels("uint16.png") / 65535 - expected).max() < 1e-5
    assert np.array_equal(np.load("float32.npy"), expected)
    run_detect("a.png", "-o", "b.jpg", "--depth", "16", exit_code=2)
    run_detect("a.png", "-o", "b.eps", exit_code=2)


@pytest.fixture
def mask_path(save_image):
    """Write two images and a stack with two squares each, and a mask that removes the left square."""
    squares = np.full((60, 100), 255, np.uint8)
    squares[20:40, 10:30] = squares[20:40, 60:90] = 0
    save_image("in/a<1>.png", squares)
    save_image("in/sub/a<1>.png", squares)
    save_image("in/b.tif", squares, save_all=True, append_images=[Image.fromarray(squares)])
    return save_image("in/a_1_.mask.png", np.tile(np.repeat(np.uint8([0, 255]), 50), (60, 1)))


def test_mask_named_after_an_input_applies_only_to_it(run_cli, mask_path):
    def count_shapes(mask):
        result = run_cli("outline", "in", "--mask", mask, "-o", "all.csv", "--skip-existing")
        assert result.exit_code == 0
        rows = Path("all.csv").read_text().splitlines()[1:]
        return Counter(row.partition(",")[0] for row in rows), result.stderr

    counts, stderr = count_shapes(mask_path)
    assert counts == {"in/a<1>.png": 1, "in/sub/a<1>.png": 2, "in/b.tif": 4}
    assert "masks only in/a<1>.png; rename it to mask every image" in stderr
    stack_mask = mask_path.rename("in/b.mask.png")
    counts, _ = count_shapes(stack_mask)
    assert counts == {"in/a<1>.png": 2, "in/sub/a<1>.png": 2, "in/b.tif": 2}
    counts, stderr = count_shapes(stack_mask.rename("in/common.png"))
    assert counts == {"in/a<1>.png": 1, "in/sub/a<1>.png": 1, "in/b.tif": 2}
    assert "masks only" not in stderr


@pytest.mark.parametrize("command", ["sketch", "outline"])
def test_unmasked_inputs_give_the_same_output_as_without_a_mask(run_cli, save_image, mask_path, command):
    mask = mask_path.rename(mask_path.name)  # out of the directory, so that it is never an input
    Path("in/sub/a<1>.png").unlink()
    save_image("in/small.png", read_pixels("in/a<1>.png")[:, :50])
    arguments = (command, "in", "-d", "sobel", "--format", "svg", "-o")
    assert run_cli(*arguments, "plain").exit_code == 0
    assert run_cli(*arguments, "out", "--mask", mask).exit_code == 0
    changed = [
        name for name in list_files("out") if Path("out", name).read_text() != Path("plain", name).read_text()
    ]
    assert changed == [f"a<1>.{command}.svg"]
    result = run_cli(*arguments, "out", "--skip-existing")
    assert result.exit_code == 0
    assert result.stdout == f"out/{changed[0]}\n"
