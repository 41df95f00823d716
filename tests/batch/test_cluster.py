"""Batches and benchmarks on a local Dask cluster."""

import os
import pickle
from pathlib import Path

import pytest

import edgehub
from edgehub._utils.cluster import serialise_object
from edgehub.models.serialisation import PortableModel

distributed = pytest.importorskip("distributed")

CRASHING_DETECTOR_SOURCE = """
import os, signal
from edgehub_classic.detectors import Sobel

class CrashingSobel(Sobel):
    def detect(self, image):
        if os.getpid() != {client_pid} and not os.path.exists({marker!r}):
            open({marker!r}, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().detect(image)
"""


@pytest.fixture(scope="module")
def scheduler_address():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def crashing_detector(tmp_path):
    """A Sobel detector that kills the first worker that runs it."""
    marker = tmp_path / "crashed"
    Path("crashing.py").write_text(
        CRASHING_DETECTOR_SOURCE.format(client_pid=os.getpid(), marker=str(marker))
    )
    yield "crashing.py:CrashingSobel"
    assert marker.exists()


def test_detect_files_recovers_from_a_killed_worker(scheduler_address, crashing_detector, custom_dataset):
    images = Path(custom_dataset, "images")
    (images / "empty.png").touch()
    remote = edgehub.detect_files(images, crashing_detector, output="remote", cluster=scheduler_address)
    local = edgehub.detect_files(images, crashing_detector, output="local")
    assert len(remote.written) == 4
    assert len(remote.failed) == 1
    assert remote.failed == local.failed
    assert [path.read_bytes() for path in remote.written] == [path.read_bytes() for path in local.written]


@pytest.mark.slow
def test_bench_recovers_from_a_killed_worker(scheduler_address, crashing_detector, custom_dataset):
    detectors = [crashing_detector, "fdc-tiny"]
    remote = edgehub.bench(detectors, custom_dataset, cluster=scheduler_address, cache=False)
    local = edgehub.bench(detectors, custom_dataset, cache=False)
    assert [result.error for result in remote] == [None, None]
    assert [result.curve for result in remote] == [result.curve for result in local]
    assert [result.metrics for result in remote] == [result.metrics for result in local]


def test_paths_are_serialised_independently_of_the_platform():
    payload = serialise_object([Path("a/b.png"), PortableModel(edgehub.load("fdc-tiny"))])
    assert type(Path()).__name__.encode() not in payload
    assert pickle.loads(payload)[0] == Path("a/b.png")
