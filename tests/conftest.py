"""Shared fixtures, and the isolation of the tests from the user's caches and data."""

import html
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple


def _create_persistent_cache() -> Path:
    """Return a private directory that outlasts the session, so that downloads happen once per machine."""
    directory = Path(tempfile.gettempdir(), f"edgehub-tests-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user; set TMPDIR to another directory")
    return directory


# Libraries read these variables on import, and subprocesses inherit them.
PERSISTENT_CACHE = _create_persistent_cache()
os.environ["XDG_CACHE_HOME"] = str(PERSISTENT_CACHE)  # matplotlib, ezdxf, Chromium and pip
os.environ["NUMBA_CACHE_DIR"] = str(PERSISTENT_CACHE / "numba")
os.environ["EDGEHUB_CACHE"] = str(PERSISTENT_CACHE / "edgehub")
os.environ.setdefault("EDGEHUB_RUNTIME", "onnxruntime-float32")  # tests of other runtimes select them
os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist already uses every core
os.environ["EDGEHUB_LICENCE_NOTICE"] = "0"  # the tests of the notice enable it
os.environ.pop("EDGEHUB_DATA", None)

import hypothesis
import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub._utils import config
from edgehub._utils.downloads import forbid_downloads
from edgehub._utils.filesystem import get_cache_directory
from edgehub.cli import main
from edgehub.datasets.shapes import generate_boundaries, generate_scene
from edgehub.plugins.registry import get_registry

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

ALL_REPORT_ARGUMENTS = [
    *("--json", "r.json"),
    *("--csv", "r.csv"),
    *("--markdown", "r.md"),
    *("--latex", "r.tex"),
    *("--report", "."),
]
REPOSITORY_ROOT = Path(__file__).parents[1]
EXTERNAL_DIRECTORY = Path(os.environ.get("EDGEHUB_TEST_FILES", REPOSITORY_ROOT.parent / "shared"))


def _link_persistent_downloads() -> None:
    downloads = PERSISTENT_CACHE / "edgehub/downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    (get_cache_directory() / "downloads").symlink_to(downloads)


@pytest.fixture(scope="session", autouse=True)
def isolate_session(tmp_path_factory):
    """Give module- and session-scoped fixtures a cache that contains only the persistent downloads."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("EDGEHUB_CACHE", str(tmp_path_factory.mktemp("session-cache")))
        _link_persistent_downloads()
        yield


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, tmp_path_factory, monkeypatch):
    """Run each test in an empty working directory, with an empty cache and the default configuration."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEHUB_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(config, "_overrides", {})


@pytest.fixture
def external_directory():
    """The read-only directory of third-party datasets and reference edge maps."""
    if not (EXTERNAL_DIRECTORY / "data/BSR").is_dir():
        pytest.skip("needs the real datasets and the official maps: see CONTRIBUTING.md")
    return EXTERNAL_DIRECTORY


@pytest.fixture
def load_or_skip():
    """A function that loads a detector, or skips the test if its extra or download is unavailable.

    It downloads only from the model hub. Files from other hosts must already be in `PERSISTENT_CACHE`.
    """
    _link_persistent_downloads()

    def load_detector(name):
        spec = get_registry().detectors.get(name)
        uses_other_host = spec and any("//huggingface.co/" not in file.url for file in spec.downloads)
        try:
            with forbid_downloads(name) if uses_other_host else nullcontext():
                return edgehub.load(name)
        except edgehub.UnavailableError as error:
            pytest.skip(str(error))

    return load_detector


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """A function that runs `edgehub ARGUMENTS` in this process and returns a `CliResult`."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgehub", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        sys.stdout.flush()
        return CliResult(exit_info.value.code or 0, *capfd.readouterr())

    return run_command


@pytest.fixture
def check_cli(run_cli):
    """A function like `run_cli` that also asserts the exit code, which is 0 by default."""

    def check_command(*arguments, exit_code=0):
        result = run_cli(*arguments)
        assert result.exit_code == exit_code, result.stderr
        return result

    return check_command


@pytest.fixture
def run_python():
    """A function that runs a new interpreter, asserts that it succeeds, and returns its stdout as bytes."""

    def run_interpreter(*arguments, **options):
        process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, **options)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout

    return run_interpreter


@pytest.fixture
def install_plugin(tmp_path_factory, monkeypatch):
    """A function that installs source code as a distribution with an `edgehub` entry point."""
    site_directory = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site_directory)
    module_names = []

    def install_module(name, source, metadata=""):
        (site_directory / f"{name}.py").write_text(source)
        dist_info = site_directory / f"{name}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{metadata}")
        (dist_info / "entry_points.txt").write_text(f"[edgehub]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(site_directory)  # invalidates the import caches
        module_names.append(name)
        get_registry.cache_clear()

    yield install_module
    for name in module_names:
        sys.modules.pop(name, None)
    get_registry.cache_clear()


@pytest.fixture
def rgb_image():
    """A synthetic scene as a uint8 array of shape (121, 161, 3)."""
    return generate_scene(7)[40:161, 60:221].copy()


@pytest.fixture
def save_image():
    """A function that writes an array or a PIL image, creating its directory, and returns the path."""

    def write_image(path, pixels, **options):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        image.save(path, **options)
        return path

    return write_image


@pytest.fixture
def custom_dataset(save_image):
    """The directory of a user-defined dataset: four 160x120 scenes with boundary annotations."""
    for index in range(4):
        save_image(f"own/images/{index}.png", generate_scene(index)[60:180, 80:240])
        save_image(f"own/gt/{index}.png", generate_boundaries(index)[60:180, 80:240].astype(np.uint8) * 255)
    return "own"


@pytest.fixture(scope="session")
def chromium_path():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium")
    return path


@pytest.fixture
def run_in_browser(chromium_path, tmp_path):
    """A function that opens HTML in Chromium and returns the lines that its script writes to `<pre>`."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --disable-component-update"
    flags += " --disable-background-networking --allow-file-access-from-files --dump-dom"
    if os.getuid() == 0:
        flags += " --no-sandbox"

    def run_page(source):
        page = tmp_path / "probe.html"
        page.write_text(source)
        command = [chromium_path, *flags.split(), f"--user-data-dir={tmp_path}/profile", page.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
        return html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]).splitlines()

    return run_page
