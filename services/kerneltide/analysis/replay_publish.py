"""Publishes recorded messages again, for a set of services under another prefix."""

import time
from contextlib import closing

from kerneltide.analysis.replay import Losses, name_of, opened, read_entries
from kerneltide.analysis.sources import Input
from kerneltide.events.delivery import undecodable
from kerneltide.events.losses import Notice
from kerneltide.events.pulse import Pulse
from kerneltide.log.protocol import Log
from kerneltide.log.recording.entry import Progress
from kerneltide.log.recording.writer import Tally
from kerneltide.wire.codec import WireError, encode


def republish(
    source: Input,
    target: Log,
    speed: float | None,
    notices: list[Notice],
    progress: Progress = None,
) -> Tally:
    """Keep the gaps between append times, divided by `speed`; None leaves no gaps."""
    tally = Tally()
    first: tuple[int, float] | None = None
    with opened(source.where) as where, closing(target.producer()) as producer:
        losses = Losses(name_of(where))
        for entry in read_entries(where, source.selection, notices, progress):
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
            if isinstance(message, Pulse):
                producer.send("cpu", encode(message), key=message.key)
            else:
                producer.send(message.side, encode(message), key=message.capture.source.key)
            tally.add(entry)
        producer.flush()
    notices += losses.notices()
    return tally


def _sleep_until(due_at: float) -> None:
    while (left_s := due_at - time.monotonic()) > 0:
        time.sleep(min(left_s, 60.0))
