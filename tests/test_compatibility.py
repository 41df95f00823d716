"""Checks that files written by earlier releases still open."""

import json

import pytest

import edgehub
from edgehub.io.encoders import read_png_metadata
from tests.conftest import REPOSITORY_ROOT


def assert_preserved(original, migrated):
    """Assert that two JSON values are equal, except that `migrated` may have additional keys."""
    if isinstance(original, dict):
        for key, value in original.items():
            assert_preserved(value, migrated[key])
    elif isinstance(original, list):
        for original_item, migrated_item in zip(original, migrated, strict=True):
            assert_preserved(original_item, migrated_item)
    else:
        assert migrated == original


@pytest.mark.parametrize("schema", [1, 2, 3])
def test_report_migration_preserves_every_value(schema):
    path = REPOSITORY_ROOT / f"tests/files/results-{schema}.json"
    stored = json.loads(path.read_text())
    assert stored["schema"] == schema
    assert_preserved(stored | {"schema": 4}, json.loads(edgehub.Report.load(path).to_json()))


def test_version_1_png_metadata_is_read():
    metadata = read_png_metadata(REPOSITORY_ROOT / "tests/files/stamp-1.png")
    assert metadata.detector == "fdc-tiny"
    assert metadata.thin is True
    assert metadata.trained_on == ("biped:train",)
    assert metadata.threshold == 0.45
