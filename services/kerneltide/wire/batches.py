"""Turns a capture into messages that a broker with default limits accepts."""

from collections.abc import Iterator

from msgspec.structs import replace

from kerneltide.base.errors import InputError
from kerneltide.events.batch import BATCH_EVENTS, Batch, Side, batches_of
from kerneltide.events.capture import Capture
from kerneltide.wire.codec import encode
from kerneltide.wire.parts import MAX_MESSAGE_BYTES

# Names that repeat a prefix compress so well that a small message could decode to a huge one.
_MAX_DICTIONARY_CHARACTERS = 8 * 2**20


def encode_capture(capture: Capture, rows: int = BATCH_EVENTS) -> Iterator[tuple[Side, bytes]]:
    for batch in batches_of(capture, rows):
        for message in _fitted(batch):
            yield batch.side, message


def _fitted(batch: Batch) -> Iterator[bytes]:
    events = batch.events.compact()
    batch = replace(batch, events=events)
    excess = sum(map(len, events.strings)) // _MAX_DICTIONARY_CHARACTERS
    if not excess or len(events) <= 1:
        message = encode(batch)
        if len(message) <= MAX_MESSAGE_BYTES:
            yield message
            return
        excess = len(message) // MAX_MESSAGE_BYTES
    if len(events) <= 1 and batch.details is not None:
        yield from _fitted(replace(batch, details=None))
        return
    if len(events) <= 1:
        raise InputError(
            f"one event with its capture's labels takes over {MAX_MESSAGE_BYTES} bytes;"
            " shorten its names"
        )
    for smaller in batch.split(-(-len(events) // (excess + 1))):
        yield from _fitted(smaller)
