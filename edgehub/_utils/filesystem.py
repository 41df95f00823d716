"""File system helpers: the cache directory, file identity, directory traversal and atomic writes."""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from edgehub.errors import InputError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
FileIdentity = tuple[int, int | str]

_DEVICE_DIRECTORIES = (Path("/dev"), Path("/dev/fd"))
_MAX_SANITISED_NAME_LENGTH = 60


class SkipReason(StrEnum):
    """The reason why `find_files` skipped a path. The values are shown to users."""

    HIDDEN = "hidden"
    UNSUPPORTED_SUFFIX = "not an image"
    BROKEN_LINK = "a broken link"
    LINK_CYCLE = "a link to a parent directory"


def get_cache_directory() -> Path:
    """Return `EDGEHUB_CACHE` if it is set, or else the platform's user cache directory for edgehub."""
    if override := os.environ.get("EDGEHUB_CACHE"):
        return Path(override).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("edgehub")


def sha256(path: Path) -> str:
    """Return the SHA-256 digest of a file as 64 hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_identity(path: Path) -> FileIdentity | None:
    """Return (device, inode), which all links to a file share, or None if the file does not exist."""
    try:
        status = path.stat()
    except OSError:
        return None
    # Some Windows drives report inode 0 for every file.
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))


def get_file_version(path: Path) -> tuple[object, ...]:
    """Return a cache key that changes whenever the file is modified or replaced."""
    status = path.stat()
    # Neither timestamp suffices: a copy can preserve mtime, and on Windows ctime is the creation time.
    return get_file_identity(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_text(path: Path) -> str:
    """Read a UTF-8 text file, ignoring a byte order mark.

    Raises:
        InputError: The file is not valid UTF-8.
    """
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def find_files(
    directory: Path,
    suffixes: Collection[str],
    on_error: Callable[[Path, OSError], None] | None = None,
    on_skip: Callable[[Path, SkipReason], None] = lambda path, reason: None,
) -> Iterator[Path]:
    """Yield the non-hidden files under `directory` recursively, sorted by name.

    Args:
        directory: The root of the traversal. Symbolic links are followed.
        suffixes: The accepted file extensions, in lower case and with the dot.
        on_error: Called for an unreadable directory. If it is None, the error is raised.
        on_skip: Called for every other path that is not yielded.
    """

    def walk(current: Path, ancestors: tuple[str, ...]) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(current), key=lambda entry: entry.name)
        except OSError as error:
            if on_error is None:
                raise
            on_error(current, error)
            return
        for entry in entries:
            path = current / entry.name
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                on_skip(path, SkipReason.HIDDEN)
            elif os.path.isdir(path) if entry.is_symlink() else entry.is_dir():
                real_path = os.path.realpath(path)
                if real_path in ancestors:
                    on_skip(path, SkipReason.LINK_CYCLE)
                else:
                    yield from walk(path, (*ancestors, real_path))
            elif path.suffix.lower() in suffixes:
                yield path
            else:
                on_skip(
                    path, SkipReason.UNSUPPORTED_SUFFIX if os.path.exists(path) else SkipReason.BROKEN_LINK
                )

    return walk(directory, (os.path.realpath(directory),))


def sanitise_file_names(names: Iterable[str]) -> list[str]:
    """Convert `names` to portable file names that are unique even on a case-insensitive file system."""
    file_names: list[str] = []
    for name in names:
        file_name = re.sub(r"[^\w=.+-]+", "_", name).strip("._")
        file_name = file_name[-_MAX_SANITISED_NAME_LENGTH:].lstrip(".") or "_"
        while file_name.casefold() in map(str.casefold, file_names):
            file_name += f"-{len(file_names) + 1}"
        file_names.append(file_name)
    return file_names


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device or a FIFO, such as /dev/stdout, which must be written in place."""
    return path.parent in _DEVICE_DIRECTORIES or path.is_fifo()


@contextmanager
def replace_atomically(path: Path, before_replacing: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a temporary path, and rename its file to `path` if the block succeeds.

    An existing file keeps its permissions. If `path` is a symbolic link, its target is replaced.

    Args:
        path: The destination. Missing parent directories are created.
        before_replacing: Called just before the rename, which it can prevent by raising an exception.
    """
    real_path = Path(os.path.realpath(path))
    real_path.parent.mkdir(parents=True, exist_ok=True)
    _remove_orphaned_files(real_path.parent)
    temporary_path = real_path.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    try:
        mode = stat.S_IMODE(real_path.stat().st_mode) if real_path.exists() else None
        temporary_path.touch(0o666 if mode is None else 0o600)
        with _try_lock_file(temporary_path):
            yield temporary_path
            if mode is not None:
                with suppress(PermissionError):  # some file systems have no permission bits
                    temporary_path.chmod(mode)
            before_replacing()
            temporary_path.replace(real_path)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def _try_lock_file(path: Path) -> Iterator[bool]:
    """Lock a file until the block or the process ends, and yield whether the lock was acquired."""
    if sys.platform == "win32":  # Windows cannot delete an open file, so no lock is needed
        yield True
        return
    with path.open("ab") as file:
        is_acquired = False
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        yield is_acquired


@lru_cache(1024)
def _remove_orphaned_files(directory: Path) -> None:
    """Delete the temporary files of killed processes. The cache limits this to once per directory."""
    for path in directory.glob(f".partial-{'[0-9a-f]' * 12}*"):
        with suppress(OSError), _try_lock_file(path) as is_orphaned:
            if is_orphaned:
                path.unlink()


def to_bytes(content: bytes | str) -> bytes:
    """Encode text as UTF-8, preserving the undecodable bytes of file names."""
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def write_file(path: PathLike, content: bytes | str) -> None:
    """Write a file atomically, without the overwrite policy of `Outputs`. Text is encoded as UTF-8."""
    path = Path(path)
    if is_stream(path):
        path.write_bytes(to_bytes(content))
        return
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(to_bytes(content))
