"""Decoders for all image formats except TIFF.

Pillow parses the headers. It decodes the pixels too, unless it would lose bit depth or hide corruption.
"""

import io
import logging
import re
import struct
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.ExifTags import Base as Tag

from edgehub.errors import InputError
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.raw_image import RawImage
from edgehub.io.errors import CorruptImageError, check_image_size
from edgehub.io.png_chunks import PNG_SIGNATURE, remove_compressed_metadata

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # edgehub reports decoding errors itself

_BMP_HEADER_LENGTH = 70  # up to the end of the four channel masks
_BMP_BIT_FIELDS = 3
_EXIF_TAGS = (Tag.Orientation, Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit, Tag.Make, Tag.Model)
_EXIF_UNITS = {2: "inch", 3: "cm"}
_UNKNOWN_FORMAT_MESSAGE = "not an image in a format that edgehub reads"


def decode_image(stream: BinaryIO, max_pixels: int) -> RawImage:
    """Decode the first frame of an image file, whose format is detected from its content."""
    stream.seek(0)
    if not (header := stream.read(_BMP_HEADER_LENGTH)):
        raise InputError("the file is empty")
    if header[4:8] == b"ftyp" and b"avif" not in header[8:32]:
        return _decode_heif(stream, max_pixels)
    is_bmp = header[:2] == b"BM" and len(header) == _BMP_HEADER_LENGTH
    if is_bmp and struct.unpack_from("<HI", header, 28) == (32, _BMP_BIT_FIELDS):
        return _decode_bit_field_bmp(stream, header, max_pixels)
    try:
        return _decode_with_pillow(stream, max_pixels)
    except ValueError as error:
        if isinstance(error, InputError) or not header.startswith(PNG_SIGNATURE):
            raise
        # Pillow rejects a PNG with more than 1 MB of compressed metadata.
        return _decode_with_pillow(io.BytesIO(remove_compressed_metadata(_read_all(stream))), max_pixels)


def open_header(stream: BinaryIO) -> ImageFile.ImageFile:
    """Open an image with Pillow, without decoding its pixels.

    `Image.open` is avoided because it applies `Image.MAX_IMAGE_PIXELS`, which belongs to the host program.
    """
    stream.seek(0)
    header = stream.read(16).ljust(16)  # some of Pillow's format tests fail on fewer bytes
    for load_plugins in (Image.preinit, Image.init):
        load_plugins()
        for name, (opener, accepts) in list(Image.OPEN.items()):
            if name != "EPS" and accepts and accepts(header) is True:  # Pillow would run Ghostscript for EPS
                stream.seek(0)
                return opener(stream, "")
    raise InputError(_UNKNOWN_FORMAT_MESSAGE)


def convert_pillow_image(image: Image.Image) -> RawImage:
    """Convert a PIL image of any mode to a RawImage, and apply its EXIF orientation."""
    image.load()  # this also rotates a TIFF and removes its orientation tag, so it is not rotated twice
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        mode = image.mode
    else:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" if image.has_transparency_data else ""
    values = np.asarray(image if image.mode == mode else image.convert(mode))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _apply_metadata(RawImage.from_array(values), image)


def _decode_with_pillow(stream: BinaryIO, max_pixels: int) -> RawImage:
    with open_header(stream) as image:
        check_image_size(image.size, max_pixels)
        is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
        decoder = _SPECIALISED_DECODERS.get(image.format or "")
        raw_image = decoder(image, stream) if decoder else None
        raw_image = _apply_metadata(raw_image, image) if raw_image else convert_pillow_image(image)
        return replace(raw_image, warning="is animated; only its first frame is read" if is_animated else "")


def _read_all(stream: BinaryIO) -> bytes:
    stream.seek(0)
    return stream.read()


def _decode_jpeg(image: ImageFile.ImageFile, stream: BinaryIO) -> RawImage | None:
    """Decode in strict mode. Pillow and OpenCV fill in corrupt data, silently or with terminal output."""
    import simplejpeg

    data = _read_all(stream)
    colour_space = {"L": "GRAY", "CMYK": "CMYK"}.get(image.mode, "RGB")
    try:
        values = simplejpeg.decode_jpeg(data, colour_space, strict=True)
    except ValueError as error:
        message = str(error)  # libjpeg exposes no error codes
        if re.search("Premature end|Corrupt JPEG", message) and not _is_harmless_padding(data, message):
            raise CorruptImageError(message) from error
        return None
    return None if colour_space == "CMYK" else RawImage.from_array(values)


def _is_harmless_padding(data: bytes, message: str) -> bool:
    """Return whether the extraneous bytes that libjpeg reports are padding, which some cameras write."""
    if not (match := re.search(r"(\d+) extraneous bytes before marker 0x(\w\w)", message)):
        return False
    byte_count, marker = int(match[1]), match[2]
    if marker != "d9":
        return not "d0" <= marker <= "d7"  # restart markers are inside the scan
    # Before the end-of-image marker, padding is constant, whereas unread scan data vary.
    end = data.rfind(b"\xff\xd9")
    return len(set(data[end - byte_count : end])) <= 1


def _decode_16_bit_png(image: ImageFile.ImageFile, stream: BinaryIO) -> RawImage | None:
    if image.mode in ("RGB", "RGBA", "LA") and ";16B" in str(image.tile):
        import imagecodecs

        return RawImage.from_array(imagecodecs.png_decode(_read_all(stream)))
    return None


