"""Downloads a registered dataset and extracts it into the cache."""

import shutil
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

from edgehub._utils.downloads import Download
from edgehub.datasets.storage import find_dataset_root, format_dataset_hint, get_download_directory
from edgehub.errors import InputError
from edgehub.plugins.specs import DatasetSpec


def download_dataset(spec: DatasetSpec) -> None:
    """Download and extract a dataset atomically, so that an interruption leaves no partial copy."""
    target = get_download_directory(spec)
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{spec.name}.lock")):
        if find_dataset_root(spec):  # another process downloaded it while this one waited for the lock
            return
        download = Download(spec.url, spec.sha256, f"{spec.name} ({spec.terms})")
        archive = download.fetch(format_dataset_hint(spec))
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as temporary_directory:
            extracted = Path(temporary_directory, "unpacked")
            try:
                _extract_archive(archive, extracted)
            except (tarfile.TarError, KeyError) as error:
                raise InputError(f"{spec.url} cannot be unpacked safely: {error}") from error
            finally:
                archive.unlink()
            shutil.rmtree(target, ignore_errors=True)  # an incomplete copy, which matches no layout
            extracted.rename(target)


def _extract_archive(archive: Path, directory: Path) -> None:
    """Extract only regular files, and reject path traversal. tarfile's filters need Python 3.11.4."""
    with tarfile.open(archive) as tar:
        for member in tar:
            path = directory / member.name
            if not path.resolve().is_relative_to(directory.resolve()):
                raise tarfile.TarError(f"{member.name} is outside the extraction directory")
            if content := tar.extractfile(member):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
