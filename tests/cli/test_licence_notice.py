"""Structured licences, and the notice about non-commercial weights."""

import shutil

import pytest

import edgehub
from edgehub_fdc.family import FAMILY

NOTICE = "for research or non-commercial use only"


@pytest.fixture(autouse=True)
def enable_notice(monkeypatch, save_image, rgb_image):
    monkeypatch.delenv("EDGEHUB_LICENCE_NOTICE")
    for name in ("a", "b"):
        save_image(f"images/{name}.png", rgb_image)


def test_batch_prints_one_notice_with_open_alternative(check_cli):
    result = check_cli("detect", "images", "-d", "fdc-tiny", "-o", "out")
    assert result.stderr.count(NOTICE) == 1
    assert f"the weights of fdc-tiny are {NOTICE}; the open alternative is fdc-open" in result.stderr


def test_several_detectors_share_one_notice(check_cli):
    result = check_cli("compare", "images/a.png", "-d", "fdc-tiny", "-d", "fdc", "-d", "sobel")
    assert result.stderr.count(NOTICE) == 1
    assert "the weights of fdc, fdc-tiny are" in result.stderr


@pytest.mark.parametrize("detector", ["fdc-open", "sobel", "fdc:weights=custom.onnx"])
def test_open_and_custom_weights_print_no_notice(check_cli, detector):
    shutil.copy(FAMILY.find_weights("fdc-open").export, "custom.onnx")
    assert NOTICE not in check_cli("detect", "images/a.png", "-d", detector).stderr


def test_loading_without_inference_prints_no_notice(check_cli):
    assert NOTICE not in check_cli("info", "fdc-tiny").stderr


def test_environment_variable_disables_notice(check_cli, monkeypatch):
    monkeypatch.setenv("EDGEHUB_LICENCE_NOTICE", "0")
    assert NOTICE not in check_cli("detect", "images/a.png", "-d", "fdc-tiny").stderr


@pytest.mark.parametrize(
    ("licence", "name", "commercial_use"),
    [
        ("'CC BY-NC 4.0'", "CC BY-NC 4.0", False),
        ("'Custom'", "Custom", None),
        ("edgehub.Licence('Research Lab Licence', True)", "Research Lab Licence", True),
        ("edgehub.Licence('Custom', False, 'not-installed')", "Custom", False),
    ],
)
def test_plugin_licence_is_string_or_structured(install_plugin, check_cli, licence, name, commercial_use):
    source = f"""
import edgehub

@edgehub.hookimpl
def edgehub_detectors():
    return [edgehub.DetectorSpec("mine", "edgehub_classic.detectors:Sobel", licence={licence})]
"""
    install_plugin("licensed_plugin", source)
    entry = edgehub.info("mine")
    assert entry["licence"] == name
    assert entry["commercial_use"] == commercial_use
    stderr = check_cli("detect", "images/a.png", "-d", "mine").stderr
    assert (f"{NOTICE}; see `edgehub list`" in stderr) == (commercial_use is False)
