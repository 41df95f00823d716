"""Background JIT compilation: runs each task on a strip of the sample image."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgehub._utils.console import logger
from edgehub.detection.loading import DEFAULT_DETECTOR
from edgehub.studio.image_store import SAMPLE_IMAGE
from edgehub.studio.service import StudioService

_STRIP_OPTIONS = {"crop": "200,100,240,80"}


@contextmanager
def _suppress_thread_logging() -> Iterator[None]:
    """Drop the current thread's log records. Messages about the user's images come from other threads."""
    thread_id = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    logger.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_from_other_thread)


@_suppress_thread_logging()
def precompile_tasks(directory: Path) -> None:
    service = StudioService(directory)
    payload = {
        "imageId": service.images.import_file(SAMPLE_IMAGE)["id"],
        "detector": {"name": DEFAULT_DETECTOR, "options": {}},
        "edits": [],
        "allowsDraft": False,
        "windows": [[0, 0, 999, 999, 0.1]],
    }
    for handler, mode, file_format, options in (
        (service.render_preview, "sketch", "png", _STRIP_OPTIONS | {"size": "640"}),
        (service.render_preview, "outline", "svg", _STRIP_OPTIONS | {"source": "photo"}),
        (service.render_preview, "edges", "svg", {}),
        (service.export_result, "outline", "svg", _STRIP_OPTIONS | {"source": "artwork"}),
    ):
        handler(payload | {"job": mode, "format": file_format, "options": options})
