"""Has the interpreter call us from another thread's Python code, as it would a debugger.

PyTorch knows nothing of a tap, so compiled code cannot depend on one. A tap is there only while a
visit is due. It calls `on_event(frame, callee, compiled)`: `callee` is the code or the built-in
that is about to be called, or None, and `compiled` says whether a compiled region is running.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Protocol

from kerneltide.agent.job import safe_point, torch_private
from kerneltide.agent.job.harmless import harmless

OnEvent = Callable[[FrameType, object, bool], None]


class Tap(Protocol):
    def watch_new_threads(self) -> None:
        """Make this thread, and those that start from now on, reachable by `attach(None)`."""

    def reaches_this_thread(self) -> bool: ...

    def attach(self, thread: int | None) -> None:
        """Report each line of `thread`, or with None each call on any thread."""

    def detach(self, *, everywhere: bool) -> None:
        """Spare this thread. `everywhere` says that no other is wanted either."""


def new_tap(on_event: OnEvent) -> Tap:
    return _MonitoringTap(on_event) if hasattr(sys, "monitoring") else _TracingTap(on_event)


def _reporter(on_event: OnEvent) -> Callable[[object], None]:
    """Return what a tap's callback calls with the callee."""
    private = torch_private.load()
    swap_compiler = private.swap_compiler

    def report(callee: object) -> None:
        compiler = swap_compiler(None)
        try:
            on_event(sys._getframe(2), callee, compiler is not None)
        finally:
            swap_compiler(compiler)

    private.hide(report)
    return report


class _MonitoringTap:
    """From Python 3.12. Events are turned on for code, whichever thread runs it."""

    #: Python sets the other ids aside for debuggers, coverage, profilers and optimizers.
    _TOOL_IDS = (4, 3)

    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self._api: Any = getattr(sys, "monitoring")  # noqa: B009
        self._tool: int | None = None
        self._tapped: set[CodeType] = set()

    def watch_new_threads(self) -> None:
        pass

    def reaches_this_thread(self) -> bool:
        return self._claim()

    def attach(self, thread: int | None) -> None:
        if not self._claim():
            return
        events = self._api.events
        if thread is None:
            # This one costs other code nothing, so it stays when a busy thread has been spared.
            codes, wanted = [sys.modules["torch"].nn.Module.__call__.__code__], events.PY_START
            self._api.set_events(self._tool, events.PY_START | events.CALL)
        else:
            stack = safe_point.frames(sys._current_frames().get(thread))
            codes, wanted = [frame.f_code for frame in stack], events.LINE | events.JUMP
        for code in codes:
            before = self._api.get_local_events(self._tool, code)
            self._api.set_local_events(self._tool, code, before | wanted)
            self._tapped.add(code)

    def detach(self, *, everywhere: bool) -> None:
        self._api.set_events(self._tool, 0)
        if everywhere:
            tapped, self._tapped = self._tapped, set()
            for code in list(tapped):
                self._api.set_local_events(self._tool, code, 0)

    def _claim(self) -> bool:
        if self._tool is None:
            self._tool = next((n for n in self._TOOL_IDS if not self._api.get_tool(n)), None)
            if self._tool is not None:
                self._register()
        return self._tool is not None

    def _register(self) -> None:
        report, events = _reporter(self._on_event), self._api.events
        callbacks: dict[int, Callable[..., None]] = {
            events.PY_START: lambda code, _offset: report(code),
            events.CALL: lambda _code, _offset, callee, _first: report(callee),
            events.LINE: lambda _code, _line: report(None),
            events.JUMP: lambda _code, _source, _target: report(None),
        }
        torch_private.load().hide(*callbacks.values())
        self._api.use_tool_id(self._tool, "kerneltide")
        for event, callback in callbacks.items():
            self._api.register_callback(self._tool, event, callback)


