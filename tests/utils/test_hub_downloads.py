"""Downloads through huggingface_hub, from a mirror on the loopback interface."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import edgehub
from edgehub._utils.filesystem import get_cache_directory

CONTENT = b"tensors"
REVISION = "a" * 40
FILE_PATH = f"/owner/model/resolve/{REVISION}/model.safetensors"
DOWNLOAD = edgehub.Download(f"https://huggingface.co{FILE_PATH}", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """The state of a mirror: the requests for the file, and the error statuses that it returns first."""
    state = SimpleNamespace(requests=[], error_statuses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.path != FILE_PATH:
                self.send_error(404)
                return False
            state.requests.append(self.headers)
            if state.error_statuses:
                self.send_error(state.error_statuses.pop())
                return False
            self.send_response(200)
            headers = {"Content-Length": len(CONTENT), "ETag": DOWNLOAD.sha256, "X-Repo-Commit": REVISION}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            return True

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(CONTENT)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"{endpoint}/")
        monkeypatch.setenv("HF_TOKEN", "test-token")
        # huggingface_hub has already read these from the environment.
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


def test_download_sends_token_and_stores_regular_file(mirror):
    path = DOWNLOAD.fetch()
    assert path.read_bytes() == CONTENT
    assert not path.is_symlink()
    assert path.stat().st_nlink == 1
    assert {headers["Authorization"] for headers in mirror.requests} == {"Bearer test-token"}


def test_server_error_is_retried(mirror):
    mirror.error_statuses = [503]
    assert DOWNLOAD.fetch().read_bytes() == CONTENT


def test_oversized_metadata_timeout_does_not_overflow(mirror, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert DOWNLOAD.fetch().read_bytes() == CONTENT


def test_missing_file_prints_manual_instructions(mirror):
    with pytest.raises(edgehub.UnavailableError, match=r"by hand, save http://127.*/other.safetensors as"):
        replace(DOWNLOAD, url=DOWNLOAD.url.replace("model.safetensors", "other.safetensors")).fetch()


def test_checksum_mismatch_is_not_cached(mirror):
    download = replace(DOWNLOAD, sha256="0" * 64)
    with pytest.raises(edgehub.InputError, match="checksum"):
        download.fetch()
    assert not download.path.exists()


def test_offline_mode_sends_no_request(mirror, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(edgehub.UnavailableError, match="HF_HUB_OFFLINE is set"):
        DOWNLOAD.fetch()
    assert mirror.requests == []


@pytest.mark.parametrize("deleted_cache", ["edgehub", "hub"])
def test_file_in_either_cache_is_used_offline(mirror, monkeypatch, deleted_cache):
    DOWNLOAD.fetch()
    shutil.rmtree(get_cache_directory() if deleted_cache == "edgehub" else constants.HF_HUB_CACHE)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert DOWNLOAD.fetch().read_bytes() == CONTENT
