"""A small cache that is bounded in size and lets go of what nobody asks for."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Cache(Generic[_Value]):
    def __init__(self, limit: int, size_of: Callable[[_Value], int], idle_s: float) -> None:
        self._limit = limit
        self._size_of = size_of
        self._idle_s = idle_s
        #: Value, size and time of last use; the least recently used first.
        self._entries: OrderedDict[Hashable, tuple[_Value, int, float]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """`make` runs outside the lock, so two requests at once may both run it."""
        with self._lock:
            entry = self._entries.get(key)
        value = entry[0] if entry else make()
        size = entry[1] if entry else self._size_of(value)
        with self._lock:
            if size <= self._limit:
                self._entries[key] = value, size, time.monotonic()
                self._entries.move_to_end(key)
            while self.size > self._limit:
                self._entries.popitem(last=False)
        return value

    @property
    def size(self) -> int:
        return sum(size for _, size, _ in self._entries.values())

    def drop_idle(self) -> None:
        oldest_s = time.monotonic() - self._idle_s
        with self._lock:
            for key in [key for key, entry in self._entries.items() if entry[2] < oldest_s]:
                del self._entries[key]
