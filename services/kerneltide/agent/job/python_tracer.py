"""Keeps PyTorch's Python tracer, which records a capture's stacks, out of the job's way.

The tracer takes the profile function of every thread. It empties those slots when it stops,
whoever has them by then, and `sys.getprofile` shows an object of its own that cannot be put back.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kerneltide.agent.job import torch_private

#: The oldest that it was tried in. Earlier tracers swap into other threads' states while those
#: run, and some crash on a return whose call they missed.
_MIN_TORCH = (2, 13)
_getprofile = sys.getprofile


def is_safe() -> bool:
    """The trace function must be free too: before Python 3.12, it enforces the time limit."""
    free = sys.getprofile() is None and sys.gettrace() is None
    return free and sys.getprofile is _getprofile and torch_private.version() >= _MIN_TORCH


class Tracing:
    """Made just after the tracer has started, on the same thread."""

    def __init__(self) -> None:
        torch_private.load().hide(_jobs_profile, _is_tracer)
        sys.getprofile = _jobs_profile

    @property
    def displaced(self) -> bool:
        """Whether the job has set a profile function since, so that the stacks have a gap."""
        return not _is_tracer(_getprofile())

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """Give the job back a profile function that it has set, and that the stop takes away."""
        theirs = _jobs_profile()
        restore_getprofile()
        try:
            yield
        finally:
            if theirs is not None and _getprofile() is not theirs:
                # cProfile's cannot be called, and has a method for this.
                sys.setprofile(theirs) if callable(theirs) else theirs.enable()


def _is_tracer(profile: object) -> bool:
    return type(profile).__name__ == "TraceContext"


def _jobs_profile() -> Any:
    """Stands in for `sys.getprofile`. A job that put the tracer back would get a TypeError."""
    profile = _getprofile()
    return None if _is_tracer(profile) else profile


def restore_getprofile() -> None:
    if sys.getprofile is _jobs_profile:
        sys.getprofile = _getprofile


def _leave_child() -> None:
    """A fork on another thread leaves the capture running, and its child would trace for ever."""
    if sys.getprofile is _jobs_profile and _is_tracer(_getprofile()):
        sys.setprofile(None)
    restore_getprofile()


os.register_at_fork(after_in_child=_leave_child)
