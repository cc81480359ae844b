"""Reads a partition's messages beside the stage that owns it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.scan import scan
from kerneltide.wire import codec
from kerneltide.wire.parts import Assembler


def records(log: Log, partition: Partition, start: int, end: int) -> Iterator[Record]:
    return (item for item in scan(log, {partition: (start, end)}) if isinstance(item, Record))


def messages(found: Iterable[Record], assembler: Assembler) -> Iterator[tuple[object, Record]]:
    """Leave out what cannot be decoded: the stage has done so too, and has reported it."""
    for record in found:
        message = None
        with suppress(codec.WireError):
            whole = assembler.add(record.value, record.offset)
            message = codec.decode(whole) if whole else None
        if message is not None:
            yield message, record
