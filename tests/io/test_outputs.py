"""The overwrite policy and provenance records."""

import io
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.io import outputs
from edgehub.io.outputs import Outputs, ProvenanceRecord
from tests.conftest import REPOSITORY_ROOT

DETECT = ("detect", "-d", "sobel")


BENCH = ("bench", "-d", "sobel", "--dataset", "own", "--thresholds", 3)


STUDY = ("pso-ca", "study", "--dataset", "own", "--folds", 2, "--iterations", 1)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ((*DETECT, "a.png"), "a.sobel.png"),
        ((*DETECT, "a.png", "--format", "svg"), "a.sobel.svg"),
        ((*DETECT, "a.png", "-o", "x.tif"), "x.tif"),
        ((*DETECT, "a.png", "--skip-existing"), "a.sobel.png"),
        (("compare", "a.png", "-d", "sobel"), "a.compare.png"),
        *(((*BENCH, f"--{file_format}", "x"), "x") for file_format in ("json", "csv", "latex", "markdown")),
        ((*BENCH, "--bdry", "x"), "x/sobel_bdry_thr.txt"),
        ((*BENCH, "--report", "x"), "x/index.html"),
        ((*BENCH, "--grid", "x.pdf"), "x.pdf"),
        ((*BENCH, "--save-maps", "x"), "x/sobel/3.png"),
        ((*STUDY, "-o", "x"), "x/table6.csv"),
    ],
)
def test_foreign_file_requires_force_only_once(
    run_cli, check_cli, custom_dataset, save_image, rgb_image, command, written
):
    save_image("a.png", rgb_image)
    (path := Path(written)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user data")
    before = set(Path().rglob("*"))
    rejected = run_cli(*command)
    assert rejected.exit_code > 0
    assert "--force" in rejected.stderr
    assert rejected.stdout == ""
    assert path.read_text() == "user data"
    assert set(Path().rglob("*")) == before
    check_cli(*command, "--force")
    assert path.read_bytes() != b"user data"
    check_cli(*command)


@pytest.mark.parametrize("file_format", ["png", "tif"])
@pytest.mark.parametrize("options", [[], ["--skip-existing"]])
def test_output_of_same_named_source_is_not_replaced(check_cli, save_image, rgb_image, file_format, options):
    save_image("day1/a.png", rgb_image)
    save_image("day2/a.png", rgb_image[::-1])
    save_image("day2/b.png", rgb_image)
    check_cli(*DETECT, "day1", "-o", "e", "--format", file_format)
    first = Path(f"e/a.sobel.{file_format}").read_bytes()
    result = check_cli(*DETECT, "day2", "-o", "e", "--format", file_format, *options, exit_code=1)
    assert result.stdout == f"e/b.sobel.{file_format}\n"
    assert "another source" in result.stderr
    assert Path(f"e/a.sobel.{file_format}").read_bytes() == first


@pytest.mark.parametrize("file_format", ["png", "svg"])
def test_source_may_be_edited_or_moved_but_modified_output_is_protected(
    check_cli, save_image, rgb_image, file_format
):
    def run_detect(directory, exit_code=0):
        return check_cli(
            *DETECT, f"{directory}/a.png", "--format", file_format, "--skip-existing", exit_code=exit_code
        )

    save_image("one/a.png", rgb_image)
    assert run_detect("one").stdout != ""
    assert run_detect("one").stdout == ""
    shutil.move("one", "two")
    assert run_detect("two").stdout == ""
    save_image("two/a.png", rgb_image[::-1])
    assert run_detect("two").stdout == f"two/a.sobel.{file_format}\n"
    with Path(f"two/a.sobel.{file_format}").open("ab") as file:
        file.write(b" ")
    assert "was changed since" in run_detect("two", exit_code=1).stderr


def test_skip_existing_reruns_after_settings_change(check_cli, save_image, rgb_image):
    save_image("a.png", rgb_image)
    check_cli(*DETECT, "a.png")
    assert check_cli(*DETECT, "a.png", "--invert", "--skip-existing").stdout == "a.sobel.png\n"


def test_force_does_not_replace_dataset_files(check_cli, custom_dataset):
    Path("pairs.lst").write_text("own/images/0.png own/gt/0.png\n")
    for target in ("pairs.lst", "own/gt/0.png"):
        result = check_cli(
            "bench", "-d", "sobel", "--dataset", "pairs.lst", "--csv", target, "--force", exit_code=2
        )
        assert "is an input" in result.stderr


def test_results_of_another_detector_are_not_replaced(custom_dataset):
    edgehub.bench("sobel", custom_dataset, thresholds=3).save("r.json")
    edgehub.bench("sobel", custom_dataset, thresholds=3).save("r.json")
    with pytest.raises(edgehub.UsageError, match="another source"):
        edgehub.bench("canny", custom_dataset, thresholds=3).save("r.json")


def test_version_1_map_is_replaced_only_beside_its_source(check_cli, save_image, rgb_image):
    save_image("a.png", rgb_image)
    Path("out").mkdir()
    for target in ("a.sobel.png", "out/a.sobel.png"):
        shutil.copy(REPOSITORY_ROOT / "tests/files/stamp-1.png", target)
    check_cli(*DETECT, "a.png")
    check_cli(*DETECT, "a.png", "-o", "out", exit_code=1)


@pytest.mark.parametrize("file_format", ["png", "npy"])
def test_score_rejects_maps_with_mixed_settings(check_cli, custom_dataset, file_format):
    check_cli(*DETECT, "own/images", "-o", "e", "--format", file_format)
    check_cli(*DETECT, "own/images/0.png", "-o", "e/", "--format", file_format, "--max-side", 50)
    assert "different settings" in check_cli("score", "e", "--dataset", custom_dataset, exit_code=1).stderr


def test_every_skipped_directory_entry_is_reported(check_cli, save_image, rgb_image):
    save_image("in/a.png", rgb_image)
    save_image("in/.hidden.png", rgb_image)
    save_image(
        "in/moving.gif", rgb_image, save_all=True, append_images=[Image.fromarray(np.flipud(rgb_image))]
    )
    for name in ("notes.txt", "clip.mp4"):
        Path("in", name).touch()
    Path("in/loop").symlink_to("loop")
    Path("in/up").symlink_to(".")
    result = check_cli(*DETECT, "in")
    assert result.stdout == "in/a.sobel.png\nin/moving.sobel.png\n"
    for text in ("hidden", "not an image", "a video", "a broken link", "a link to a parent"):
        assert f"1 passed over ({text}" in result.stderr
    assert "only its first frame" in result.stderr


@pytest.mark.parametrize("file_format", ["png", "tif"])
@pytest.mark.parametrize("is_rerun", [False, True])
def test_file_written_during_batch_is_not_replaced(save_image, rgb_image, file_format, is_rerun):
    def run_batch(**options):
        return edgehub.detect_files("in", "sobel", output="e", file_format=file_format, **options)

    for name in "ab":
        save_image(f"in/{name}.png", rgb_image)
    if is_rerun:
        run_batch()
    late_path = Path(f"e/b.sobel.{file_format}")
    batch_result = run_batch(on_written=lambda path: late_path.write_text("user data"))
    assert late_path.read_text() == "user data"
    assert list(batch_result.failed) == ["in/b.png"]
    assert len(batch_result.written) == 1


def test_only_one_concurrent_writer_succeeds():
    barrier = threading.Barrier(2)

    def try_write(source):
        try:
            with Outputs(source).writing(Path("out.bin")) as temporary_path:
                temporary_path.write_text(source)
                barrier.wait()
        except edgehub.UsageError:
            return None
        return source

    with ThreadPoolExecutor(2) as threads:
        assert [*filter(None, threads.map(try_write, "ab"))] == [Path("out.bin").read_text()]


def test_output_is_not_current_if_source_changed_during_run(save_image, rgb_image):
    def modify_source(image):
        save_image("a.png", rgb_image[::-1])
        return np.zeros(image.shape[:2])

    save_image("a.png", rgb_image)
    runs = [edgehub.detect_files("a.png", modify_source, skip_existing=True) for _ in range(2)]
    assert [len(batch_result.written) for batch_result in runs] == [1, 1]


DETECTOR_TEMPLATE = """
import numpy as np, edgehub
class Mine(edgehub.Detector):
    def detect(self, image):
        from neighbour import LEVEL
        return np.full(image.shape[:2], LEVEL * {}, "f")
"""


def is_output_regenerated(detector):
    """Return whether a run with `skip_existing` writes the map, and check that the next run skips it."""
    first, second = (edgehub.detect_files("a.png", detector, skip_existing=True) for _ in range(2))
    assert first.failed == {}
    assert second.written == []
    return bool(first.written)


def test_skip_existing_depends_on_detector_file_content(save_image, rgb_image):
    save_image("a.png", rgb_image)
    for name in ("fdc-tiny", "fdc-open"):
        shutil.copy(REPOSITORY_ROOT / f"plugins/edgehub_fdc/weights/{name}.onnx", "model.onnx")
        assert is_output_regenerated("model.onnx:preprocess=unit,multiple=16")
        assert is_output_regenerated("fdc:weights=model.onnx")
    os.utime("model.onnx")
    assert not is_output_regenerated("fdc:weights=model.onnx")
    for gain, level in ((1, 0.5), (0.5, 0.5), (0.5, 0.25)):
        Path("my.py").write_text(DETECTOR_TEMPLATE.format(gain))
        Path("neighbour.py").write_text(f"LEVEL = {level}")
        assert is_output_regenerated("my.py:Mine")


def test_skip_existing_depends_on_function_code_and_closure(save_image, rgb_image):
    def make_scaled_detector(gain):
        return lambda image: image[..., 0] * gain / 255

    save_image("a.png", rgb_image)
    functions = [
        make_scaled_detector(1),
        make_scaled_detector(1),
        make_scaled_detector(np.full(161, 0.5)),
        lambda image: image[..., 1] / 255,
    ]
    assert [*map(is_output_regenerated, functions)] == [True, False, True, True]


def test_skip_existing_depends_on_module_weights(save_image, rgb_image):
    nn = pytest.importorskip("torch").nn
    save_image("a.png", rgb_image)
    module = nn.Sequential(nn.Conv2d(3, 1, 1), nn.Sigmoid())
    assert [is_output_regenerated(module), is_output_regenerated(module)] == [True, False]
    module[0].bias.data += 1
    assert is_output_regenerated(module)


def test_stdin_source_is_identified_by_content(check_cli, save_image, rgb_image, monkeypatch):
    def detect_from_stdin(pixels, exit_code=0):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(save_image("a.png", pixels).read_bytes()))
        )
        check_cli(*DETECT, "-", "-o", "out.png", exit_code=exit_code)

    detect_from_stdin(rgb_image)
    detect_from_stdin(rgb_image)
    detect_from_stdin(rgb_image[::-1], exit_code=2)


