"""No command silently drops a repeated option."""

import pytest


@pytest.mark.parametrize("command", ["train", "fdc train"])
def test_key_value_options_are_joined(check_cli, monkeypatch, command):
    received = {}
    monkeypatch.setattr("edgehub.training.api.train", lambda *_, **options: received.update(options))
    options = "--set batch=2,crop=32 --set rate=0.1 --network width=tiny --network csam=off -o run"
    check_cli(*command.split(), *options.split())
    assert received["batch"] == "2"
    assert received["crop"] == "32"
    assert received["rate"] == "0.1"
    assert received["network"] == {"width": "tiny", "csam": "off"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train -o run --set batch=2 --set batch=4", "batch is given twice"),
        ("train -o run --dataset shapes --dataset biped", "--dataset accepts one value, got shapes, biped"),
        ("detect a.png -d canny --detector sobel", "--detector accepts one value, got canny, sobel"),
        ("outline a.png -o a.svg -o a.dxf", "--output accepts one value, got a.svg, a.dxf"),
        ("bench -d canny --limit 1 --limit=2", "--limit accepts one value, got 1, 2"),
    ],
)
def test_conflicting_repetition_is_rejected(check_cli, command, message):
    assert message in check_cli(*command.split(), exit_code=2).stderr


def test_identical_repetition_is_accepted(check_cli, save_image, rgb_image):
    save_image("a.png", rgb_image)
    assert check_cli("detect", "a.png", "-d", "sobel", "-d", "sobel", "-o", "b.png").stdout == "b.png\n"
