"""Runs a function over items in forked processes, which need not import anything again.

Each worker has a pipe of its own, so either end notices when the other dies. The standard pools
share one: they hang on a worker that dies while it answers, and outlive a parent that is killed.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from kerneltide.base.allocator import keep_freed_memory
from kerneltide.base.errors import KerneltideError

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

#: The parent acts on these, and ends its workers.
_PARENTS_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def forked_map(
    work: Callable[[_Item], _Answer], items: Sequence[_Item], processes: int
) -> Iterator[_Answer]:
    """Yield the answers in the order of the items."""
    with _workers(lambda index: work(items[index]), processes) as idle:
        busy: dict[Connection, int] = {}
        outcomes: dict[int, tuple[Any, Exception | None]] = {}
        waiting = iter(range(len(items)))
        for wanted in range(len(items)):
            while wanted not in outcomes:
                try:
                    while idle and (index := next(waiting, None)) is not None:
                        busy[pipe := idle.pop()] = index
                        pipe.send(index)
                    for pipe in cast(list[Connection], wait(busy)):
                        outcomes[busy.pop(pipe)] = pipe.recv()
                        idle.append(pipe)
                except (EOFError, OSError):
                    raise KerneltideError(
                        "a worker process died, perhaps for lack of memory; try --processes 1"
                    ) from None
            answer, error = outcomes.pop(wanted)
            if error:
                raise error
            yield answer


@contextmanager
def _workers(work: Callable[[int], object], count: int) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("fork")
    pipes: list[Connection] = []
    with ExitStack() as started:
        # Workers inherit the mask, so there is no moment at which Ctrl-C can reach them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PARENTS_SIGNALS)
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                pipes.append(started.enter_context(ours))
                worker = context.Process(target=_serve, args=(work, theirs, pipes), daemon=True)
                with theirs:
                    worker.start()
                started.callback(worker.join)
                started.callback(worker.kill)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield pipes


def _serve(work: Callable[[int], object], pipe: Connection, parents: list[Connection]) -> None:
    for inherited in parents:
        inherited.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    keep_freed_memory()
    with suppress(EOFError, OSError):
        while True:
            index = pipe.recv()
            try:
                pipe.send((work(index), None))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                pipe.send((None, error))
