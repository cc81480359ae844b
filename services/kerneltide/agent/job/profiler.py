"""Runs PyTorch's profiler, and yields it to the job's own.

A process has one profiler, and only the thread that started it can stop it: stopping one
that records other threads crashes PyTorch. So every call here is made on a thread of the job.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kerneltide.agent.job.harmless import harmless, warn_once

#: Set by Nsight Systems and rocprofv3, which hold the driver's only tracing hook.
_OUTER_PROFILERS = ("NSYS_PROFILING_SESSION_ID", "CUDA_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES")
_YIELD_WAIT_S = 10.0
_SAFE_TEARDOWN_CUDA = (12, 6)


class _Turn:
    """Whose turn it is to profile this process."""

    def __init__(self) -> None:
        self.ours: Recording | None = None
        self.theirs = False
        self.our_call = threading.local()
        self.watched = False


_turn = _Turn()


class Recording:
    """`give_up` ends the recording early, and is called on the thread that began it."""

    def __init__(self, activities: list[str], give_up: Callable[[], None]) -> None:
        import torch

        self.thread = threading.get_ident()
        self.give_up = give_up
        self.must_end = False
        self._annotation: Any = None
        self._module = torch.autograd.profiler
        device = next((name.lower() for name in activities if name != "CPU"), None)
        _prefer_teardown(torch.version.cuda if device else None)
        options = {"use_device": device} if device else {}
        self._profile: Any = self._module.profile(use_kineto=True, record_shapes=True, **options)
        _ours(self._profile.__enter__)
        _turn.ours = self

    def mark_step(self, number: int | None) -> None:
        """End the step that is open, and open step `number`."""
        annotation, self._annotation = self._annotation, None
        if annotation:
            annotation.__exit__(None, None, None)
        if number is not None:
            self._annotation = self._module.record_function(f"ProfilerStep#{number}").__enter__()

    def stop(self) -> None:
        try:
            self.mark_step(None)
        finally:
            try:
                _ours(self._profile.__exit__, None, None, None)
            finally:
                _turn.ours = None

    def export(self, path: Path) -> None:
        self._profile.export_chrome_trace(str(path))
        if not path.exists():
            path.with_name(path.name + ".tmp").unlink(missing_ok=True)
            raise OSError(f"{path}: PyTorch could not write the trace")

    def free(self) -> None:
        """Let go of the events now, so that the time this takes is counted in the pause."""
        self._profile = None


def is_taken() -> bool:
    import torch

    outer = any(os.environ.get(name) for name in _OUTER_PROFILERS)
    running = getattr(torch.autograd.profiler, "_is_profiler_enabled", False)
    return bool(
        outer or running or _turn.ours or _turn.theirs or torch.autograd._profiler_enabled()
    )


def watch_for_other_profilers() -> None:
    """Wrap the three calls that all of PyTorch's profilers make, warm-up included."""
    import torch

    if _turn.watched:
        return
    _turn.watched = True
    module = torch.autograd.profiler
    module._prepare_profiler = _noticed(module._prepare_profiler, taking=True)
    module._enable_profiler = _noticed(module._enable_profiler, taking=True)
    module._disable_profiler = _noticed(module._disable_profiler, taking=False)
    # A forked worker would inherit a running profiler that nobody stops.
    os.register_at_fork(before=_give_up_on_this_thread)


def _noticed(call: Callable[..., Any], *, taking: bool) -> Callable[..., Any]:
    @functools.wraps(call)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        if getattr(_turn.our_call, "active", False):
            return call(*args, **kwargs)
        if taking:
            _turn.theirs = True
            _make_way()
        try:
            result = call(*args, **kwargs)
        except BaseException:
            _turn.theirs = False
            raise
        _turn.theirs = taking
        return result

    return noticed


def _make_way() -> None:
    _give_up_on_this_thread()
    deadline_s = time.monotonic() + _YIELD_WAIT_S
    while (recording := _turn.ours) and time.monotonic() < deadline_s:
        recording.must_end = True
        time.sleep(0.005)


def _give_up_on_this_thread() -> None:
    recording = _turn.ours
    if recording and recording.thread == threading.get_ident():
        with harmless("stop the profiler"):
            recording.give_up()


def _ours(call: Callable[..., Any], *args: Any) -> None:
    _turn.our_call.active = True
    try:
        call(*args)
    finally:
        _turn.our_call.active = False


def _prefer_teardown(cuda_version: str | None) -> None:
    """CUPTI slows launches until it is torn down, which old versions cannot do beside graphs."""
    if not cuda_version or "TEARDOWN_CUPTI" in os.environ:
        return
    if tuple(map(int, cuda_version.split(".")[:2])) >= _SAFE_TEARDOWN_CUDA:
        os.environ["TEARDOWN_CUPTI"] = "1"
    else:
        warn_once(
            "teardown",
            f"on CUDA {cuda_version}, CUPTI may slow the job between captures; "
            "set TEARDOWN_CUPTI=1 if the job uses no CUDA graphs",
        )


class ModuleHook:
    """While it is on, calls `callback` on the job's thread before each `nn.Module` runs."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._handle: Any = None
        self._lock = threading.RLock()

    def turn(self, on: bool) -> None:
        if on == (self._handle is not None):
            return
        import torch

        def hook(*_: object) -> None:
            if not torch.compiler.is_compiling():
                self._callback()

        with self._lock:
            if on and not self._handle:
                self._handle = torch.nn.modules.module.register_module_forward_pre_hook(hook)
            elif self._handle and not on:
                self._handle.remove()
                self._handle = None