def _decode_16_bit_netpbm(image: ImageFile.ImageFile, stream: BinaryIO) -> RawImage | None:
    decoder_name, _, offset, arguments = image.tile[0]
    if decoder_name != "ppm" or not isinstance(arguments, tuple) or arguments[-1] <= 255:
        return None
    shape = image.height, image.width, len(image.getbands())
    values = np.frombuffer(_read_all(stream), ">u2", int(np.prod(shape)), offset).reshape(shape)
    return replace(RawImage.from_array(values.astype(np.uint16)), max_value=arguments[-1])


def _decode_jpeg_2000(image: ImageFile.ImageFile, stream: BinaryIO) -> RawImage | None:
    import imagecodecs

    if image.mode not in ("L", "I;16", "LA", "RGB", "RGBA"):
        return None
    return RawImage.from_array(imagecodecs.jpeg2k_decode(_read_all(stream), planar=False))


# Each returns None to leave the file to Pillow.
_SPECIALISED_DECODERS = {
    "JPEG": _decode_jpeg,
    "MPO": _decode_jpeg,
    "PNG": _decode_16_bit_png,
    "PPM": _decode_16_bit_netpbm,
    "JPEG2000": _decode_jpeg_2000,
}


def _decode_heif(stream: BinaryIO, max_pixels: int) -> RawImage:
    import pi_heif

    if not pi_heif.is_supported(data := _read_all(stream)):
        raise InputError(_UNKNOWN_FORMAT_MESSAGE)
    file = pi_heif.open_heif(data, convert_hdr_to_8bit=False)
    check_image_size(file.size, max_pixels)
    exif = Image.Exif()
    with suppress(Exception):
        exif.load(file.info["exif"])
    return replace(
        RawImage.from_array(np.array(file)),
        is_premultiplied=file.premultiplied_alpha,
        is_from_camera=_has_camera_name(_extract_exif_tags(exif)),
    )


def _decode_bit_field_bmp(stream: BinaryIO, header: bytes, max_pixels: int) -> RawImage:
    """Decode a 32-bit BMP with arbitrary channel masks. Pillow and OpenCV support only a few layouts."""
    offset, info_length, width, height = struct.unpack_from("<IIii", header, 10)
    check_image_size((abs(width), abs(height)), max_pixels)
    words = np.frombuffer(_read_all(stream), "<u4", abs(width * height), offset).reshape(abs(height), -1)
    masks = [mask for mask in struct.unpack_from("<4I" if info_length >= 56 else "<3I", header, 54) if mask]
    bands = np.dstack([np.divide(words & mask, mask, dtype=np.float32) for mask in masks])
    if len(masks) == 4 and not bands[..., 3].any():  # alpha is declared but unused
        bands = bands[..., :3]
    if max(mask.bit_count() for mask in masks) <= 8:
        bands = cv2.convertScaleAbs(bands, alpha=255)
    return RawImage.from_array(bands[::-1] if height > 0 else bands)


def _read_exif(image: Image.Image) -> dict:
    with suppress(Exception):  # invalid EXIF data do not affect the pixels
        if image.format not in ("JPEG", "MPO") or "exif" in image.info:
            return _extract_exif_tags(image.getexif())
    return {}


def _extract_exif_tags(exif: Image.Exif) -> dict:
    tags = {tag: exif[tag] for tag in _EXIF_TAGS if tag in exif}
    with suppress(Exception):
        tags[Tag.ExposureTime] = exif.get_ifd(ExifTags.IFD.Exif)[Tag.ExposureTime]
    return tags


def _has_camera_name(exif: dict) -> bool:
    return any(str(exif.get(tag, "")).strip("\0 ") for tag in (Tag.Make, Tag.Model))


def _apply_metadata(raw_image: RawImage, image: Image.Image) -> RawImage:
    """Add the calibration and the camera flag of `image` to `raw_image`, and apply the EXIF orientation."""
    exif = _read_exif(image)
    is_linear = image.info.get("gamma") == 1
    raw_image = replace(
        raw_image,
        calibration=_read_calibration(image, exif),
        is_from_camera=_has_camera_name(exif) and not is_linear,
    )
    orientation = exif.get(Tag.Orientation)
    return raw_image.apply_orientation(orientation) if isinstance(orientation, int) else raw_image


def _read_calibration(image: Image.Image, exif: dict) -> Calibration | None:
    # If the JFIF header has no unit, Pillow derives an unreliable dpi from some of the EXIF tags.
    if "dpi" in image.info and (image.format not in ("JPEG", "MPO") or image.info.get("jfif_unit")):
        (x, y), unit = image.info["dpi"], "inch"
        if image.info.get("jfif_unit") == 2:
            (x, y), unit = image.info["jfif_density"], "cm"
    else:
        x = exif.get(Tag.XResolution, 0)
        y = exif.get(Tag.YResolution, x)
        unit = _EXIF_UNITS.get(exif.get(Tag.ResolutionUnit, 2), "")
    with suppress(TypeError, ValueError, ZeroDivisionError):
        return Calibration.from_resolution(float(x), float(y), unit, Tag.ExposureTime in exif)
    return None
