"""The settings on which the linker's output depends."""

from dataclasses import dataclass
from functools import cached_property

from kerneltide.base.errors import InputError
from kerneltide.events.vendors import Vendor
from kerneltide.linker.names import Names

SECOND_NS = 1_000_000_000
#: Keeps a sum of a timestamp and a few of these settings inside 64 bits.
LONGEST_NS = 366 * 86_400 * SECOND_NS


@dataclass(frozen=True, kw_only=True)
class LinkerConfig:
    window_ns: int = 60 * SECOND_NS
    #: How long after its launch a GPU event may start, and how long before it.
    retention_ns: int = 30 * SECOND_NS
    skew_ns: int = SECOND_NS
    #: Events of one side of one capture; those past it are shed as `over_limit`.
    max_events: int = 50_000_000
    #: A window with more events than this on one side is cut in time, since replaying an event
    #: takes several times the memory of holding it.
    max_window_events: int = 250_000
    #: The user's own rows and patterns, tried before the built-in ones.
    vendors: tuple[Vendor, ...] = ()
    step_patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1_000 <= self.window_ns <= LONGEST_NS:
            raise InputError("the window must be between 1us and 366d")
        if not (0 <= self.retention_ns <= LONGEST_NS and 0 <= self.skew_ns <= LONGEST_NS):
            raise InputError("launch retention and skew must be between 0s and 366d")
        if min(self.max_events, self.max_window_events) < 1:
            raise InputError("the limits on a capture's and a window's events must be at least 1")
        _ = self.names  # A bad pattern is refused now, not at the first capture.

    @cached_property
    def names(self) -> Names:
        return Names(self.vendors, self.step_patterns)
