"""Runs a function when the process ends, also where multiprocessing skips `atexit`."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable


def at_exit(close: Callable[[], None]) -> None:
    atexit.register(close)
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, close, exitpriority=0)
