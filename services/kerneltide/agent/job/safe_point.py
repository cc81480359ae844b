"""The one rule for where the profiler may be started or stopped.

A thread is at a safe point unless one of these is under way:

backward        PyTorch restores the thread's profiler after each node, so a start is lost and a
                stop is undone. Either ends in a segmentation fault.
graph_capture   On any thread. Stopping waits for the device, which ruins the graph.
fork            On any thread. The child would inherit the profiler's locks.
compilation     The compiler runs the model on fake tensors, and may record what we call.
open_event      The start of a collective or of a `record_function` block. Its end would be
                written to the recording, freed or not.
profiler        The job's own, where it has overtaken ours: see `Recording.must_wait`.

A stop also waits for the gloo collectives that began in the recording: see `Recording.drain`.

The job tells us before it forks, compiles or captures a graph. That moment is still safe, and a
running capture ends there.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Literal

from kerneltide.agent.job import torch_private
from kerneltide.agent.job.status import CutShort

Obstacle = Literal["", "backward", "graph_capture", "fork", "compilation", "open_event", "profiler"]
#: The longest that a thread of the job waits for another to start or stop the profiler.
_WAIT_S = 10.0


class _UnderWay:
    def __init__(self) -> None:
        #: Held while the profiler is started or stopped, and while the sets below grow.
        self.switching = threading.RLock()
        self.holders: list[int] = []
        self.forking_threads: set[int] = set()
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()


_now = _UnderWay()


def obstacle(device: str, *, announced: bool = False) -> Obstacle:
    """Say what keeps this thread from being at a safe point.

    `announced` means that the job has just told us of what it is about to begin.
    """
    if in_backward():
        return "backward"
    if _now.graphs or _stream_is_capturing(device):
        return "graph_capture"
    if _now.forking_threads:
        return "fork"
    if announced:
        return ""
    entering_block = sys.modules["torch"].autograd.profiler.record_function.__enter__.__code__
    for frame in frames(sys._getframe(1)):
        module = frame.f_globals.get("__name__")
        if module in torch_private.COMPILER_MODULES:
            return "compilation"
        if module in torch_private.COLLECTIVE_MODULES or frame.f_code is entering_block:
            return "open_event"
    return ""


@contextmanager
def held(device: str, *, announced: bool = False) -> Iterator[Obstacle]:
    """Like `obstacle`, but no other thread can begin one until the block ends."""
    with switching():
        yield obstacle(device, announced=announced)


@contextmanager
def switching() -> Iterator[None]:
    lock = _now.switching
    thread = threading.get_ident()
    _now.holders.append(thread)
    locked = False
    try:
        locked = lock.acquire(timeout=_WAIT_S)
        yield
    finally:
        if locked:
            lock.release()
        _now.holders.remove(thread)


def is_held_here() -> bool:
    """A visit can come in the middle of the agent's own code, and must let that finish."""
    return threading.get_ident() in _now.holders


def in_backward() -> bool:
    return torch_private.load().graph_task_id() != -1


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def watch(make_way: Callable[[CutShort], None]) -> None:
    """From now on, call `make_way` before each fork and graph capture."""
    import torch

    private = torch_private.load()

    def announce_fork() -> None:
        make_way("fork")
        with switching():
            _now.forking_threads.add(threading.get_ident())

    def announce_graph(graph: object) -> None:
        make_way("graph_capture")
        with switching():
            _now.graphs.add(graph)

    os.register_at_fork(
        before=functools.partial(private.untraced, announce_fork),
        after_in_parent=functools.partial(private.untraced, _after_fork),
        after_in_child=functools.partial(private.untraced, _now.__init__),  # type: ignore[misc]
    )
    for runtime, name in (("cuda", "CUDAGraph"), ("xpu", "XPUGraph")):
        if kind := getattr(getattr(torch, runtime, None), name, None):
            _watch_graphs(kind, announce_graph)


def _after_fork() -> None:
    _now.forking_threads.discard(threading.get_ident())


def _watch_graphs(kind: Any, announce: Callable[[object], None]) -> None:
    private, begin, end = torch_private.load(), kind.capture_begin, kind.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: object, *args: Any, **kwargs: Any) -> Any:
        private.untraced(announce, graph)
        try:
            return begin(graph, *args, **kwargs)
        except BaseException:
            private.untraced(_now.graphs.discard, graph)
            raise

    @functools.wraps(end)
    def capture_end(graph: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(graph, *args, **kwargs)
        finally:
            private.untraced(_now.graphs.discard, graph)

    private.hide(capture_begin, capture_end)
    kind.capture_begin, kind.capture_end = capture_begin, capture_end


def _stream_is_capturing(device: str) -> bool:
    """Finds a capture that was begun without PyTorch's class, if it is on this thread's stream."""
    runtime = getattr(sys.modules["torch"], device, None)
    # A PyTorch that was built without the device raises.
    with suppress(RuntimeError):
        return bool(getattr(runtime, "is_current_stream_capturing", bool)())
    return False
