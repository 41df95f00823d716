"""Storage of uploaded images in the studio's private directory."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgehub.errors import InputError, format_error
from edgehub.io.errors import FileReadError
from edgehub.io.images import IMAGE_SUFFIXES, open_image
from edgehub.io.video.containers import VIDEO_SUFFIXES
from edgehub.options.common import MAX_MEGAPIXELS

MAX_BYTES = MAX_MEGAPIXELS * 16_000_000  # the largest image, as four bands of uncompressed float32
_MAX_IMAGE_COUNT = 20  # this also limits how many images undo can return to

_PACKAGE_DIRECTORY = Path(__file__).parent
SAMPLE_IMAGE = next(
    path
    for path in (
        _PACKAGE_DIRECTORY / "coffee.jpg",  # in a wheel
        _PACKAGE_DIRECTORY.parents[1] / "docs/pictures/coffee.jpg",  # in a checkout
    )
    if path.is_file()
)


class ImageStore:
    """Image files by random id. The least recently used are deleted when the store is full."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._paths: dict[str, Path] = {}
        self._lock = threading.Lock()

    def get_path(self, image_id: str) -> Path:
        with self._lock:
            if image_id not in self._paths:
                raise InputError("this image is no longer stored: open it again")
            path = self._paths[image_id] = self._paths.pop(image_id)
            return path

    @contextmanager
    def reserve_path(self, name: str) -> Iterator[Path]:
        """Yield the path for a new file. On failure, delete it, and hide its directory from the message."""
        name = "".join(
            character if character.isprintable() and character not in "/\\" else "_" for character in name
        )
        path = self.directory / secrets.token_hex(8) / name
        if name in ("", "-", ".", "..") or path.name != name:
            raise InputError(f"{name!r} is not a valid file name")
        if path.suffix.lower() in VIDEO_SUFFIXES - IMAGE_SUFFIXES:
            raise InputError(f"{name}: the studio opens only images; the commands also accept video")
        path.parent.mkdir()
        try:
            yield path
        except Exception as error:
            shutil.rmtree(path.parent)
            if isinstance(error, FileReadError):
                raise FileReadError(name, error.reason) from error
            if isinstance(error, OSError) and str(error.filename) == str(path):
                raise FileReadError(name, str(error.strerror)) from error
            raise InputError(format_error(error)) from error

    def register_file(self, path: Path) -> dict[str, Any]:
        """Add a file that was written to a reserved path, and return its JSON description."""
        with open_image(path) as reader:
            if reader.page_count > 1:
                raise InputError(f"has {reader.page_count} pages; the studio opens single images")
            height, width = reader.decode_page(0).bands.shape[:2]
        image_id = path.parent.name
        with self._lock:
            self._paths[image_id] = path
            while len(self._paths) > 1 and self._is_full():
                oldest = self._paths.pop(next(iter(self._paths)))
                shutil.rmtree(oldest.parent, ignore_errors=True)
        return {"id": image_id, "name": path.name, "width": width, "height": height}

    def import_file(self, source: Path) -> dict[str, Any]:
        with self.reserve_path(source.name) as path:
            return self.register_file(shutil.copyfile(source, path))

    def _is_full(self) -> bool:
        total_bytes = sum(path.stat().st_size for path in self._paths.values())
        return len(self._paths) > _MAX_IMAGE_COUNT or total_bytes > MAX_BYTES
