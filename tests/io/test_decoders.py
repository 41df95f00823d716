"""Decoding of image formats and of their metadata."""

import io
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

import edgehub
from edgehub import read_image
from edgehub.imaging.calibration import Calibration
from edgehub.io.images import load_image
from tests.conftest import REPOSITORY_ROOT
from tests.support.media import STEP_IMAGE, compute_mean_difference


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.webp", "A.PNG", "é 写真 [1].png"])
def test_lossless_formats_and_unusual_names_round_trip(save_image, rgb_image, name):
    assert np.array_equal(read_image(save_image(name, rgb_image, lossless=True)), rgb_image)


def test_format_is_detected_from_content(save_image, rgb_image):
    assert np.array_equal(read_image(save_image("a.jpg", rgb_image, format="PNG")), rgb_image)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("P", "a.png"),
        ("1", "a.png"),
        ("1", "a.tif"),
        ("CMYK", "a.tif"),
        ("CMYK", "a.jpg"),
        ("LA", "a.png"),
    ],
)
def test_pillow_modes_are_converted(save_image, rgb_image, mode, name):
    stored = Image.fromarray(rgb_image).convert(mode)
    expected = np.asarray(stored.convert("RGB"))
    assert (
        compute_mean_difference(
            save_image(name, stored, **({"quality": 100} if "jpg" in name else {})), expected
        )
        < 0.5
    )
    assert compute_mean_difference(stored, expected) < 0.01


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("white", [65535, 4095])
@pytest.mark.parametrize("colour", [True, False])
def test_16_bit_file_is_scaled_to_range(rgb_image, suffix, white, colour):
    pixels = rgb_image if colour else rgb_image[..., 0]
    values_16_bit = np.rint(pixels * (white / 255)).astype(np.uint16)
    cv2.imwrite(f"a.{suffix}", values_16_bit[..., ::-1] if colour else values_16_bit)
    assert np.abs(read_image(f"a.{suffix}", range=(0, white)) * 255 - pixels).max() < 0.05


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(save_image, rgb_image, orientation, suffix):
    image = Image.fromarray(rgb_image)
    (exif := image.getexif())[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    path = save_image(
        f"a.{suffix}",
        rgb_image,
        exif=exif,
        **({} if suffix == "tif" else {"quality": 100, "subsampling": 0, "lossless": True}),
    )
    assert compute_mean_difference(path, expected) < 1
    assert compute_mean_difference(Image.open(path), expected) < 1


def test_heic_is_decoded_upright():
    # A 64x48 image, red on the left and blue on the right, tagged to be rotated clockwise.
    image = read_image(REPOSITORY_ROOT / "tests/files/turned.heic")
    assert image.shape == (64, 48, 3)
    assert image[8, 24].argmax() == 0
    assert image[56, 24].argmax() == 2


def test_16_bit_colour_is_decoded_losslessly(rgb_image):
    values_16_bit = rgb_image * np.uint16(16) + 5
    Path("a.ppm").write_bytes(
        b"P6 %d %d 65535\n" % values_16_bit.shape[1::-1] + values_16_bit.astype(">u2").tobytes()
    )
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(values_16_bit, level=0, codecformat="jp2"))
    Path("a.png").write_bytes(imagecodecs.png_encode(values_16_bit))
    for name in ("a.ppm", "a.jp2", "a.png"):
        assert np.array_equal(np.rint(read_image(name, range="type") * 65535), values_16_bit), name


@pytest.mark.parametrize("shifts", [(24, 16, 8), (0, 8, 16), (22, 12, 2)])
def test_bit_field_bmp_is_decoded(rgb_image, shifts):
    words = sum(rgb_image[::-1, :, c].astype("<u4") << shift for c, shift in enumerate(shifts)).astype("<u4")
    header = struct.pack("<IiiHHI20x3I", 40, *rgb_image.shape[1::-1], 1, 32, 3, *(255 << s for s in shifts))
    Path("a.bmp").write_bytes(b"BM" + struct.pack("<I4xI", 66 + words.nbytes, 66) + header + words.tobytes())
    assert np.array_equal(read_image("a.bmp"), rgb_image)


def test_oversized_or_invalid_metadata_is_ignored(rgb_image, save_image, check_cli):
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    assert np.array_equal(read_image(save_image("a.png", rgb_image, pnginfo=text)), rgb_image)
    for exif in (b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"):
        save_image("odd.jpg", rgb_image, exif=exif)
        assert check_cli("detect", "-d", "sobel", "odd.jpg").stderr == ""


def test_corrupt_jpeg_is_rejected_but_padded_jpeg_is_decoded(rgb_image, check_cli):
    Image.fromarray(rgb_image).save(buffer := io.BytesIO(), "JPEG")
    data = buffer.getvalue()
    Path("hole.jpg").write_bytes(data[: len(data) // 2] + data[len(data) // 2 + 200 :])
    result = check_cli("detect", "-d", "sobel", "hole.jpg", exit_code=1)
    assert result.stderr.count("\n") == 1
    assert "truncated or damaged" in result.stderr
    for padded in (
        data[:-2] + bytes(64) + data[-2:],
        data + b"trailer",
        data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    ):
        assert np.array_equal(read_image(padded), read_image(data))


@pytest.mark.parametrize(
    ("x", "y", "unit", "size"),
    [(72, 72, 2, None), (96, 96, 2, None), (1, 1, 1, None), (254, 508, 2, (0.1, 0.05))],
)
def test_exif_sets_calibration_and_gamma(rgb_image, save_image, x, y, unit, size):
    (exif := Image.Exif()).update({282: x, 283: y, 296: unit, 271: "Maker"})
    loaded_image = load_image(save_image("a.jpg", rgb_image, exif=exif))
    assert loaded_image.calibration == (size and Calibration(*size, "mm"))
    assert loaded_image.gamma == 2.2
    assert load_image(save_image("b.jpg", rgb_image)).gamma is None


def test_equal_sizes_in_different_units_give_equal_calibration(rgb_image):
    tifffile.imwrite("a.tif", rgb_image, resolution=(20000, 20000), resolutionunit="centimeter")
    tifffile.imwrite("b.tif", rgb_image, resolution=(2, 2), imagej=True, metadata={"unit": "micron"})
    assert load_image("a.tif").calibration == load_image("b.tif").calibration == Calibration.parse("0.5um")
    assert Calibration.parse("254x127dpi") == Calibration.parse("0.1x0.2mm") == Calibration(0.1, 0.2, "mm")
    with pytest.raises(edgehub.UsageError):
        Calibration.parse("0.5")


def save_and_load_photo(name, values=STEP_IMAGE, has_exposure_time=True, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Maker"
    if has_exposure_time:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.ExposureTime: 0.01}
    Image.fromarray(values).save(name, exif=exif.tobytes(), **options)
    return load_image(name)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_only_8_bit_camera_image_has_gamma(name):
    assert save_and_load_photo(name).gamma == 2.2
    assert save_and_load_photo(name, STEP_IMAGE * np.uint16(300)).gamma is None
    Image.fromarray(STEP_IMAGE).save(name)
    assert load_image(name).gamma is None


def test_linear_png_has_no_gamma():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4, "big"))
    assert save_and_load_photo("a.png", pnginfo=chunks).gamma is None


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("dpi", [180, 300, 350])
def test_scanner_dpi_is_calibration_but_camera_dpi_is_not(name, dpi):
    assert save_and_load_photo(name, dpi=(dpi, dpi)).calibration is None
    assert save_and_load_photo(name, has_exposure_time=False, dpi=(dpi, dpi)).calibration.x == pytest.approx(
        25.4 / dpi, rel=1e-3
    )
