"""Runs PyTorch's profiler, and makes way for whatever the job begins that it would disturb.

A process has one profiler, and only the thread that started it can stop it: stopping one
that records other threads crashes PyTorch. So every call here is made on a thread of the job.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from kerneltide.agent.job import cupti, python_tracer, safe_point, torch_private
from kerneltide.agent.job.collectives import RecordedCollectives
from kerneltide.agent.job.harmless import harmless
from kerneltide.agent.job.status import CutShort

#: Set by Nsight Systems and rocprofv3, which hold the driver's only tracing hook.
_OUTER_PROFILERS = ("NSYS_PROFILING_SESSION_ID", "CUDA_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES")
#: What follows these would be hurt by a teardown of CUPTI, which outlasts the stop.
_NO_TEARDOWN = ("other_profiler", "graph_capture", "compilation")
#: How long the job's profiler waits for ours on another thread, which may be blocked for good.
_YIELD_WAIT_S = 2.0


class _Turn:
    """Whose turn it is to profile this process."""

    def __init__(self) -> None:
        self.ours: Recording | None = None
        self.theirs = False
        self.our_call = threading.local()


_turn = _Turn()


class Recording:
    """Made and stopped at safe points of one thread. Any thread may call `cut_short`."""

    def __init__(
        self, activities: list[str], cut_short: Callable[[CutShort], None], *, stacks: bool = False
    ) -> None:
        import torch

        self.thread, self.pid = threading.get_ident(), os.getpid()
        self.cut_short = cut_short
        self._annotation: Any = None
        self._module = torch.autograd.profiler
        self._device = next((name.lower() for name in activities if name != "CPU"), None)
        self.stacks = stacks and python_tracer.is_safe()
        self._profile: Any = torch_private.new_profile(self._device, stacks=self.stacks)
        torch_private.load().before_compiling(_before_compiling)
        cupti.finish_teardown()
        self._collectives = RecordedCollectives()
        #: Set once it records no more, and only waits for collectives to end.
        self.draining = False
        _ours(self._profile.__enter__)
        self._tracing = python_tracer.Tracing() if self.stacks else None
        self._open_annotations = torch_private.OpenAnnotations()
        #: Set if the job has started its profiler before this one could be stopped.
        self.overtaken = False
        _turn.ours = self

    @property
    def must_wait(self) -> bool:
        """Kineto has one session, and a stop would now end the job's."""
        return self.overtaken and _turn.theirs

    @property
    def displaced(self) -> bool:
        """A Python profiler of the job's has taken the place of the one that records stacks."""
        return bool(self._tracing and self._tracing.displaced)

    def mark_step(self, number: int | None) -> None:
        """End the step that is open, and open step `number`."""
        annotation, self._annotation = self._annotation, None
        if annotation:
            annotation.__exit__(None, None, None)
        if number is not None:
            self._annotation = self._module.record_function(f"ProfilerStep#{number}").__enter__()

    def drain(self, cut_short_by: CutShort | None) -> bool:
        """Return whether it may be stopped. If not, it records no more operators meanwhile."""
        if self._collectives.have_ended():
            return True
        if not (self.draining or self.overtaken):
            self.draining = True
            self.mark_step(None)
            if torch_private.stop_recording_operators():
                self._collectives.recording_stopped()
        if cut_short_by not in ("other_profiler", "exit"):
            return False
        deadline_s = time.monotonic() + _YIELD_WAIT_S
        while time.monotonic() < deadline_s:
            time.sleep(0.05)
            if self._collectives.have_ended():
                return True
        # The job's profiler would fail to start while ours is on.
        return cut_short_by == "other_profiler"

    def stop(self, cut_short_by: CutShort | None) -> None:
        """The profiler is off afterwards, whatever this raises."""
        import torch

        # PyTorch sets this to None where it finds no such device.
        device = getattr(self._profile, "use_device", None) or self._device_of_old_torch()
        tear_down = device == "cuda" and cut_short_by not in _NO_TEARDOWN
        try:
            self._open_annotations.close()
            self.mark_step(None)
            if self.overtaken:
                # Stopping without a session crashes PyTorch.
                _ours(torch_private.prepare_profile_again, self._profile)
            if device and not cut_short_by:
                # Kernels that have not finished would be left out.
                getattr(getattr(torch, device, None), "synchronize", bool)()
        finally:
            try:
                tracer = self._tracing.stopping() if self._tracing else nullcontext()
                with cupti.teardown() if tear_down else nullcontext(), tracer:
                    _ours(torch_private.stop_profile, self._profile)
            finally:
                _turn.ours = None

    def abandon(self) -> None:
        """Leave the profiler to end with its thread."""
        _turn.ours = None
        self._open_annotations.close()
        python_tracer.restore_getprofile()

    def export(self, path: Path) -> None:
        self._profile.export_chrome_trace(str(path))
        if not path.exists():
            path.with_name(path.name + ".tmp").unlink(missing_ok=True)
            raise OSError(f"{path}: PyTorch could not write the trace")

    def free(self) -> None:
        """Let go of the events now, so that the time this takes is counted in the pause."""
        self._profile = None

    def _device_of_old_torch(self) -> str | None:
        return "cuda" if getattr(self._profile, "use_cuda", False) else None


def is_taken() -> bool:
    outer = any(os.environ.get(name) for name in _OUTER_PROFILERS)
    return bool(outer or _turn.ours or _turn.theirs or torch_private.load().profiler_is_on())


@functools.cache
def watch_the_job() -> None:
    """From now on, hear of it before the job forks, captures a graph or starts a profiler."""
    torch_private.load().wrap_profiler_calls(_noticed)
    safe_point.watch(_make_way)


def _noticed(call: Callable[..., Any], starts: bool) -> Callable[..., Any]:
    private = torch_private.load()

    @functools.wraps(call)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        if getattr(_turn.our_call, "active", False):
            return call(*args, **kwargs)
        if starts:
            private.untraced(_hand_over)
        try:
            result = call(*args, **kwargs)
        except BaseException:
            _turn.theirs = False
            raise
        _turn.theirs = starts
        return result

    private.hide(noticed)
    return noticed


def _hand_over() -> None:
    with safe_point.switching():
        _turn.theirs = True
    _make_way("other_profiler")


def _before_compiling(*_: object) -> None:
    _make_way("compilation")


def _make_way(cause: CutShort) -> None:
    with harmless("stop the profiler"):
        recording = _turn.ours
        if recording and recording.pid == os.getpid():
            elsewhere = recording.thread != threading.get_ident()
            # A fork or a compilation on another thread does not meet our profiler.
            if not (elsewhere and cause in ("fork", "compilation")):
                recording.cut_short(cause)
            if cause == "other_profiler" and not recording.overtaken:
                if elsewhere and not safe_point.in_backward():
                    _wait_for_end_of(recording)
                with safe_point.switching():
                    recording.overtaken = True
        if cause in ("other_profiler", "graph_capture"):
            with safe_point.switching():
                if not safe_point.obstacle("cpu", announced=True):
                    cupti.finish_teardown()


def _wait_for_end_of(recording: Recording) -> None:
    deadline_s = time.monotonic() + _YIELD_WAIT_S
    while _turn.ours is recording and time.monotonic() < deadline_s:
        time.sleep(0.005)


def _ours(call: Callable[..., Any], *args: Any) -> None:
    _turn.our_call.active = True
    try:
        call(*args)
    finally:
        _turn.our_call.active = False
