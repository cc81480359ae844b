"""Runs a function over items in forked processes, which need not import anything again."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from kerneltide.events.allocator import keep_freed_memory
from kerneltide.events.errors import KerneltideError

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

_work: Callable[[Any], Any]


def forked_map(
    work: Callable[[_Item], _Answer], items: Sequence[_Item], processes: int
) -> Iterator[_Answer]:
    """Yield the answers in the order of the items."""
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(processes, context, _start, (work,)) as pool:
        try:
            yield from pool.map(_call, items)
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            if isinstance(error, BrokenExecutor):
                raise KerneltideError(
                    "a worker process died, perhaps for lack of memory; try --processes 1"
                ) from None
            raise


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _call(item: Any) -> Any:
    return _work(item)
