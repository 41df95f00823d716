"""Image loading: arrays, argument validation and read errors."""

import io
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub import read_image
from edgehub.io.errors import FileReadError


def test_read_only_strided_array_is_accepted(rgb_image):
    view = np.asfortranarray(np.repeat(rgb_image, 2, 1))[:, ::2]
    view.flags.writeable = False
    assert np.array_equal(edgehub.detect(view, "canny"), edgehub.detect(rgb_image, "canny"))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 20, 30)), "channels first"),
        (np.full((20, 30), np.nan), "NaN"),
        (np.zeros((0, 30)), "expected shape"),
    ],
)
def test_invalid_array_error_names_cause(array, cause):
    with pytest.raises(edgehub.InputError, match=cause):
        read_image(array)


@pytest.mark.parametrize("arguments", [{"page": "0"}, {"band": 1.5}, {"max_pixels": None}, {"picture": None}])
def test_invalid_argument_type_raises_usage_error(rgb_image, arguments):
    with pytest.raises(edgehub.UsageError, match=next(iter(arguments))):
        read_image(**{"picture": rgb_image} | arguments)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "WEBP", "BMP"])
def test_truncated_file_prints_one_error_line(check_cli, rgb_image, file_format):
    Image.fromarray(rgb_image).save(data := io.BytesIO(), file_format)
    Path("cut.png").write_bytes(data.getvalue()[: data.tell() // 2])
    result = check_cli("detect", "-d", "sobel", "cut.png", exit_code=1)
    assert result.stderr.count("\n") == 1
    assert result.stdout == ""
    assert result.stderr.startswith("edgehub: cut.png: truncated or damaged")


def test_pixel_limit_is_checked_before_decoding(check_cli, save_image, rgb_image):
    data = bytearray(save_image("a.png", rgb_image).read_bytes())
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    assert (
        "20000x20000 is over the limit of 250 megapixels"
        in check_cli("detect", "huge.png", exit_code=1).stderr
    )
    assert (
        "over the limit of 0.01"
        in check_cli("detect", "a.png", "--max-megapixels", "0.01", exit_code=1).stderr
    )
    assert Image.MAX_IMAGE_PIXELS is not None


def test_file_read_error_separates_path_from_reason_and_survives_pickling():
    Path("empty.png").touch()
    with pytest.raises(FileReadError) as raised:
        read_image("empty.png")
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.path == "empty.png"
    assert error.reason == "the file is empty"
    assert str(error) == "empty.png: the file is empty"
