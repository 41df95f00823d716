from pathlib import Path

import pytest

from tests.conftest import REPOSITORY_ROOT


@pytest.mark.slow
def test_installed_wheel_works_outside_the_checkout(run_python, monkeypatch, tmp_path):
    flags = "--no-deps --no-build-isolation --no-index --no-compile --target site"
    run_python("-m", "pip", "install", *flags.split(), REPOSITORY_ROOT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    program = """
import edgehub, edgehub_fdc
report = edgehub.bench(["fdc", "fdc-contour", "pso-ca-r2"], "shapes", limit=1)
assert [result.error for result in report.results] == [None] * 3
assert report.save_html("page").exists()
print(edgehub_fdc.__file__)
"""
    assert run_python("-c", program).decode().strip() == f"{tmp_path}/site/edgehub_fdc/__init__.py"
    for pattern in (
        "edgehub_dino/weights/*",
        "edgehub_sam/graphs/*",
        "edgehub_*/recipes/*",
        "edgehub_psoca/data/*",
    ):
        expected = {path.name for path in (REPOSITORY_ROOT / "plugins").glob(pattern)}
        assert expected
        assert {path.name for path in Path("site").glob(pattern)} == expected
