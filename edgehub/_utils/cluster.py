"""Task submission to a cluster whose workers may run a different operating system."""

import io
import pickle
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import cloudpickle


class _PortablePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A WindowsPath cannot be instantiated on Linux, so the receiver constructs its native Path.
        return (Path, (value.as_posix(),)) if isinstance(value, Path) else super().reducer_override(value)


def serialise_object(value: object) -> bytes:
    """Pickle `value` with cloudpickle, so that any operating system can load the paths in it."""
    buffer = io.BytesIO()
    _PortablePickler(buffer).dump(value)
    return buffer.getvalue()


class PortableExecutor(Executor):
    """An executor wrapper that serialises each call with `serialise_object`."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self.executor.submit(_run_serialised_call, serialise_object((function, args, kwargs)))


def _run_serialised_call(payload: bytes) -> Any:
    function, args, kwargs = pickle.loads(payload)
    return function(*args, **kwargs)
