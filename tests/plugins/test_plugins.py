"""Plugin discovery, the example plugin, extras and the conformance suite."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub._utils.extras import EXTRAS
from edgehub.testing import check_detector
from tests.conftest import ALL_REPORT_ARGUMENTS, REPOSITORY_ROOT
from tests.support import drawings

DETECTOR_PLUGIN_TEMPLATE = """
import edgehub, numpy as np

class Blank(edgehub.Detector):
    def detect(self, image):
        return np.zeros(image.shape[:2], np.float32)

@edgehub.hookimpl
def edgehub_detectors():
    return [edgehub.DetectorSpec(name, __name__ + ":Blank") for name in {names}]
"""


ALL_HOOKS_PLUGIN = """
import edgehub, numpy as np

class Squares(edgehub.Dataset):
    def samples(self, split):
        image, truth = np.zeros((40, 40), np.uint8), np.zeros((40, 40), bool)
        image[:, 20:], truth[:, 19] = 200, True
        return [edgehub.Sample("a", lambda: image, lambda: truth)]

def count_edge_pixels(comparison):
    return comparison.binary.sum()

def raise_error(comparison):
    raise ZeroDivisionError

def print_greeting(name: str):
    print("hello", name)

@edgehub.hookimpl
def edgehub_datasets():
    return [edgehub.DatasetSpec("squares", "hooks:Squares")]

@edgehub.hookimpl
def edgehub_metrics():
    return [
        edgehub.MetricSpec("ink", "hooks:count_edge_pixels"),
        edgehub.MetricSpec("broken", "hooks:raise_error"),
    ]

@edgehub.hookimpl
def edgehub_commands():
    return [edgehub.CommandSpec("hello", "hooks:print_greeting", "Greets.")]
