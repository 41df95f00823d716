"""Thread-safe caches for the intermediate results of tasks."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_computed: bool = False
    value: Any = None


class LruCache:
    """A least-recently-used cache that computes each value once, while concurrent callers wait for it.

    Args:
        max_size: The number of values to keep.
        collect_garbage: Run the cycle collector after each eviction. Its own schedule counts objects, not
            bytes, so evicted values with reference cycles would otherwise keep many images alive.
    """

    def __init__(self, max_size: int, collect_garbage: bool = False) -> None:
        self._max_size = max_size
        self._collect_garbage = collect_garbage
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        entry = self._entries.get(key)
        return entry is not None and entry.is_computed

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as an empty cache."""
        return LruCache, (self._max_size, self._collect_garbage)

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self.lock_value(key, compute) as value:
            return value

    @contextmanager
    def lock_value(self, key: Hashable, compute: Callable[[], T]) -> Iterator[T]:
        """Yield the value under its own lock, for a value that is not thread-safe."""
        with self._lock:
            entry = self._entries.pop(key) if key in self._entries else _Entry()
            self._entries[key] = entry  # the most recently used is last
            is_full = len(self._entries) > self._max_size
            if is_full:
                del self._entries[next(iter(self._entries))]
        if is_full and self._collect_garbage:
            gc.collect()
        with entry.lock:
            if not entry.is_computed:
                entry.value, entry.is_computed = compute(), True
            yield entry.value


class TaskCache:
    """The expensive intermediate results for one image, which runs with other options can reuse.

    Args:
        max_size: The number of results to keep for each stage.
        collect_garbage: As for `LruCache`.
    """

    def __init__(self, max_size: int = 1, collect_garbage: bool = False) -> None:
        self.edge_maps = LruCache(max_size)
        self.selections = LruCache(max_size)
        self.sketchers = LruCache(max_size)
        self.outline_pipelines = LruCache(max_size, collect_garbage)
