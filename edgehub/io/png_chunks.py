"""Chunk-level editing of encoded PNG files."""

import struct
import zlib

PNG_SIGNATURE = b"\x89PNG"
HEADER_END_OFFSET = 33
"""The length of the signature and the IHDR chunk, in bytes."""

_SIGNATURE_LENGTH = 8
_CHUNK_OVERHEAD_BYTES = 12  # length, type and CRC
_COMPRESSED_METADATA_TYPES = (b"zTXt", b"iTXt", b"iCCP")


def insert_chunk(png: bytes, chunk_type: bytes, data: bytes) -> bytes:
    """Return `png` with a new chunk directly after the IHDR chunk."""
    chunk = (
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
    )
    return b"".join((png[:HEADER_END_OFFSET], chunk, png[HEADER_END_OFFSET:]))


def insert_text_chunk(png: bytes, keyword: str, text: str) -> bytes:
    """Return `png` with a new tEXt chunk directly after the IHDR chunk."""
    return insert_chunk(png, b"tEXt", f"{keyword}\0{text}".encode("latin-1"))


def remove_compressed_metadata(png: bytes) -> bytes:
    """Return `png` without its compressed text and ICC profile chunks."""
    chunks, offset = [png[:_SIGNATURE_LENGTH]], _SIGNATURE_LENGTH
    while offset < len(png):
        end = offset + _CHUNK_OVERHEAD_BYTES + int.from_bytes(png[offset : offset + 4])
        if png[offset + 4 : offset + 8] not in _COMPRESSED_METADATA_TYPES:
            chunks.append(png[offset:end])
        offset = end
    return b"".join(chunks)
