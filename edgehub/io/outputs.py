"""The overwrite policy for all output files, and the provenance records that it relies on.

An existing file is replaced only if its provenance record shows that edgehub wrote it from the same source,
and that it has not been modified since. Any other file requires `force`, and an input is never replaced. The
policy is checked before processing starts, and again immediately before each file is replaced.

A record contains only checksums, and no names or paths. A PNG embeds its record as a text chunk. For other
formats it is a line in a hidden manifest in the same directory. The fields are separated by spaces:

    PNG text chunk:  VERSION           OUTPUT SOURCE_PATH SOURCE_CONTENT SETTINGS
    manifest line:   VERSION FILE_NAME OUTPUT SOURCE_PATH SOURCE_CONTENT SETTINGS
"""

import hashlib
import os
import re
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from edgehub._utils.filesystem import (
    FileIdentity,
    PathLike,
    get_file_identity,
    get_file_version,
    is_stream,
    replace_atomically,
    sha256,
    to_bytes,
)
from edgehub.errors import UsageError, format_parameter
from edgehub.io.png_chunks import HEADER_END_OFFSET, PNG_SIGNATURE, insert_text_chunk

# These values are part of the file format.
MANIFEST_NAME = ".edgehub-receipts"
_PNG_KEYWORD = "edgehub-receipt"
_FORMAT_VERSION = "1"
_CHECKSUM_LENGTH = 16

# The pattern is not anchored, because a line may follow one that was truncated by a full disk.
_MANIFEST_LINE_PATTERN = re.compile(
    rf"{_FORMAT_VERSION}((?: [0-9a-f]{{{_CHECKSUM_LENGTH}}}){{5}})\r?\n".encode()
)


class ProvenanceRecord(NamedTuple):
    """Checksums that identify the source and the settings of an output file."""

    source_path: str
    """The checksum of the source's path, relative to the output's directory."""
    source_content: str
    settings: str

    @classmethod
    def from_stored_fields(cls, fields: Sequence[str]) -> "ProvenanceRecord":
        source_path, source_content, settings = fields
        return cls(source_path=source_path, source_content=source_content, settings=settings)

    def to_stored_fields(self) -> list[str]:
        return [self.source_path, self.source_content, self.settings]


def compute_checksum(content: bytes | memoryview | str) -> str:
    """Return the truncated SHA-256 digest of `content`, in hexadecimal."""
    data = os.fsencode(content) if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:_CHECKSUM_LENGTH]


def compute_file_checksum(path: Path) -> str:
    """Return `compute_checksum` of a file's content, without loading the file into memory."""
    return sha256(path)[:_CHECKSUM_LENGTH]


def read_provenance(path: Path) -> list[ProvenanceRecord]:
    """Return the records that match the file's current content; none if edgehub did not write it."""
    with suppress(OSError):
        if not path.is_file():
            return []
        with path.open("rb") as file:
            if (records := _read_embedded_records(file)) is not None:
                return records
        path = Path(os.path.realpath(path))
        if records_by_checksum := _get_manifest(path.parent).read_records(path.name):
            return records_by_checksum.get(compute_file_checksum(path), [])
    return []


def _embed_record(png: bytes, record: ProvenanceRecord) -> bytes:
    text = " ".join([_FORMAT_VERSION, compute_checksum(png), *record.to_stored_fields()])
    return insert_text_chunk(png, _PNG_KEYWORD, text)


def _read_embedded_records(file: BinaryIO) -> list[ProvenanceRecord] | None:
    """Return a list of the valid record in a PNG, if any, or None if the file has no such chunk."""
    chunk_prefix = f"tEXt{_PNG_KEYWORD}\0".encode()
    header = file.read(HEADER_END_OFFSET + 4 + len(chunk_prefix))
    if not header.endswith(chunk_prefix):
        return None
    with suppress(ValueError, struct.error):  # a malformed chunk
        (chunk_length,) = struct.unpack_from(">I", header, HEADER_END_OFFSET)
        text = file.read(chunk_length - len(_PNG_KEYWORD) - 1).decode("latin-1")
        version, output_checksum, *fields = text.split(" ")
        png_without_chunk = header[:HEADER_END_OFFSET] + file.read()[4:]  # skip the chunk's CRC
        if version == _FORMAT_VERSION and output_checksum == compute_checksum(png_without_chunk):
            return [ProvenanceRecord.from_stored_fields(fields)]
    return []