@pytest.mark.parametrize("truncated_length", [1, 30, 80])
def test_truncated_manifest_line_does_not_affect_later_records(truncated_length):
    Outputs("a").write("a.txt", "first")
    with Path(outputs.MANIFEST_NAME).open("a") as manifest:
        manifest.write(Path(outputs.MANIFEST_NAME).read_text()[:truncated_length])
    for text in ("second", "third"):
        Outputs("a").write("a.txt", text)
    Path(outputs.MANIFEST_NAME).unlink()
    Outputs("b").write("b.txt", "a new manifest")
    assert outputs.read_provenance(Path("a.txt")) == []
    assert len(outputs.read_provenance(Path("b.txt"))) == 1


def test_manifest_lines_are_parsed_once_and_not_duplicated(monkeypatch):
    parsed_records = []
    parse_record = ProvenanceRecord.from_stored_fields

    def track_record(fields):
        parsed_records.append(fields)
        return parse_record(fields)

    monkeypatch.setattr(ProvenanceRecord, "from_stored_fields", track_record)
    for text in ("old", "new", "new"):
        for number in range(50):
            Outputs("a", force=True).write(f"{number}.txt", text)
    assert len(parsed_records) == len(Path(outputs.MANIFEST_NAME).read_text().splitlines()) == 100


