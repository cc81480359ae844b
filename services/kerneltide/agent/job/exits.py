"""Runs a function when the process ends, and tells how it ends, with no signal handler."""

from __future__ import annotations

import atexit
import functools
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from kerneltide.agent.job import frames

_MAX_MESSAGE = 500
#: A process that is still there this long after `sys.exit` has caught that, as a rule.
_NOTE_LIFE_NS = 60 * 10**9
#: Errors whose text is the library's own. Any other may quote the user's data.
_TOLD_TYPES = ("OutOfMemoryError", "DistBackendError", "DistNetworkError", "DistStoreError")
_TOLD_TEXT = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory"
    r"|\[enforce fail at alloc_cpu\.cpp|DefaultCPUAllocator: |Unable to allocate [\d.]+ \wiB "
    r"|NCCL (error|communicator)|(\[Rank \d+\] )?Watchdog caught"
    r"|\[\S*gloo/\S+:\d+\] "
)
#: A path in such a text, as of the source file that raised it. Its last name stays.
_FOLDERS = re.compile(r"(?<![\w:/])(?:\.{0,2}/[\w.+@-]+)+/")

#: Fields of an `Ending`.
Ending = dict[str, Any]
#: What was noted on the way out, where Python forgets it before it runs `at_exit`'s functions.
_noted: list[Ending] = []


def at_exit(close: Callable[[], None]) -> None:
    """Also where multiprocessing skips `atexit`."""
    atexit.register(close)
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, close, exitpriority=0)


def leaving_with() -> BaseException | None:
    """The exception with which this thread is on its way out."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    return sys.exc_info()[1] or uncaught


def ending(since_ns: int) -> Ending:
    """How the job is ending. It has outlived an exit that it asked for before `since_ns`."""
    error = leaving_with()
    if isinstance(error, SystemExit):
        return _exit(error.code, error.__context__)
    if error:
        return _raised(error)
    since_ns = max(since_ns, time.time_ns() - _NOTE_LIFE_NS)
    return _noted[0] if _noted and _noted[0]["time_ns"] >= since_ns else _ending("clean")


def is_failure(found: Ending) -> bool:
    """Ctrl-C is none."""
    return bool(found["how"] != "clean" and found["name"] != "SIGINT")


def exiting() -> bool:
    """Whether the process is about to end, rather than only its agent."""
    return not threading.main_thread().is_alive() or "multiprocessing.util" in {
        frame.module for frame in frames.stack_of(sys._getframe())
    }


@functools.cache
def watch_exits(hide: Callable[..., None], untraced: Callable[..., Any]) -> None:
    """Hear of `sys.exit`, with which launchers and frameworks answer an exception."""
    leave = sys.exit

    @functools.wraps(leave)
    def exit(*status: Any) -> Any:
        untraced(_note, lambda: _exit(status[0] if status else None, sys.exc_info()[1]))
        return leave(*status)

    hide(exit)
    sys.exit = exit
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process() and sys.version_info >= (3, 12):
        # Such a child prints its exception, and has dropped it when it runs our function. The
        # one call that it makes in between is for its name.
        name = process.BaseProcess.name

        def named(own: object) -> Any:
            error = sys.exc_info()[1]
            if error and sys._getframe(1).f_code.co_name == "_bootstrap":
                _note(lambda: _raised(error))
            return name.fget(own)

        hide(named)
        process.BaseProcess.name = name.getter(named)


def children_statuses() -> dict[int, int]:
    """By pid, how the workers ended that a launcher is failing over. A signal is negative."""
    error = leaving_with()
    kind = type(error)
    if kind.__module__.startswith("torch.") and kind.__name__ == "ChildFailedError":
        return {one.pid: one.exitcode for one in vars(error)["failures"].values()}
    if kind.__module__.startswith("torch.") and kind.__name__ == "ProcessExitedException":
        # Older versions of PyTorch call it `pid`.
        pid = getattr(error, "error_pid", 0) or getattr(error, "pid", 0)
        return {pid: getattr(error, "exit_code", 0)}
    return {}


def _note(describe: Callable[[], Ending]) -> None:
    try:
        if threading.current_thread() is threading.main_thread():
            _noted[:] = [describe()]
    except Exception:
        _noted.clear()


def _exit(status: object, handled: BaseException | None) -> Ending:
    if status is None or (isinstance(status, int) and not status):
        return _ending("clean")
    # A shell's way to say that a signal ended it, which handlers copy.
    if type(status) is int and status - 128 in (signal.SIGINT, signal.SIGTERM):
        return _ending("signal", signal.Signals(status - 128).name)
    if handled and not isinstance(handled, SystemExit):
        return _raised(handled)
    return _ending("status", str(int(status)) if isinstance(status, int) else "1")


def _raised(error: BaseException) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        return _ending("signal", "SIGINT")
    kind = type(error)
    stack = [frames.described(*at) for at in traceback.walk_tb(error.__traceback__)]
    found = _ending("exception", frames.printable(kind.__name__))
    return found | {"message": _message(error), "stack": frames.spelled(stack)}


def _message(error: BaseException) -> str:
    kind = type(error)
    if not (kind.__module__.startswith(("torch", "numpy")) or kind in (RuntimeError, MemoryError)):
        return ""
    line = str(error).strip().partition("\n")[0]
    if kind.__name__ in _TOLD_TYPES or _TOLD_TEXT.match(line):
        return frames.printable(_FOLDERS.sub("", line), _MAX_MESSAGE)
    return ""


def _ending(how: str, name: str = "") -> Ending:
    return {"how": how, "name": name, "time_ns": time.time_ns()}
