"""Encoding of edge maps and images, and the metadata that edgehub embeds in PNG files."""

import io
import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgehub.errors import InputError, check_version
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import to_float, to_uint8
from edgehub.io.decoders import open_header
from edgehub.io.png_chunks import insert_chunk, insert_text_chunk

TIFF_FORMATS = ("tif", "tiff")
RASTER_FORMATS = ("png", *TIFF_FORMATS, "jpg", "jpeg", "webp", "bmp", "npy")

_METADATA_KEYWORD = "edgehub"
_METADATA_VERSION = 2
# Stored JSON key: PngMetadata field. The keys are a file format, so they must never change.
_METADATA_FIELDS_BY_KEY = {
    "detector": "detector",
    "thin": "thin",
    "multiscale": "multiscale",
    "trained_on": "trained_on",
    "threshold": "threshold",
    "settings": "settings",
}
_ENCODER_PARAMETERS = {
    "png": (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE),  # on sparse maps, filters only cost time
    "jpg": (cv2.IMWRITE_JPEG_QUALITY, 95),
    "jpeg": (cv2.IMWRITE_JPEG_QUALITY, 95),
}


@dataclass(frozen=True)
class PngMetadata:
    """The detector and settings that produced an edge map, stored as JSON in a PNG text chunk."""

    detector: str
    thin: bool = False
    multiscale: bool = False
    trained_on: tuple[str, ...] | None = None
    threshold: float = 0.5
    settings: tuple[str, ...] = ()
    """Other non-default options that affect the map, such as "max-side 200"."""

    def with_settings(self, *settings: str) -> "PngMetadata":
        """Return a copy with `settings` added."""
        return replace(self, settings=tuple(sorted({*self.settings, *settings})))


def embed_png_metadata(png: bytes, metadata: PngMetadata | None = None) -> bytes:
    """Return `png` with edgehub's text chunk. Without `metadata`, it only marks the file as an output."""
    stored: dict[str, Any] = {}
    if metadata:
        stored = {key: getattr(metadata, field) for key, field in _METADATA_FIELDS_BY_KEY.items()}
    return insert_text_chunk(png, _METADATA_KEYWORD, json.dumps(stored | {"version": _METADATA_VERSION}))


def has_png_metadata(path: Path) -> bool:
    """Return whether the file is a PNG with edgehub's text chunk."""
    return bool(_read_stored_metadata(path))


def has_version_1_metadata(path: Path) -> bool:
    """Return whether release 0.1.0 wrote the file. Such a PNG has metadata but no provenance record."""
    return _read_stored_metadata(path).get("version") == 1


def read_png_metadata(path: Path) -> PngMetadata | None:
    """Return the metadata of an edge map that edgehub wrote, or None for any other file.

    Raises:
        InputError: The metadata have a newer version than this release supports.
    """
    stored = _read_stored_metadata(path)
    check_version(path, "metadata version", stored.get("version", 0), _METADATA_VERSION)
    if "detector" not in stored:
        return None
    fields: dict[str, Any] = {
        field: tuple(stored[key]) if isinstance(stored[key], list) else stored[key]
        for key, field in _METADATA_FIELDS_BY_KEY.items()
        if key in stored
    }
    return PngMetadata(**fields)


def _read_stored_metadata(path: Path) -> dict:
    try:
        with path.open("rb") as file:
            stored = json.loads(open_header(file).info[_METADATA_KEYWORD])
        return stored | {"version": int(stored["version"])}
    except Exception:  # the file may have any content, or be unreadable
        return {}


def convert_bit_depth(pixels: np.ndarray, depth: int) -> np.ndarray:
    """Convert an edge map or image to 8 or 16 bits. Label images (uint16 or int32) are returned unchanged."""
    if pixels.dtype in (np.uint16, np.int32):
        return pixels
    return to_uint8(pixels) if depth == 8 else np.rint(to_float(pixels) * 65535).astype(np.uint16)


def encode_image(
    pixels: np.ndarray,
    file_format: str,
    depth: int = 8,
    metadata: PngMetadata | None = None,
    calibration: Calibration | None = None,
) -> bytes:
    """Encode an array as the content of an image file.

    Args:
        pixels: An edge map or label image (H, W), or an RGB or RGBA image.
        file_format: One of `RASTER_FORMATS`.
        depth: The bits per sample, 8 or 16.
        metadata: Embedded in PNG files.
        calibration: Stored in PNG and TIFF files.

    Raises:
        InputError: The format cannot store the image's size or its number of labels.
    """
    buffer = io.BytesIO()
    if file_format == "npy":
        np.save(buffer, to_float(pixels))
        return buffer.getvalue()
    values = convert_bit_depth(pixels, depth)
    if file_format in TIFF_FORMATS:
        from edgehub.io.tiff import compress_page, write_tiff

        write_tiff(buffer, [compress_page(values, calibration)])
        return buffer.getvalue()
    if values.dtype == np.int32:
        if values.max() > 65535:
            raise InputError(f"{file_format} cannot store {values.max()} labels; write a tif")
        values = values.astype(np.uint16)
    if values.ndim == 3:
        values = cv2.cvtColor(values, cv2.COLOR_RGB2BGR if values.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    succeeded, encoded = cv2.imencode(f".{file_format}", values, _ENCODER_PARAMETERS.get(file_format, ()))
    if not succeeded:
        raise InputError(f"{file_format} cannot store {values.shape[1]}x{values.shape[0]} pixels")
    data = encoded.tobytes()
    if file_format != "png":
        return data
    size_mm = calibration and calibration.to_millimetres()
    # pHYs stores integer pixels per metre, which is accurate to 0.1% for pixels of up to 2 mm.
    if size_mm and 1e-6 < min(size_mm) <= max(size_mm) <= 2:
        data = insert_chunk(data, b"pHYs", struct.pack(">IIB", *(round(1000 / side) for side in size_mm), 1))
    return embed_png_metadata(data, metadata) if metadata else data
