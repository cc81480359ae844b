"""The captures that killed a service. The control topic names them, for stages and replays."""

from contextlib import suppress

from kerneltide.events.delivery import Loss
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.scan import scan
from kerneltide.wire import codec

REASON = "set_aside"
_CONTROL = Partition("control", 0)


def read_set_aside(log: Log) -> dict[str, Loss]:
    """By capture id."""
    if not log.partitions("control"):
        return {}
    span = log.beginning_offsets([_CONTROL])[_CONTROL], log.end_offsets([_CONTROL])[_CONTROL]
    found = {}
    for record in scan(log, {_CONTROL: span}):
        with suppress(codec.WireError):
            if isinstance(record, Record) and codec.type_of(record.value) is Loss:
                loss = codec.decode_as(record.value, Loss)
                found[loss.capture_id] = loss
    return found
