"""Whether a source or a workload is still reporting, in log time."""

import msgspec

from kerneltide.events.pulse import RankPulse
from kerneltide.events.status import NOT_CAPTURED, known
from kerneltide.events.summary import Summary

#: Captures that may go missing before a source counts as gone.
_MISSED_CAPTURES = 3


class Presence(msgspec.Struct, gc=False):
    last_ms: int = 0
    #: When the latest capture with events came, and the usual time between two of them.
    capture_ms: int = 0
    interval_ms: int = 0
    #: More is promised; or more was promised, and then the source said that it had finished.
    ongoing: bool = False
    ended: bool = False
    #: The reason in its latest report for taking no captures; empty if it gave none.
    not_captured: str = ""
    #: The pid in its latest pulse. Only pulses say whether that process goes on, as its last
    #: capture takes another way through the log and may arrive after its end.
    pulse_pid: int | None = None

    def note_pulse(self, own: RankPulse, now_ms: int) -> None:
        if self.ended:
            self.capture_ms = 0
        self.last_ms, self.pulse_pid = now_ms, own.source.pid
        self.ongoing, self.ended = own.ending is None, own.ending is not None
        self._note_reason(own.not_captured)

    def note(self, summary: Summary, now_ms: int) -> None:
        info = summary.capture
        self.last_ms = now_ms
        has_events = bool(info.events)
        if has_events and summary.index == 0:
            # Of ranks that are captured in rotation, only the first is in every round.
            if self.capture_ms and not self.ended and not (info.turn_ms and info.source.rank):
                self.interval_ms = max(now_ms - self.capture_ms, self.interval_ms * 3 // 4)
            self.capture_ms = now_ms
        reason = self.not_captured
        if info.source.pid != self.pulse_pid:
            self.ended = not info.ongoing and (self.ongoing or (self.ended and not has_events))
            self.ongoing = info.ongoing
            reason = reason if has_events else info.not_captured
        self._note_reason(reason)

    def _note_reason(self, reason: str) -> None:
        self.not_captured = reason and known(reason, NOT_CAPTURED)
        if self.not_captured:
            # Or a day's pause would pass for the usual interval, and delay the alert for silence.
            self.capture_ms = 0

    def until_ms(self, linger_ms: int) -> int:
        """When the source's series go, if nothing more comes."""
        expected_ms = 0 if self.ended else _MISSED_CAPTURES * self.interval_ms
        return self.last_ms + max(linger_ms, expected_ms)
