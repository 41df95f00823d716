"""Temporary changes to environment variables and `sys.modules`, for use while a library is imported."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def override_environment(**variables: str) -> Iterator[None]:
    """Set environment variables for the block. On exit, restore them and remove any that the block added."""
    with _lock:
        original = dict(os.environ)
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in os.environ.keys() - original.keys():
                del os.environ[name]
            os.environ.update({name: original[name] for name in variables if name in original})


@contextmanager
def hide_module(name: str) -> Iterator[None]:
    """Make the import of module `name` fail in the block, unless it has already been imported."""
    with _lock:
        is_hidden = sys.modules.setdefault(name, None) is None  # type: ignore[arg-type]
        try:
            yield
        finally:
            if is_hidden:
                del sys.modules[name]
