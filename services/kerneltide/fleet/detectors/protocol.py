"""What a detector is. docs/extending.md has a worked example."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.context import Context
from kerneltide.fleet.drift.alarms import Slowdown

if TYPE_CHECKING:
    from kerneltide.fleet.state import Detection


@dataclass
class Detector:
    """Reports findings of one kind to `context.incidents`. Override the methods that you need.

    It is made afresh for each message, so whatever it must remember goes in `state`.
    """

    kind: ClassVar[str]
    context: Context
    state: "Detection"

    def on_summary(self, summary: Summary, position: int, until_ms: int) -> None:
        """A source's window number `position` has come. It counts as alive until `until_ms`."""

    def on_pulse(self, pulse: Pulse, until_ms: int) -> None:
        """A node's pulse has come, less any repeats. Its ranks count as alive until `until_ms`."""

    def on_slowdown(self, slowdown: Slowdown) -> None:
        """A series of this detector's kind is slower than its baseline or its peers."""

    def on_source_end(self, host: str, rank: int) -> None:
        """A source has said that it has finished."""

    def on_time(self, final: bool) -> None:
        """Log time has passed. With `final`, a backtest is ending and nothing more will come."""

    def knows(self, name: str) -> bool:
        """Tell whether `accept(name)` would change anything."""
        return False

    def accept(self, name: str) -> None:
        """A user has accepted what has this name as normal; "" stands for everything."""
