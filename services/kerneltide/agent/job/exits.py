"""Runs a function when the process ends, also where multiprocessing skips `atexit`."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable


def at_exit(close: Callable[[], None]) -> None:
    atexit.register(close)
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, close, exitpriority=0)


def failing() -> bool:
    """Whether this thread is on its way out because of an error. Ctrl-C is none."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    error = sys.exc_info()[1] or uncaught
    return bool(error.code) if isinstance(error, SystemExit) else isinstance(error, Exception)
