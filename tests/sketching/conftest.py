import pytest

from tests.support.subjects import DiscSegmenter


@pytest.fixture
def default_segmenter(monkeypatch):
    """Replace the default segmenter, which needs a download."""
    segmenter = DiscSegmenter()
    monkeypatch.setattr("edgehub.api.selection.Selector.get_segmenter", lambda selector: segmenter)
    return segmenter
