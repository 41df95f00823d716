"""Cached downloads, from a server on the loopback interface."""

import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import edgehub
from edgehub._utils.filesystem import get_cache_directory
from edgehub.plugins.registry import get_registry

MEMBER_PATH = "BSR/BSDS500/data/groundTruth/test/1.mat"


def make_archive(name):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        (member := tarfile.TarInfo(name)).size = 4
        tar.addfile(member, io.BytesIO(b"data"))
    return data.getvalue()


@pytest.fixture
def serve_content(monkeypatch):
    """A function that points bsds500 at a loopback server, and returns the server's mutable state."""
    server_state = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server_state["requests"] += 1
            server_state["path"] = self.path
            self.send_response(server_state["status"])
            self.send_header("Content-Length", len(server_state["content"]))
            for header in server_state.get("headers", {}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(server_state["body"])

        def log_message(self, *_):
            pass

    def set_response(content, body=None, status=200):
        server_state.update(
            content=content, body=body or content, status=status, requests=0, host=url.rpartition("/")[0]
        )
        spec = replace(
            get_registry().datasets["bsds500"], url=url, sha256=hashlib.sha256(content).hexdigest()
        )
        monkeypatch.setitem(get_registry().datasets, "bsds500", spec)
        return server_state

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/BSR.tgz"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield set_response
        server.shutdown()


def list_cached_files():
    return [
        path
        for path in get_cache_directory().rglob("*")
        if path.is_file() and not path.name.endswith(".lock")
    ]


def test_dataset_is_downloaded_once(serve_content):
    server_state = serve_content(make_archive(MEMBER_PATH))
    for _ in range(2):
        assert (edgehub.load_dataset("bsds500").root / "groundTruth/test/1.mat").read_text() == "data"
    assert server_state["requests"] == 1


def test_interrupted_download_leaves_no_files_and_can_be_retried(serve_content):
    content = make_archive(MEMBER_PATH)
    serve_content(content, body=content[:20])
    with pytest.raises(edgehub.UnavailableError, match=r"download http://127.*data_dir"):
        edgehub.load_dataset("bsds500")
    assert not list_cached_files()
    serve_content(content)
    assert edgehub.load_dataset("bsds500").root.is_dir()


def test_server_error_prints_manual_instructions(serve_content):
    serve_content(make_archive(MEMBER_PATH), status=503)
    with pytest.raises(edgehub.UnavailableError, match="by hand"):
        edgehub.load_dataset("bsds500")


def test_checksum_mismatch_discards_file(serve_content):
    content = make_archive(MEMBER_PATH)
    serve_content(content, body=content[::-1])
    with pytest.raises(edgehub.InputError, match="checksum"):
        edgehub.load_dataset("bsds500")
    assert not list_cached_files()


def test_archive_path_traversal_is_rejected(serve_content):
    serve_content(make_archive("../../escaped"))
    with pytest.raises(edgehub.InputError, match="safely"):
        edgehub.load_dataset("bsds500")
    assert not list_cached_files()


def test_gzip_content_encoding_is_not_decoded(serve_content):
    serve_content(make_archive(MEMBER_PATH))["headers"] = {"Content-Encoding": "x-gzip"}
    assert edgehub.load_dataset("bsds500").root.is_dir()


def test_extraction_does_not_require_tarfile_filters(serve_content, monkeypatch):
    serve_content(make_archive(MEMBER_PATH))
    for name in ("extractall", "extract"):
        monkeypatch.delattr(tarfile.TarFile, name)
    assert edgehub.load_dataset("bsds500").root.is_dir()


def test_concurrent_callers_share_one_download(serve_content):
    server_state = serve_content(make_archive(MEMBER_PATH))
    with ThreadPoolExecutor(4) as pool:
        roots = list(pool.map(lambda _: edgehub.load_dataset("bsds500").root, range(4)))
    assert server_state["requests"] == 1
    assert all(root.is_dir() for root in roots)


def test_hub_mirror_does_not_affect_other_urls(serve_content, monkeypatch):
    server_state = serve_content(make_archive(MEMBER_PATH))
    monkeypatch.setenv("HF_ENDPOINT", f"{server_state['host']}/hub")
    edgehub.load_dataset("bsds500")
    assert server_state["path"] == "/BSR.tgz"
