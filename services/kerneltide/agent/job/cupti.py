"""Tears CUPTI down after our captures, and only after ours.

Until it is torn down, CUPTI slows every launch. Kineto does that if TEARDOWN_CUPTI is 1 when a
profiler stops. It then works on a thread of its own and finishes in the next CUDA call, so a
profiler that starts meanwhile records no kernels.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kerneltide.agent.job.harmless import warn_once

_VARIABLE = "TEARDOWN_CUPTI"
#: Before this version, a teardown can crash a job that uses CUDA graphs.
_SAFE_CUDA = (12, 6)
#: What we allow Kineto's thread before that CUDA call, and again after it. It is a guess, not yet
#: measured on a GPU: too little empties the next profile, and too much delays its start.
_SETTLE_S = 0.2
_torn_down_s: list[float] = []


@contextmanager
def teardown() -> Iterator[None]:
    """Have a profiler that stops in this block tear CUPTI down, unless the user has chosen."""
    import torch

    cuda = torch.version.cuda
    ours = bool(cuda) and _VARIABLE not in os.environ and _is_safe(cuda)
    if ours:
        os.environ[_VARIABLE] = "1"
    try:
        yield
    finally:
        if os.environ.get(_VARIABLE) == "1":
            _torn_down_s[:] = [time.monotonic()]
        if ours:
            os.environ.pop(_VARIABLE, None)


def finish_teardown() -> None:
    """See the last teardown through. Call at a safe point, since it waits for the device."""
    import torch

    if _torn_down_s:
        left_s = _torn_down_s.pop() + _SETTLE_S - time.monotonic()
        time.sleep(max(left_s, 0))
        torch.cuda.synchronize()
        if left_s > 0:
            time.sleep(_SETTLE_S)


def _is_safe(cuda: str) -> bool:
    if tuple(map(int, cuda.split(".")[:2])) >= _SAFE_CUDA:
        return True
    warn_once(
        "teardown",
        f"on CUDA {cuda}, CUPTI may slow the job between captures; "
        "set TEARDOWN_CUPTI=1 if the job uses no CUDA graphs",
    )
    return False


os.register_at_fork(after_in_child=_torn_down_s.clear)
