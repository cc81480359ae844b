"""Tunes how a process gets and frees memory, where it makes the same arrays again and again."""

import ctypes
import gc
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES = 64 << 20
#: The most that glibc allows. Larger arrays go back to the system as soon as they are freed.
_LARGEST_KEPT_ARRAY_BYTES = 32 << 20


def keep_freed_memory() -> None:
    """Stop glibc from giving a window's working memory back, only to fault it in for the next."""
    is_tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP")) for name in os.environ)
    if (glibc := _glibc()) and not is_tuned:
        glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_ARRAY_BYTES)
        # Else each thread that has ever done large work keeps that much for itself.
        glibc.mallopt(_M_ARENA_MAX, 1)


def tidy_memory(second: int) -> None:
    """A process that runs for days calls this once a second.

    Python collects cycles by the number of objects, whatever their size, and the Kafka client
    leaves whole fetches in cycles of a few. And glibc keeps the holes between blocks that last.
    """
    if second % 60:
        gc.collect(0 if second % 5 else 1)
        return
    gc.collect()
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
