"""Reads chosen records again, for state that was let go or lost in a restart."""

import time
from collections.abc import Iterable
from contextlib import closing

from kerneltide.log.protocol import Log, LogUnavailable, Partition, Record
from kerneltide.log.scan import STALL_TIMEOUT_S


def read_offsets(
    log: Log, wanted: Iterable[tuple[Partition, int]]
) -> dict[tuple[Partition, int], Record]:
    """Return the wanted records that the log still has, seeking over what lies between them."""
    found: dict[tuple[Partition, int], Record] = {}
    chosen: dict[Partition, set[int]] = {}
    for partition, offset in wanted:
        chosen.setdefault(partition, set()).add(offset)
    pending = {p: sorted(offsets, reverse=True) for p, offsets in chosen.items()}
    if not pending:
        return found
    with closing(log.reader()) as reader:
        for partition, offsets in pending.items():
            reader.seek(partition, offsets[-1])
        deadline = time.monotonic() + STALL_TIMEOUT_S
        while pending:
            polled = reader.poll(0.2)
            for record in polled.records:
                if record.offset in chosen[record.partition]:
                    found[record.partition, record.offset] = record
            made_anew = {e.partition for e in polled.expired if e.oldest < e.wanted}
            for partition, offsets in list(pending.items()):
                position = reader.position(partition)
                while offsets and offsets[-1] < position:
                    offsets.pop()
                if not offsets or partition in made_anew or reader.lag(partition) == 0:
                    reader.drop(partition)
                    del pending[partition]
                elif offsets[-1] > position:
                    reader.seek(partition, offsets[-1])
            if polled.records:
                deadline = time.monotonic() + STALL_TIMEOUT_S
            elif pending and time.monotonic() > deadline:
                raise LogUnavailable(f"{log.name} sent nothing for {STALL_TIMEOUT_S:.0f} s")
    return found
