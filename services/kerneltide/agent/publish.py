"""Puts captures on the raw topics."""

from kerneltide.events.capture import Capture, CaptureInfo, seal
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.log.protocol import Producer
from kerneltide.wire.batches import encode_capture


def publish_capture(producer: Producer, capture: Capture) -> None:
    """Queue a capture's batches. They are stored once the producer has been flushed."""
    key = capture.info.source.key
    for side, message in encode_capture(capture):
        producer.send(side, message, key=key)


def without_events(info: CaptureInfo) -> Capture:
    """Make a capture that only carries `info`, such as step times or a count of drops."""
    return seal(info, CpuEvents.of(), GpuEvents.of())
