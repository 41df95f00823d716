"""The stored forms of PNG metadata and provenance records, which must stay compatible between releases."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.io.encoders import PngMetadata, embed_png_metadata, encode_image, read_png_metadata
from edgehub.io.outputs import Outputs, read_provenance
from edgehub.io.png_chunks import insert_text_chunk

PIXELS = np.zeros((2, 2), np.uint8)
METADATA = PngMetadata(
    detector="canny",
    thin=True,
    multiscale=True,
    trained_on=("bsds500:train",),
    threshold=0.25,
    settings=("max-side 200",),
)
STORED_METADATA = (
    '{"detector": "canny", "thin": true, "multiscale": true, "trained_on": ["bsds500:train"], '
    '"threshold": 0.25, "settings": ["max-side 200"], "version": 2}'
)


def join_checksums(*contents):
    return " ".join(hashlib.sha256(content).hexdigest()[:16] for content in contents)


def read_text_chunk(path, keyword):
    with Image.open(path) as image:
        return image.info[keyword]


def write_png_with_chunk(keyword, text):
    path = Path("a.png")
    path.write_bytes(insert_text_chunk(encode_image(PIXELS, "png"), keyword, text))
    return path


@pytest.fixture
def outputs():
    Path("source.jpg").write_bytes(b"source content")
    return Outputs(Path("source.jpg"), settings="sigma=2")


def test_png_metadata_is_written_with_stored_keys():
    Path("a.png").write_bytes(encode_image(PIXELS, "png", metadata=METADATA))
    assert read_text_chunk("a.png", "edgehub") == STORED_METADATA


def test_png_metadata_is_read_from_stored_keys():
    assert read_png_metadata(write_png_with_chunk("edgehub", STORED_METADATA)) == METADATA


def test_png_without_detector_stores_only_version():
    Path("a.png").write_bytes(embed_png_metadata(encode_image(PIXELS, "png")))
    assert json.loads(read_text_chunk("a.png", "edgehub")) == {"version": 2}
    assert read_png_metadata(Path("a.png")) is None


def test_newer_png_metadata_version_is_rejected():
    with pytest.raises(edgehub.InputError, match="metadata version 3"):
        read_png_metadata(write_png_with_chunk("edgehub", '{"detector": "canny", "version": 3}'))


def test_png_provenance_chunk_has_stored_field_order(outputs):
    png = encode_image(PIXELS, "png")
    outputs.write("a.png", png)
    expected_checksums = join_checksums(png, b"source.jpg", b"source content", b"sigma=2")
    assert read_text_chunk("a.png", "edgehub-receipt") == f"1 {expected_checksums}"
    assert outputs.is_current(Path("a.png"))


def test_manifest_line_has_stored_field_order(outputs):
    outputs.write("a.svg", "<svg/>")
    expected_checksums = join_checksums(b"a.svg", b"<svg/>", b"source.jpg", b"source content", b"sigma=2")
    assert Path(".edgehub-receipts").read_text() == f"1 {expected_checksums}\n"
    assert outputs.is_current(Path("a.svg"))


@pytest.mark.parametrize("template", ["", "1", "1 {checksum} a b", "2 {checksum} a b c"])
def test_malformed_provenance_chunk_gives_no_record(template):
    text = template.format(checksum=join_checksums(encode_image(PIXELS, "png")))
    assert read_provenance(write_png_with_chunk("edgehub-receipt", text)) == []
