"""The on-disk cache of compiled functions."""

import os
import shutil
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY_ROOT

THINNING_PROGRAM = """
import numpy as np
from edgehub.imaging.morphology import compute_neighbour_offsets
from edgehub.scoring import boundary as thinning
words = np.pad(np.ones((5, 5), np.uint64), 1).ravel()
thinning.thin_words(words, compute_neighbour_offsets(7))
print(thinning.__file__.startswith("{directory}"), words.sum())
"""


@pytest.fixture
def thinning_program(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "edgehub", "edgehub", ignore=shutil.ignore_patterns("__pycache__"))
    return THINNING_PROGRAM.format(directory=tmp_path)


def test_cache_is_invalidated_when_helper_changes(run_python, thinning_program):
    assert run_python("-c", thinning_program) == b"True 1\n"
    helper_path = Path("edgehub/imaging/morphology.py")
    helper_path.write_text(
        helper_path.read_text().replace("& ~is_protected", "& ~is_protected & is_protected")
    )
    assert run_python("-c", thinning_program) == b"True 25\n"


def test_compilation_succeeds_without_writable_cache(run_python, thinning_program):
    Path("edgehub/scoring/__pycache__").touch()  # unlike permissions, a file blocks root too
    unwritable = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    assert run_python("-c", thinning_program, env=os.environ | unwritable) == b"True 1\n"
