"""A disk cache of per-image match counts, keyed by a hash of the inputs and of the scorer's source code."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from edgehub import scoring
from edgehub._utils.filesystem import get_cache_directory, write_file
from edgehub.imaging import morphology
from edgehub.scoring.protocol import Protocol

_DIGEST_BYTES = 32


def compute_match_counts(
    edges: np.ndarray, annotations: np.ndarray, protocol: Protocol, use_cache: bool
) -> np.ndarray:
    """Return the result of `edgehub.scoring.boundary.count_matches`, from the cache if possible."""
    path = _get_entry_path(edges, annotations, protocol) if use_cache else None
    if path:
        with suppress(OSError):
            entry = path.read_bytes()
            payload = entry[:-_DIGEST_BYTES]
            if entry == _append_digest(payload, path):
                return np.frombuffer(payload, "<i8").reshape(-1, 4)
    from edgehub.scoring.boundary import count_matches  # imports numba, which a cache hit avoids

    counts = count_matches(edges, annotations, protocol)
    if path:
        with suppress(OSError):  # a read-only cache is not an error
            write_file(path, _append_digest(counts.astype("<i8").tobytes(), path))
    return counts


def _append_digest(payload: bytes, path: Path) -> bytes:
    """Append a hash of the file name and the payload, which detects a corrupted or renamed entry."""
    return payload + hashlib.sha256(path.name.encode() + payload).digest()


def _get_entry_path(edges: np.ndarray, annotations: np.ndarray, protocol: Protocol) -> Path:
    digest = hashlib.sha256(_hash_scorer_source() + f"{protocol}{edges.dtype}{annotations.shape}".encode())
    digest.update(np.ascontiguousarray(edges).data)
    digest.update(np.packbits(annotations).data)
    key = digest.hexdigest()
    return get_cache_directory() / "counts" / key[:2] / f"{key[2:]}.counts"


@cache
def _hash_scorer_source() -> bytes:
    paths = [*sorted(Path(scoring.__file__).parent.glob("*.py")), Path(morphology.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
