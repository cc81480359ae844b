"""Why steps take longer, as alerts and `compare` both say it."""

from typing import Any

import msgspec

from kerneltide.base.names import shown_kernel

#: The names of the other kinds say what they are.
_WORDS = {
    "host": "host time in {}",
    "kernel": "GPU time in {}",
    "communication": "communication ({})",
    "copy": "copies ({})",
}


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

    @property
    def words(self) -> str:
        """What follows "94% of that is" in a sentence."""
        is_on_gpu = self.kind in ("kernel", "communication") and not self.stack
        name = shown_kernel(self.name) if is_on_gpu else self.name
        says_it_all = name == self.kind or name.startswith("waiting for ")
        return name if says_it_all else _WORDS.get(self.kind, "{}").format(name)

    def as_json(self) -> dict[str, Any]:
        added_us, stack = self.added_ns / 1000, list(self.stack)
        return {"kind": self.kind, "name": self.name, "added_us": added_us, "stack": stack}


class StackChange(msgspec.Struct, frozen=True):
    """A stack's time in each step, before a change and after it."""

    stack: tuple[str, ...]
    before_ns: int
    after_ns: int
