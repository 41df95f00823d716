"""Temporary control of OpenCV's thread count, which is global to the process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_lock = threading.Lock()
_saved_thread_counts: list[int] = []


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """Make OpenCV single-threaded in the block, for callers that already process one image per core.

    Blocks in several threads may overlap. The last one to exit restores the original thread count.
    """
    with _lock:
        _saved_thread_counts.append(cv2.getNumThreads())
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _lock:
            cv2.setNumThreads(_saved_thread_counts.pop())
