"""Order-preserving parallel maps with bounded memory, on local threads or on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

from edgehub._utils.config import get_configured_thread_count
from edgehub._utils.environment import override_environment
from edgehub._utils.extras import require_extra
from edgehub.errors import UnavailableError, format_error, format_parameter

T = TypeVar("T")
R = TypeVar("R")

_MAX_PENDING_PER_WORKER = 3
_CONNECT_TIMEOUT_SECONDS = 10
_MMAP_THRESHOLD_BYTES = 30 << 20

_thread_state = threading.local()


def get_thread_count() -> int:
    """Return the configured number of threads, or else the number of cores that this process may use."""
    return get_configured_thread_count() or _count_usable_cores()


@cache
def _count_usable_cores() -> int:
    with override_environment():  # importing joblib sets environment variables
        import joblib

    return joblib.cpu_count()  # respects the affinity mask and a container's CPU quota


@dataclass(frozen=True)
class WorkerPool:
    """An executor with its number of workers. Only a pool of local threads has a `cancel_event`."""

    executor: Executor
    worker_count: int
    cancel_event: threading.Event | None = None

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` in input order, submitting only a few items ahead of the consumer."""
        pending: deque[Future[R]] = deque()
        task = partial(_run_cancellable_task, self.cancel_event, function) if self.cancel_event else function
        try:
            for item in items:
                pending.append(self.executor.submit(task, item))
                if len(pending) > _MAX_PENDING_PER_WORKER * self.worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


@contextmanager
def open_pool(cluster: str | None = None) -> Iterator[WorkerPool]:
    """Open a pool of local threads, or connect to the Dask scheduler at the address `cluster`."""
    if cluster is None:
        _raise_mmap_threshold()
        with _open_thread_pool() as pool:
            yield pool
        return
    require_extra("cluster", format_parameter("cluster"))
    from distributed import Client

    try:
        client = Client(cluster, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(f"no Dask scheduler at {cluster}: {format_error(error)}") from error
    with client:
        from edgehub._utils.cluster import PortableExecutor

        worker_count = max(2, sum(client.nthreads().values()))
        yield WorkerPool(PortableExecutor(client.get_executor(pure=False)), worker_count)


@contextmanager
def _open_thread_pool() -> Iterator[WorkerPool]:
    """Open a thread pool that does not wait for its running tasks after an exception or Ctrl-C."""
    thread_count = get_thread_count()
    executor = ThreadPoolExecutor(thread_count)
    cancel_event = threading.Event()
    has_succeeded = False
    try:
        yield WorkerPool(executor, thread_count, cancel_event)
        has_succeeded = True
    finally:
        cancel_event.set()
        executor.shutdown(wait=has_succeeded, cancel_futures=True)


def raise_if_cancelled() -> None:
    """Raise CancelledError if the current thread's pool has been closed. Long tasks call this regularly."""
    cancel_event = getattr(_thread_state, "cancel_event", None)
    if cancel_event and cancel_event.is_set():
        raise CancelledError


def _run_cancellable_task(cancel_event: threading.Event, function: Callable[[T], R], item: T) -> R:
    _thread_state.cancel_event = cancel_event
    return function(item)


@cache
def _raise_mmap_threshold() -> None:
    """Free one large block, after which glibc reuses image-sized blocks instead of mapping each one."""
    bytes(_MMAP_THRESHOLD_BYTES)


def iter_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of `batch_size` items. The last list may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield batch


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each item in input order, computed on `get_thread_count()` threads."""
    with open_pool() as pool:
        yield from pool.map(function, items)


def prefetch_items(items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, while a background thread produces the next item."""
    iterator, sentinel = iter(items), object()
    with ThreadPoolExecutor(1) as executor:
        next_item: Future[Any] = executor.submit(next, iterator, sentinel)
        while (item := next_item.result()) is not sentinel:
            next_item = executor.submit(next, iterator, sentinel)
            yield item
