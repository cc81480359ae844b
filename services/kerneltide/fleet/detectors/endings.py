"""What a process's end means for its job, and how to say it."""

import re
from enum import IntEnum

from kerneltide.events.pulse import Ending
from kerneltide.fleet.detectors.failure_words import in_frame

#: What a user or a scheduler stops a job with, and what frameworks turn those signals into.
_CANCELS = {
    *("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "129", "130", "143"),
    *("KeyboardInterrupt", "SIGTERMException", "SignalException"),
}
_COLLECTIVE_ERRORS = ("DistBackendError", "DistNetworkError", "DistStoreError", "DistError")
#: A rank that gives up waiting has not been taken along by another's end.
_OWN_FAILURE = re.compile(r"(?i)memory|timed? ?out")
_MESSAGE_CHARACTERS = 200


class Fate(IntEnum):
    """Of two at the same moment, the lower is more likely to have caused the other."""

    FAILED = 0
    #: It vanished, or chose a status other than 0.
    UNEXPLAINED = 1
    CANCELLED = 2
    #: A collective failed, which is mostly because another rank had gone.
    BROKEN_COLLECTIVE = 3


def fate_of(ending: Ending) -> Fate:
    """For any end but a clean one."""
    name = ending.name.rpartition(".")[2]
    if name in _CANCELS:
        return Fate.CANCELLED
    if ending.how not in ("exception", "signal"):
        return Fate.UNEXPLAINED
    # Only errors of collectives and of memory come with a message.
    of_collective = name in _COLLECTIVE_ERRORS or (ending.how == "exception" and ending.message)
    is_own = not of_collective or _OWN_FAILURE.search(f"{name} {ending.message}")
    return Fate.FAILED if is_own else Fate.BROKEN_COLLECTIVE


def title_of(ending: Ending) -> str:
    """Such as "ValueError", "SIGSEGV" or "OutOfMemoryError: CUDA out of memory"."""
    if ending.how == "status":
        return f"exit status {ending.name}"
    message = " ".join(ending.message.split())[:_MESSAGE_CHARACTERS].rstrip(". ")
    return (ending.name or "an unknown cause") + f": {message}" * bool(message)


def what_happened(ending: Ending) -> str:
    """The rest of a sentence whose subject is the process."""
    frame, (_, colon, message) = in_frame(ending.stack), title_of(ending).partition(": ")
    if fate_of(ending) == Fate.CANCELLED:
        is_ctrl_c = ending.name in ("KeyboardInterrupt", "SIGINT")
        return f"got {'Ctrl-C' if is_ctrl_c else title_of(ending)}"
    if ending.how == "exception":
        return f"raised {ending.name}{frame}{colon}{message}"
    seen = f", last seen{frame}" * bool(frame)
    if ending.how == "signal":
        return f"died of {ending.name}{seen}{colon}{message}"
    if ending.how == "status":
        return f"exited with status {ending.name}"
    return f"vanished without saying why{seen}"
