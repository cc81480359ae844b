"""Why steps take longer, as alerts and `compare` both say it."""

from typing import Any

import msgspec


class Cause(msgspec.Struct, frozen=True):
    """One part of a change. The parts of a slowdown add up to it."""

    #: For a slowdown: "host", "gc", "checkpoint", "sync", "kernel", "communication", "copy" or
    #: "unexplained". Else the kind of its finding: "hang", "crash" or "memory".
    kind: str
    #: Such as `augment (data/load.py:88)`, or a kernel.
    name: str
    #: For each step.
    added_ns: int = 0
    #: Frames from the outermost.
    stack: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        added_us, stack = self.added_ns / 1000, list(self.stack)
        return {"kind": self.kind, "name": self.name, "added_us": added_us, "stack": stack}


class StackChange(msgspec.Struct, frozen=True):
    """A stack's time in each step, before a change and after it."""

    stack: tuple[str, ...]
    before_ns: int
    after_ns: int
