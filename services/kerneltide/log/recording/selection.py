"""Which captures and pulses to record or replay."""

from typing import TYPE_CHECKING

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.base.wording import utc_text

if TYPE_CHECKING:  # It imports NumPy, which the help of a command does without.
    from kerneltide.events.capture import CaptureInfo, Source


class Selection(msgspec.Struct, frozen=True):
    """What reaches into [since, until) of event time, whole. None admits everything."""

    since_ns: int | None = None
    until_ns: int | None = None
    workload: str | None = None
    host: str | None = None
    rank: int | None = None
    #: Names and values, all of which it must have.
    labels: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        since_ns, until_ns = self.since_ns, self.until_ns
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise InputError(
                f"--since ({utc_text(since_ns)}) is not before --until ({utc_text(until_ns)})"
            )

    def admits(self, capture: "CaptureInfo") -> bool:
        return (
            self.admits_node(capture.source)
            and self.admits_process(capture.source, capture.labels)
            and self.overlaps(capture.start_ns, capture.end_ns)
        )

    def admits_node(self, source: "Source") -> bool:
        return self.workload in (None, source.workload) and self.host in (None, source.host)

    def admits_process(self, source: "Source", labels: dict[str, str]) -> bool:
        has_labels = all(labels.get(name) == value for name, value in self.labels)
        return has_labels and self.rank in (None, source.rank)

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        return (self.since_ns is None or end_ns >= self.since_ns) and (
            self.until_ns is None or start_ns < self.until_ns
        )