def _append_record(path: Path, output_checksum: str, record: ProvenanceRecord) -> None:
    """Add a record to the manifest beside `path`, unless it is there already."""
    path = Path(os.path.realpath(path))
    # An output without a record is still valid. It only requires `force` to be replaced.
    with suppress(PermissionError), (path.parent / MANIFEST_NAME).open("a") as file:
        if record not in _get_manifest(path.parent).read_records(path.name).get(output_checksum, ()):
            fields = [
                _FORMAT_VERSION,
                compute_checksum(path.name),
                output_checksum,
                *record.to_stored_fields(),
            ]
            file.write(" ".join(fields) + "\n")


class _Manifest:
    """An incremental reader of a directory's append-only manifest. It parses each line once."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / MANIFEST_NAME
        self._lock = threading.Lock()
        self._reset_state()

    def _reset_state(self) -> None:
        self._records_by_name: dict[str, dict[str, list[ProvenanceRecord]]] = {}
        self._last_line_offset, self._last_line = 0, b""

    def read_records(self, file_name: str) -> dict[str, list[ProvenanceRecord]]:
        """Return the records for `file_name`, by the checksum of the output."""
        with self._lock, self._path.open("rb") as file:
            file.seek(self._last_line_offset)
            if file.read(len(self._last_line)) != self._last_line:  # the manifest has been recreated
                self._reset_state()
                file.seek(0)
            offset = file.tell()
            for match in _MANIFEST_LINE_PATTERN.finditer(file.read()):
                name_checksum, output_checksum, *fields = match[1].decode().split()
                records = self._records_by_name.setdefault(name_checksum, {}).setdefault(output_checksum, [])
                records.append(ProvenanceRecord.from_stored_fields(fields))
                self._last_line_offset, self._last_line = offset + match.start(), match[0]
            return self._records_by_name.get(compute_checksum(file_name), {})


_get_manifest = lru_cache(64)(_Manifest)


class InputFiles(list[Path]):
    """Input files that must not be overwritten. `Outputs` can share one, to call `stat` once per file."""

    @cached_property
    def identities(self) -> set[FileIdentity | None]:
        return set(map(get_file_identity, self)) - {None}


class Outputs:
    """Writes the outputs of one source under the overwrite policy.

    Call `claim` before processing, to fail early, and `write` afterwards.

    Args:
        source: The source file, its bytes, or a string that identifies the source.
        inputs: Other input files. Neither they nor `source` are ever replaced.
        force: Also replace files that edgehub did not write, or wrote from another source.
        settings: A string of all other parameters that determine the outputs, for `is_current`.
    """

    def __init__(
        self, source: Path | bytes | str, inputs: Iterable[Path] = (), force: bool = False, settings: str = ""
    ) -> None:
        self.source = source
        self.inputs = inputs if isinstance(inputs, InputFiles) else InputFiles(inputs)
        self.force = force
        self.settings = compute_checksum(settings)
        self._claimed_versions: set[tuple[Path, object]] = set()
        self._source_version = _get_version_if_exists(source) if isinstance(source, Path) else None

    def claim(self, *paths: PathLike, vouched: bool = False) -> None:
        """Check that the overwrite policy allows each path to be written.

        Args:
            *paths: The output files.
            vouched: The caller has verified by other means that edgehub wrote them from this source.

        Raises:
            UsageError: A path is an input, a directory, not writable, or a file that requires `force`.
        """
        for path in map(Path, paths):
            version = path, _get_version_if_exists(path)
            if version not in self._claimed_versions and not is_stream(path):
                self._check_policy(path, vouched)
                self._claimed_versions.add(version)

    def is_current(self, path: Path) -> bool:
        """Return whether `path` was written from the source's current content with the same settings."""
        return any(
            record.source_content == self._source_checksum and record.settings == self.settings
            for record in read_provenance(path)
        )

    def write(self, path: PathLike, content: bytes | str) -> None:
        """Write a file atomically, with its provenance record. Text is encoded as UTF-8.

        Raises:
            UsageError: The overwrite policy forbids writing `path`.
        """
        path, data = Path(path), to_bytes(content)
        if is_stream(path):
            path.write_bytes(data)
        elif data.startswith(PNG_SIGNATURE):
            with self._replace_file(path) as temporary_path:
                temporary_path.write_bytes(_embed_record(data, self._build_record(path)))
        else:
            with self.writing(path) as temporary_path:
                temporary_path.write_bytes(data)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path for a large output, which is renamed to `path` if the block succeeds.

        Raises:
            UsageError: The overwrite policy forbids writing `path`.
        """
        with self._replace_file(path) as temporary_path:
            yield temporary_path
            # The record precedes the rename, so that a killed process leaves no output without one.
            _append_record(path, compute_file_checksum(temporary_path), self._build_record(path))

    def remove_stale(self, paths: Iterable[Path]) -> None:
        """Delete those of `paths` that an earlier run wrote from this source."""
        for path in paths:
            if get_file_identity(path) not in self.inputs.identities and self._has_same_source(path):
                path.unlink()

    def _replace_file(self, path: Path) -> AbstractContextManager[Path]:
        self.claim(path)
        return replace_atomically(path, lambda: self._reserve_path(path))

    def _reserve_path(self, path: Path) -> None:
        """Check the policy again, as another process may have written `path` since it was claimed."""
        try:
            Path(os.path.realpath(path)).touch(exist_ok=False)  # atomic: only one process can succeed
        except FileExistsError:
            self.claim(path)

    def _check_policy(self, path: Path, vouched: bool) -> None:
        if (identity := get_file_identity(path)) is None:
            _check_parent_writable(path)
            return
        is_source = isinstance(self.source, Path) and identity == get_file_identity(self.source)
        if is_source or identity in self.inputs.identities:
            raise UsageError(f"{path} is an input, and is never overwritten")
        if path.is_dir():
            raise UsageError(f"{path} is a directory")
        if self.force or vouched or self._has_same_source(path):
            return
        if read_provenance(path):
            reason = "was made from another source"
        else:
            reason = "exists, and is not a file that edgehub wrote, or was changed since"
        raise UsageError(
            f"{path} {reason}: choose another name, or add {format_parameter('force', True)} to replace it"
        )

    def _has_same_source(self, path: Path) -> bool:
        """Match the source by path or by content, so that it may be either edited in place or moved."""
        expected = self._build_record(path)
        return any(
            record.source_path == expected.source_path or record.source_content == expected.source_content
            for record in read_provenance(path)
        )

    def _build_record(self, path: Path) -> ProvenanceRecord:
        location = self.source
        if isinstance(location, Path):
            location = os.path.realpath(location)
            output_directory = os.path.dirname(os.path.realpath(path))
            if Path(location).drive == Path(output_directory).drive:
                location = os.path.relpath(location, output_directory)
        return ProvenanceRecord(compute_checksum(location), self._source_checksum, self.settings)

    @cached_property
    def _source_checksum(self) -> str:
        source = self.source
        if not isinstance(source, Path):
            return compute_checksum(source)
        checksum = compute_file_checksum(source) if source.is_file() else compute_checksum(str(source))
        if _get_version_if_exists(source) != self._source_version:
            # The source changed during processing, so the outputs must not match any content.
            return compute_checksum(os.urandom(16))
        return checksum


def check_named_output(target: Path, inputs: Iterable[Path], force: bool) -> None:
    """Apply the overwrite policy to a file that will be written without a provenance record.

    Raises:
        UsageError: `target` is one of `inputs`, is not writable, or exists while `force` is false.
    """
    Outputs(os.urandom(16).hex(), inputs, force).claim(target)


def _get_version_if_exists(path: Path) -> object:
    try:
        return get_file_version(path)
    except OSError:
        return None


def _check_parent_writable(path: Path) -> None:
    ancestor = next((parent for parent in path.parents if parent.exists()), Path())
    if not ancestor.is_dir():
        raise UsageError(f"{path} cannot be written: {ancestor} is not a directory")
    if not os.access(ancestor, os.W_OK):
        raise UsageError(f"{path} cannot be written: {ancestor} is read-only")