@pytest.mark.parametrize("file_format", ["png", "svg"])
def test_replacing_preserves_permissions_and_symlink(check_cli, save_image, rgb_image, file_format):
    real, link = Path(f"store/real.{file_format}"), Path(f"link.{file_format}")
    check_cli(*DETECT, save_image("a.png", rgb_image), "-o", real)
    real.chmod(0o640)
    link.symlink_to(real)
    before = real.read_bytes()
    check_cli(*DETECT, "a.png", "-o", link, "--threshold", 0.3)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert real.read_bytes() != before
    check_cli(*DETECT, "a.png", "-o", real)


def test_only_orphaned_temporary_files_are_removed(run_python):
    start = "import os, pathlib; from edgehub.toolkit import Outputs\n"
    with Outputs("a").writing(Path("live.mp4")) as live:
        run_python("-c", start + "with Outputs('a').writing(pathlib.Path('dead.mp4')): os._exit(0)")
        assert len([*Path().glob(".partial-*")]) == 2
        run_python("-c", start + "Outputs('a').write('other.txt', '')")
        assert [*Path().resolve().glob(".partial-*")] == [live]


def test_inputs_are_identified_without_inode_numbers(check_cli, save_image, rgb_image, monkeypatch):
    def stat_without_inode(path, **options):
        status = os.stat(path, **options)
        return SimpleNamespace(**{n: getattr(status, n) for n in dir(status) if "st_" in n} | {"st_ino": 0})

    save_image("a.png", rgb_image)
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    for _ in range(2):
        check_cli(*DETECT, "a.png", "-o", "b.png")
    check_cli(*DETECT, "a.png", "-o", "./a.png", exit_code=2)


def test_every_list_file_line_is_read_or_reported(check_cli, save_image, rgb_image):
    save_image("#1.png", rgb_image)
    Path("list.txt").write_text("#1.png\n#2.png\n")
    result = check_cli(*DETECT, "list.txt")
    assert result.stdout == "#1.sobel.png\n"
    assert "a comment in list.txt): #2.png" in result.stderr
