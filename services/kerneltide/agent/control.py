"""Follows the control topic: the pauses that are in force, and each new capture request."""

import logging
import time
from contextlib import closing
from typing import NamedTuple

from kerneltide.agent.job.pauses import FLEET
from kerneltide.base.errors import InputError
from kerneltide.base.steady_time import LEAP_MS
from kerneltide.events.control import PAUSE_MS, CaptureRequest, FollowUp, Pause
from kerneltide.log.protocol import Log, LogError, Partition, Reader, Record
from kerneltide.log.scan import scan
from kerneltide.wire.codec import decode
from kerneltide.wire.errors import WireError

CONTROL = Partition("control", 0)
#: Every job reads the list of pauses, so it is bounded. The fleet stage's default limit on
#: workloads is the same.
MAX_PAUSED_WORKLOADS = 1000
_logger = logging.getLogger(__name__)


class OpenRequest(NamedTuple):
    request: CaptureRequest | FollowUp
    expires_ms: int


class ControlFeed:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._reader: Reader | None = None
        #: When each pause ends, by workload; 0 for one that is resumed while the fleet is paused.
        #: None until the topic has been read to its end.
        self.until_ms: dict[str, int] | None = None

    def poll(self, timeout_s: float) -> list[OpenRequest]:
        """Return the requests that are new. Raises `LogError`, and can then be called again."""
        try:
            if self._reader:
                return self._take(list(self._reader.poll(timeout_s).records), self.until_ms or {})
            requests, end = self.catch_up()
            self._reader = self._log.reader()
            self._reader.seek(CONTROL, end)
        except LogError:
            self.close()
            raise
        return requests

    def catch_up(self) -> tuple[list[OpenRequest], int]:
        """Read all that may still be in force. Return its requests, and the offset after it."""
        start = self._log.offsets_for_time([CONTROL], _now_ms() - PAUSE_MS)[CONTROL]
        end = self._log.end_offsets([CONTROL])[CONTROL]
        records = [r for r in scan(self._log, {CONTROL: (start, end)}) if isinstance(r, Record)]
        return self._take(records, {}, live=False), end

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _take(
        self, records: list[Record], until_ms: dict[str, int], *, live: bool = True
    ) -> list[OpenRequest]:
        requests = []
        for record, time_ms in zip(records, _believed_times_ms(records), strict=True):
            try:
                message = decode(record.value)
                if isinstance(message, Pause):
                    until_ms = after(until_ms, message, time_ms)
                elif isinstance(message, CaptureRequest | FollowUp):
                    message.check()
                    # Otherwise its age is unknown, and every new shipper would act on it.
                    if live or time_ms == record.time_ms:
                        requests.append(OpenRequest(message, time_ms + message.ttl_ms))
            except (InputError, WireError) as error:
                _logger.warning("ignored the request at offset %d: %s", record.offset, error)
        self.until_ms = until_ms
        return [found for found in requests if found.expires_ms > _now_ms()]


def _believed_times_ms(records: list[Record]) -> list[int]:
    """Their append times. One that lies far ahead of the next, or of now, gives way to that."""
    times_ms = [_now_ms()]
    for record in reversed(records):
        is_ahead = record.time_ms > times_ms[-1] + LEAP_MS
        times_ms.append(times_ms[-1] if is_ahead else record.time_ms)
    return times_ms[:0:-1]


def after(until_ms: dict[str, int], pause: Pause, time_ms: int) -> dict[str, int]:
    """Return the pauses after one more message. The latest that concerns a workload decides."""
    pause.check()
    entry = {pause.workload: time_ms + PAUSE_MS if pause.paused else 0}
    merged = entry if pause.workload == FLEET else until_ms | entry
    fleet_is_paused = merged.get(FLEET, 0) > time_ms
    kept = {name: end_ms for name, end_ms in merged.items() if end_ms > time_ms or fleet_is_paused}
    if len(kept.keys() - {FLEET}) > MAX_PAUSED_WORKLOADS:
        raise InputError(
            f"at most {MAX_PAUSED_WORKLOADS:,} workloads can be paused or resumed by name; "
            "leave out --workload to do so for all"
        )
    return kept


def read_pauses(log: Log) -> dict[str, int]:
    with closing(ControlFeed(log)) as feed:
        feed.catch_up()
        return feed.until_ms or {}


def _now_ms() -> int:
    return time.time_ns() // 10**6
