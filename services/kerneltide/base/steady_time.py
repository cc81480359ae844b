"""A time that follows a clock, but not its brief leaps into the future.

Whatever expires by age goes by this, so that a clock which is wrong for a moment deletes nothing.
A real pause looks the same at first, so after one things expire up to an hour late.
"""

from typing import NamedTuple

#: A step ahead of more than this is a leap. It is believed once the clock has run on for as long.
LEAP_MS = 3_600_000


class SteadyTime(NamedTuple):
    time_ms: int = 0
    #: The first reading after a leap that is not yet believed, or 0.
    leap_ms: int = 0

    def after(self, reading_ms: int) -> "SteadyTime":
        time_ms, leap_ms = self
        if leap_ms and reading_ms >= leap_ms + LEAP_MS:
            time_ms, leap_ms = leap_ms + LEAP_MS, 0
        if reading_ms <= time_ms + LEAP_MS:
            return SteadyTime(reading_ms)
        return SteadyTime(time_ms, min(leap_ms or reading_ms, reading_ms))
