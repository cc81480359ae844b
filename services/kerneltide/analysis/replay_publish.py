"""Publishes recorded messages again, for a set of services under another prefix."""

import time
from collections.abc import Iterable
from contextlib import closing

from kerneltide.analysis.replay import Losses
from kerneltide.events.delivery import undecodable
from kerneltide.log.protocol import Log
from kerneltide.log.recording.entry import Entry
from kerneltide.log.recording.writer import Tally
from kerneltide.wire.codec import WireError, encode


def republish(entries: Iterable[Entry], target: Log, speed: float | None, losses: Losses) -> Tally:
    """Keep the gaps between append times, divided by `speed`; None leaves no gaps."""
    tally = Tally()
    first: tuple[int, float] | None = None
    with closing(target.producer()) as producer:
        for entry in entries:
            try:
                message = entry.unpack()
            except WireError as error:
                losses.add(undecodable(entry.origin, error))
                continue
            if first is None:
                target.ensure_topics()
                first = entry.origin.time_ms, time.monotonic()
            due_at = first[1] + (entry.origin.time_ms - first[0]) / 1000 / speed if speed else 0.0
            if due_at > time.monotonic():
                producer.flush()
                _sleep_until(due_at)
            producer.send(message.side, encode(message), key=message.capture.source.key)
            tally.add(entry)
        producer.flush()
    return tally


def _sleep_until(due_at: float) -> None:
    while (left_s := due_at - time.monotonic()) > 0:
        time.sleep(min(left_s, 60.0))