"""


def make_detector(function, **declarations):
    return type(
        "Faulty",
        (edgehub.Detector,),
        {"detect": lambda self, image: function(image), **declarations},
    )()


def test_broken_plugin_and_duplicate_name_warn_once(install_plugin, check_cli):
    install_plugin("crashes", "raise RuntimeError('no licence server')")
    install_plugin("a_duplicate", DETECTOR_PLUGIN_TEMPLATE.format(names=["canny", "blank"]))
    install_plugin("too_new", "EDGEHUB_API = 99")
    result = check_cli("list", "--json")
    origins = {entry["name"]: entry["origin"] for entry in json.loads(result.stdout)["detectors"]}
    assert origins["canny"].startswith("edgehub ")
    assert origins["blank"] == "a_duplicate 1.0"
    assert [result.stderr.count(text) for text in ("no licence server", "'canny'", "plugin API 99")] == [
        1,
        1,
        1,
    ]


def test_hooks_register_datasets_metrics_and_commands(install_plugin, check_cli):
    install_plugin("hooks", ALL_HOOKS_PLUGIN)
    assert "Greets." in check_cli("--help").stdout
    assert check_cli("hello", "you").stdout == "hello you\n"
    result = check_cli("bench", "-d", "canny", "--dataset", "squares", *ALL_REPORT_ARGUMENTS)
    assert "metric broken failed" in result.stderr
    assert edgehub.Report.load("r.json")["canny"].metrics["ink"] == 40
    for text in [
        result.stdout,
        *(Path(name).read_text() for name in ("r.csv", "r.md", "r.tex", "index.html")),
    ]:
        assert "ink" in text
        assert "40.000" in text


@pytest.fixture
def example_plugin(run_python, monkeypatch, tmp_path):
    """Install the example plugin for the interpreters that `run_python` starts."""
    shutil.copytree(REPOSITORY_ROOT / "plugins/example", "example")
    run_python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        "./example",
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


@pytest.mark.slow
def test_example_plugin_conforms_and_is_scored(example_plugin, run_python):
    run_python("-m", "pytest", "example/tests")
    results = json.loads(
        run_python("-m", "edgehub", "bench", "-d", "prewitt:sigma=2", "--limit", "3", "--json", "-")
    )
    assert results["results"][0]["ods"] > 0.5


def simulate_gcode(gcode):
    """Return the G codes and the points, as complex numbers, of each stroke that a machine would draw."""
    strokes, position = [], 0j
    for row in gcode.splitlines():
        words = {word[0]: float(word[1:]) for word in row.split()}
        if words.get("Z") == 0:
            strokes.append(([], [position]))
        if "X" not in words:
            continue
        endpoint, code = complex(words["X"], words["Y"]), words["G"]
        if code > 1:
            centre, direction = position + complex(words["I"], words["J"]), 1 if code == 3 else -1
            assert abs(endpoint - centre) == pytest.approx(abs(position - centre), abs=0.002)
            sweep = (
                (direction * np.angle((endpoint - centre) / (position - centre))) % (2 * np.pi)
                if endpoint != position
                else 2 * np.pi
            )
            strokes[-1][1].extend(
                centre + (position - centre) * np.exp(1j * direction * np.linspace(0, sweep, 99))
            )
        if code:
            strokes[-1][0].append(code)
            strokes[-1][1].append(endpoint)
        position = endpoint
    return [(codes, np.array(points)) for codes, points in strokes]


@pytest.mark.slow
def test_example_plugin_writes_gcode_with_arcs(example_plugin, run_python, save_image):
    ellipse = drawings.compute_coverage(lambda x, y: np.hypot((x - 80) / 70, (y - 50) / 40) < 1, (120, 160))
    save_image(
        "part.png",
        drawings.render_coverage(ellipse - drawings.rasterise_disc((60, 50), 15, (120, 160))),
        dpi=(254, 254),
    )
    run_python("-m", "edgehub", "detect", "part.png", "-d", "canny", "-o", "part.gcode")
    (hole_codes, hole), (outline_codes, outline) = sorted(
        simulate_gcode(Path("part.gcode").read_text()), key=lambda stroke: len(stroke[0])
    )
    assert len(hole_codes) == 1
    assert len(outline_codes) < 40
    assert {*hole_codes, *outline_codes} <= {2, 3}
    assert abs(hole - (6.05 + 6.95j)) == pytest.approx(1.5, abs=0.01)
    assert np.ptp(hole.real) == pytest.approx(3, abs=0.02)
    assert np.hypot((outline.real - 8.05) / 7, (outline.imag - 6.95) / 4) == pytest.approx(1, abs=0.008)
    assert outline[0] == outline[-1]
    assert np.ptp(outline.real) == pytest.approx(14, abs=0.05)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("cany", "Did you mean canny"),
        ("canny:sigam=2", "Did you mean sigma"),
        ("canny:sigma=wide", "sigma must be float"),
        ("canny:sigma=nan", "sigma must be float"),
        ("canny:sigma=-1", "between 0 and 50, got -1"),
        ("canny:sigma", "key=value"),
        ("canny:sigma=1,sigma=2", "twice"),
        ("fdc:output=7", "fused or 1"),
    ],
)
def test_invalid_detector_string_prints_hint(check_cli, text, hint):
    result = check_cli("info", text, exit_code=2)
    assert result.stderr.count("\n") == 1
    assert hint in result.stderr


def test_string_and_keyword_options_are_equivalent(rgb_image):
    from_string = edgehub.detect(rgb_image, "canny:sigma=1,high=0.1")
    assert np.array_equal(from_string, edgehub.load("canny", sigma=1, high=0.1)(rgb_image))
    assert not np.array_equal(from_string, edgehub.detect(rgb_image, "canny"))


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda image: image, "shape"),
        (lambda image: image[..., 0].tolist(), "list"),
        (lambda image: (255 * image[..., 0]).astype(np.uint8), "uint8"),
        (lambda image: 255 * image[..., 0], r"expected \[0, 1\]"),
        (lambda image: image[..., 0] * np.nan, "NaN"),
        (lambda image: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_invalid_detector_output_raises_detector_error(function, expected_message):
    with pytest.raises(edgehub.DetectorError, match=f"Faulty .*{expected_message}"):
        edgehub.bench(make_detector(function), "shapes", limit=1)


def test_detector_cannot_modify_input_array():
    image = np.full((8, 8, 3), 0.5, np.float32)
    make_detector(lambda pixels: np.multiply(pixels, 0, out=pixels)[..., 0])(image)
    assert (image == 0.5).all()


def compute_gradient(image):
    padded = np.pad(image[..., 0], ((0, 1), (0, 1)), "edge")
    return np.maximum(abs(np.diff(padded, axis=0))[:, :-1], abs(np.diff(padded, axis=1))[:-1])


@pytest.mark.parametrize(
    ("detector", "check"),
    [
        (make_detector(lambda image: compute_gradient(image)[:100]), "check_output_shape"),
        (make_detector(lambda image: np.roll(compute_gradient(image), 3, 1)), "check_localisation"),
        (
            make_detector(lambda image: compute_gradient(np.pad(image, ((0, 1), (0, 0), (0, 0))))[:-1]),
            "check_uniform_response",
        ),
        (
            make_detector(lambda image: compute_gradient(image) * (np.arange(len(image)) != 79)[:, None]),
            "check_outline_continuity",
        ),
        (
            make_detector(lambda image: compute_gradient(np.square(image, out=image))),
            "check_input_unmodified",
        ),
        (
            make_detector(lambda image: compute_gradient(image) * np.random.uniform(0.9, 1)),
            "check_determinism",
        ),
        (
            make_detector(lambda image: compute_gradient(image[:, ::-1])[:, ::-1], reach=0),
            "check_receptive_field",
        ),
    ],
)
def test_conformance_suite_reports_failed_check(detector, check):
    check_detector(make_detector(compute_gradient))
    with pytest.raises(AssertionError, match=f"(?s)fails [12] of .*\n  {check}"):
        check_detector(detector)


@pytest.mark.parametrize(
    ("arguments", "unused_modules"),
    [
        (["list"], {"numpy", "cv2", "torch"}),
        (["--help"], {"numpy"}),
        (["detect", "a.png"], {"torch", "numba", "scipy", "matplotlib", "tifffile", "av"}),
        (["detect", "a.png", "--format", "svg"], {"torch", "matplotlib", "ezdxf"}),
        (["detect", "a.png", "-d", "pso-ca-r2"], {"numba", "pyswarms", "onnxruntime"}),
    ],
)
def test_commands_do_not_import_unused_libraries(
    run_python, save_image, rgb_image, arguments, unused_modules
):
    save_image("a.png", rgb_image)
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import edgehub.__main__"
    modules = set(run_python("-c", program, *arguments).decode().splitlines()[-1].split())
    assert "edgehub.cli" in modules
    assert not modules & unused_modules


def test_missing_torch_extra_prints_install_command(check_cli, monkeypatch):
    monkeypatch.setitem(EXTRAS, "torch", ("not_installed",))
    commands = [
        "fdc train --dataset shapes -o a",
        "fdc ablate --dataset shapes -o a",
        "fdc export",
        "dino train -o a",
    ]
    for command in [*commands, "bench -d fdc --device cuda"]:
        result = check_cli(*command.split(), exit_code=1)
        assert "edgehub[torch]" in result.stderr, command
    result = check_cli("bench", "--all", "--limit", "1")
    assert "dino was skipped: dino needs a download: run `edgehub download dino`" in result.stdout
    assert "synthetic" in result.stdout


def test_misspelt_hook_is_reported(install_plugin, check_cli):
    install_plugin(
        "misspelt",
        DETECTOR_PLUGIN_TEMPLATE.format(names=["blank"]).replace("edgehub_detectors", "edgehub_detector"),
    )
    assert "unknown hook 'edgehub_detector'. Did you mean edgehub_detectors" in check_cli("list").stderr


def test_plugin_extra_is_checked_in_its_distribution(install_plugin, check_cli):
    source = DETECTOR_PLUGIN_TEMPLATE.format(names=["here", "absent"]).replace(
        '":Blank")', '":Blank", extra=name)'
    )
    metadata = "Provides-Extra: here\nRequires-Dist: numpy; extra == 'here'\n"
    install_plugin(
        "extras",
        source,
        metadata + "Provides-Extra: absent\nRequires-Dist: not-installed; extra == 'absent'\n",
    )
    assert edgehub.load("here").name == "here"
    assert "pip install 'extras[absent]'" in check_cli("bench", "-d", "absent", exit_code=1).stderr


def test_detector_file_imports_sibling_modules():
    source = (
        "import edgehub\nfrom model import VALUE\nclass Mine(edgehub.Detector):\n    detect = value = VALUE"
    )
    for value in (1, 2):
        Path(f"project{value}").mkdir()
        Path(f"project{value}/model.py").write_text(f"VALUE = {value}")
        Path(f"project{value}/mine.py").write_text(source)
        assert edgehub.load(f"project{value}/mine.py:Mine").value == value