class _TracingTap:
    """For Python 3.9 to 3.11, where only the C API can trace another thread.

    A thread has a slot for a profile function and one for a trace function. We use a slot only
    while it is empty, so cProfile, coverage and debuggers keep theirs.
    """

    #: PyTrace_CALL and PyTrace_C_CALL.
    _CALL, _C_CALL = 0, 4

    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self._report: Callable[[object], None] | None = None
        self._api: _ThreadStates | None = None
        #: The address of each thread's state. A thread takes its own out before Python frees it.
        self._states: dict[int, int] = {}
        self._lock = threading.RLock()
        self._life = threading.local()
        self._for_any_thread = False
        os.register_at_fork(after_in_child=self._after_fork)

    def watch_new_threads(self) -> None:
        self._enrol()
        if not getattr(threading, "_profile_hook", None):
            threading.setprofile(self._on_new_thread)

    def reaches_this_thread(self) -> bool:
        self._enrol()
        return any(slot is None or slot is self for slot in (sys.getprofile(), sys.gettrace()))

    def attach(self, thread: int | None) -> None:
        if not self._report:
            torch_private.load().hide(self.__setitem__, self.__delitem__, self.__call__)
            self._report = _reporter(self._on_event)
        self._for_any_thread |= thread is None
        with self._lock:
            for ident, state in list(self._states.items()):
                if self._api and thread in (None, ident):
                    self._api.fill_empty_slots(state, self, lines=thread is not None)

    def detach(self, *, everywhere: bool) -> None:
        self._for_any_thread &= not everywhere
        if sys.getprofile() is self:
            sys.setprofile(None)
        if sys.gettrace() is self:
            sys.settrace(None)

    def __setitem__(self, key: slice, argument: object) -> None:
        """Python calls this for an event. `_ThreadStates` says why it has this form."""
        what = key.stop & 0xFF
        callee = argument if what == self._C_CALL else None
        if self._report:
            self._report(sys._getframe(1).f_code if what == self._CALL else callee)

    def __delitem__(self, key: slice) -> None:
        """And this for an event without an argument, such as a return by an exception."""

    def __call__(self, *_: object) -> None:
        """The job has saved us from `sys.gettrace` or `sys.getprofile`, and put us back."""
        torch_private.load().untraced(lambda: self.detach(everywhere=False))

    def _on_new_thread(self, *_: object) -> None:
        sys.setprofile(None)
        with harmless("watch a thread"):
            self._enrol()
            if self._for_any_thread and self._api:
                self._api.fill_empty_slots(self._api.current(), self, lines=False)

    def _enrol(self) -> None:
        if not hasattr(self._life, "mark"):
            self._api = self._api or _ThreadStates()
            self._life.mark = threading.Event()
            thread = threading.get_ident()
            weakref.finalize(self._life.mark, self._leave, thread, os.getpid()).atexit = False
            self._states[thread] = self._api.current()

    def _leave(self, thread: int, pid: int) -> None:
        if pid == os.getpid():
            with self._lock:
                self._states.pop(thread, None)

    def _after_fork(self) -> None:
        self._states, self._lock, self._life = {}, threading.RLock(), threading.local()


class _ThreadStates:
    """The part of the C API that `_TracingTap` needs. These Python versions no longer change.

    Python wants a C function `int f(object, frame, int what, argument)`. The one behind
    `sys.settrace` writes a frame's variables back afterwards, which can undo another thread's
    assignment, and one made by ctypes swallows Ctrl-C. `PySequence_SetSlice` takes the same
    arguments and does neither: it runs `object[frame:what] = argument`.
    """

    #: In words from the start of a PyThreadState: c_profilefunc. c_tracefunc is the next.
    _PROFILE_SLOT = {(3, 9): 7, (3, 10): 7, (3, 11): 8}  # noqa: RUF012

    def __init__(self) -> None:
        import ctypes

        api, self._word = ctypes.pythonapi, ctypes.c_void_p
        if ctypes.sizeof(self._word) != 8 or sys.implementation.name != "cpython":
            raise RuntimeError("before Python 3.12, captures need a 64-bit CPython")
        self._offset = 8 * self._PROFILE_SLOT[sys.version_info[:2]]
        setter = ctypes.PYFUNCTYPE(ctypes.c_int, self._word, self._word, ctypes.py_object)
        self._setters = [setter((f"_PyEval_Set{name}", api)) for name in ("Profile", "Trace")]
        self._function = ctypes.cast(api["PySequence_SetSlice"], self._word)
        self.current: Callable[[], int] = ctypes.PYFUNCTYPE(self._word)(("PyThreadState_Get", api))

    def fill_empty_slots(self, state: int, tap: object, *, lines: bool) -> None:
        for slot, fill in enumerate(self._setters if lines else self._setters[:1]):
            if not self._word.from_address(state + self._offset + 8 * slot).value:
                fill(state, self._function, tap)
