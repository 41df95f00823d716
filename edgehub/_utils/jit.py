"""Decorators that compile inner loops with numba, and cache the machine code on disk where possible."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from edgehub._utils import config
from edgehub._utils.console import log_info
from edgehub._utils.environment import hide_module

if config.is_cli_process:
    # numba imports scipy.linalg to probe for BLAS, which takes 0.2 s. No kernel here uses BLAS.
    with hide_module("scipy.linalg"):
        import_module("numba.np.arraymath")

inlined = njit(forceinline=True, _nrt=False)
"""Decorator for the helpers of a compiled loop. It disables reference counting, which would dominate."""


def compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` to cached machine code that releases the GIL.

    It may only call helpers in the same source file, as numba does not notice edits of other files.
    """
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # no cache directory is writable, so each process recompiles
        return njit(nogil=True)(function)


def compiled_with(*helpers: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `compiled`, for a function that calls `helpers` in other source files.

    A hash of the helpers' files is appended to the function's name, so that an edit invalidates the cache.
    """
    sources = b"".join(Path(inspect.getfile(inspect.unwrap(helper))).read_bytes() for helper in helpers)

    def compile_function(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
        return compiled(function)

    return compile_function


class _CompilationListener(event.Listener):
    """Logs one message, when the first of edgehub's functions is compiled."""

    once_lock = threading.Lock()  # acquired by the first compilation and never released

    def on_start(self, start_event: event.Event) -> None:
        module_name = start_event.data["dispatcher"].__module__
        if module_name.startswith("edgehub") and self.once_lock.acquire(blocking=False):
            log_info("compiling the inner loops; this takes some seconds, on the first run only")

    def on_end(self, end_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
