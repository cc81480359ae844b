"""Runs requests beside the stages, without starving them.

Python runs one thread at a time, so the stages lose whatever time requests take.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Answer = TypeVar("_Answer")

#: While the stages have work waiting, requests get this share of the time, after a first burst
#: that is enough to open a few views. benchmarks/clients.py measures what that leaves the stages.
_SHARE, _BURST_S = 0.15, 1.0
#: What a request costs outside its route: parsing it, a thread, and writing the answer.
_OVERHEAD_S = 0.002
#: Shorter than the time-outs of most proxies.
_WAIT_S = 25.0
_POLL_S = 0.25


class Busy(Exception):
    """A request has waited too long for its turn."""


class Allowance:
    """CPU time that requests may use. It is spent only while `stages_wait` is true."""

    def __init__(self, stages_wait: Callable[[], bool]) -> None:
        self._stages_wait = stages_wait
        self._left_s, self._counted_s = _BURST_S, time.monotonic()

    def spend(self, cpu_s: float) -> None:
        if self._stages_wait():
            self._left_s -= cpu_s + _OVERHEAD_S

    async def wait(self) -> None:
        while self._stages_wait() and (owed_s := -self._refilled_s()) > 0:
            await asyncio.sleep(min(owed_s / _SHARE, _POLL_S))

    def _refilled_s(self) -> float:
        earlier_s, self._counted_s = self._counted_s, time.monotonic()
        self._left_s = min(self._left_s + (self._counted_s - earlier_s) * _SHARE, _BURST_S)
        return self._left_s


class Lane:
    """So many requests at once. The others wait in order, and hold no thread meanwhile."""

    def __init__(self, at_once: int, allowance: Allowance | None = None) -> None:
        self._turns, self._allowance = asyncio.Semaphore(at_once), allowance

    async def run(self, work: Callable[[], _Answer]) -> _Answer:
        """Raises `Busy`. `work` must not raise."""
        try:
            await asyncio.wait_for(self._take_turn(), _WAIT_S)
        except TimeoutError:
            raise Busy from None
        done: Future[tuple[_Answer, float]] = Future()
        # A daemon, so that a request which waits for the log cannot hold up the service's end.
        threading.Thread(
            target=lambda: done.set_result((work(), time.thread_time())), daemon=True
        ).start()
        finished = asyncio.wrap_future(done)
        finished.add_done_callback(lambda _: self._end_turn(done.result()[1]))
        # The turn lasts as long as the work, even if the client leaves.
        return (await asyncio.shield(finished))[0]

    async def _take_turn(self) -> None:
        await self._turns.acquire()
        try:
            if self._allowance:
                await self._allowance.wait()
        except asyncio.CancelledError:
            self._turns.release()
            raise

    def _end_turn(self, cpu_s: float) -> None:
        self._turns.release()
        if self._allowance:
            self._allowance.spend(cpu_s)
