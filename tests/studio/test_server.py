"""The studio's HTTP server: access control, limits and lifetime."""

import json
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from edgehub._utils.filesystem import get_cache_directory
from edgehub.studio import image_store
from edgehub.studio.server import serve_studio
from tests.support.studio_requests import make_payload


def send_request(studio_url, path, body=None, **headers):
    url = urlsplit(studio_url)
    connection = HTTPConnection(url.hostname, url.port)
    body = json.dumps(body) if isinstance(body, dict) else body
    target = path if path.startswith("/") else url.path + path
    connection.request("GET" if body is None else "POST", target, body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


@pytest.fixture
def studio_url(save_image, rgb_image):
    with serve_studio(save_image("a.png", rgb_image), precompile=False) as studio:
        yield studio.url


def test_server_requires_the_key_and_its_own_host_and_origin(studio_url):
    url = urlsplit(studio_url)
    page = send_request(studio_url, "")
    assert url.hostname == "127.0.0.1"
    assert page.status == 200
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert send_request(studio_url, "api/catalogue", {}, Origin=f"http://{url.netloc}").status == 200
    for path in ("/", "/api/catalogue", "/main.js", f"{url.path[:-2]}/", "/%C3%A9/"):
        assert send_request(studio_url, path).status == 403
    for header in (
        {"Host": f"example.test:{url.port}"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
    ):
        assert send_request(studio_url, "api/catalogue", {}, **header).status == 403
    for path in ("../server.py", "%2e%2e/server.py", "images/a.png"):
        assert send_request(studio_url, path).status in (400, 404)


def test_request_cannot_name_a_file(studio_url):
    Path("custom.py").write_text("open('executed', 'w')")
    image = json.loads(send_request(studio_url, "api/catalogue", {}).body)["initialImage"]
    assert send_request(studio_url, "api/save", make_payload(image)).status == 200
    for payload in (
        make_payload(image, detector="custom.py:Custom"),
        make_payload(image, detector="model.onnx"),
        make_payload(image, detector="fdc:weights=a.png"),
        make_payload(image, detector="fdc", detector_options={"weights": "a.png"}),
        make_payload(image, detector="fdc", detector_options={"scales": "1,weights=a.png"}),
        make_payload(image, "sketch", mask="a.png"),
        make_payload(image, max_megapixels="999"),
        make_payload(image, output="b.png"),
        make_payload(image, file_format="png/../b.png"),
        make_payload(image | {"id": str(Path("a.png").absolute())}),
    ):
        for path in ("api/preview", "api/save"):
            error = json.loads(send_request(studio_url, path, payload).body)["error"]
            assert error.startswith(("unknown", "scales must be", "this image is no longer stored"))
    for path in ("api/detector", "api/download"):
        assert b"unknown detector" in send_request(studio_url, path, {"name": "custom.py:Custom"}).body
    assert {path.name for path in Path().iterdir()} == {"a.png", "custom.py"}


def test_uploads_are_limited_and_stay_in_the_cache_directory(studio_url, monkeypatch):
    png = Path("a.png").read_bytes()
    assert (
        json.loads(send_request(studio_url, "api/upload?name=../../b.png", png).body)["name"] == ".._.._b.png"
    )
    oversized_image = b"P5 20000 20000 255\n" + bytes(100)
    assert b"megapixels" in send_request(studio_url, "api/upload?name=huge.pgm", oversized_image).body
    monkeypatch.setattr(image_store, "MAX_BYTES", 100)
    assert b"larger than" in send_request(studio_url, "api/upload?name=c.png", png[:200]).body
    assert {path.name for path in get_cache_directory().glob("studio/*/*/*")} == {"a.png", ".._.._b.png"}


def test_command_prints_its_url_and_cleans_up_on_sigterm():
    command = [sys.executable, "-m", "edgehub", "studio", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            sample = json.loads(send_request(process.stdout.readline().strip(), "api/sample", {}).body)
        finally:
            process.send_signal(signal.SIGTERM)
    assert sample["name"] == "coffee.jpg"
    assert not list(get_cache_directory().glob("studio/*/*"))


def test_command_fails_for_a_missing_image(run_cli):
    result = run_cli("studio", "missing.png", "--no-browser")
    assert result.exit_code == 1
    assert "missing.png: No such file" in result.stderr


def test_command_fails_for_a_port_in_use(run_cli, studio_url):
    result = run_cli("studio", "--port", urlsplit(studio_url).port, "--no-browser")
    assert result.exit_code == 1
    assert "is in use" in result.stderr
