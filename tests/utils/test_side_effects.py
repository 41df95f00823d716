"""The library does not change its host process or the user's home directory."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub._utils import console

HOST_PROGRAM = """
import logging, os, sys
import cv2, numba, scipy.io
from PIL import Image
cv2.setNumThreads(3)
Image.MAX_IMAGE_PIXELS = 100
def get_state():
    return dict(os.environ), cv2.getNumThreads(), Image.MAX_IMAGE_PIXELS, logging.root.handlers[:]
before = get_state()
import edgehub
assert len(edgehub.detect_files(["own/images", "own/gt"], "fdc-tiny", output="out").written) == 8
print(get_state() == before, [name for name in sys.modules if "telemetry" in name])
"""


@pytest.mark.parametrize("runtime", ["onnxruntime", "auto"])
def test_detection_preserves_global_state_and_loads_no_telemetry(run_python, custom_dataset, runtime):
    (home := Path("home").absolute()).mkdir()
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_", "CI"))
    }
    assert (
        run_python("-c", HOST_PROGRAM, env=environment | {"HOME": str(home), "EDGEHUB_RUNTIME": runtime})
        == b"True []\n"
    )
    assert not list(home.rglob("*"))


def test_warnings_are_logged_not_printed(caplog, capfd):
    edgehub.read_image(np.arange(400, dtype=np.uint16).reshape(20, 20))
    assert [(record.name, record.levelname) for record in caplog.records] == [("edgehub", "WARNING")]
    assert capfd.readouterr() == ("", "")


def test_configure_disables_progress_bars(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert console.should_show_progress()
    edgehub.configure(progress=False)
    assert not console.should_show_progress()


def test_debug_is_parsed_as_option_only_before_separator(check_cli):
    assert "--debug: No such file" in check_cli("detect", "--", "--debug", exit_code=1).stderr
    for arguments in (["--debug", "detect", "absent.png"], ["detect", "absent.png", "--debug"]):
        assert "Traceback" in check_cli(*arguments, exit_code=1).stderr


def test_ctrl_c_does_not_wait_for_running_tasks():
    source = """
import edgehub, pathlib, threading
class Stuck(edgehub.Detector):
    def detect(self, image):
        if threading.current_thread() is not threading.main_thread():
            pathlib.Path("started").touch()
            threading.Event().wait()
        return image[..., 0]
"""
    Path("stuck.py").write_text(source)
    command = [sys.executable, "-m", "edgehub", "bench", "-d", "stuck.py:Stuck", "--limit", "2"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not Path("started").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 130
        finally:
            process.kill()
