"""The pulses of recordings and of ranges of the log, in the order of their times."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import msgspec

from kerneltide.base.errors import KerneltideError
from kerneltide.events.pulse import Pulse
from kerneltide.fleet.repeats import Repeats
from kerneltide.log.recording.entry import Entry
from kerneltide.wire.codec import WireError, codec_for

#: Processes whose latest pulse is remembered, in order to tell a repeat.
_MAX_RUNS = 1_000_000


def in_time_order(entries: Iterable[Entry]) -> Iterator[Pulse]:
    """Yield each process's pulse once. They are sorted on disk, as a day can hold millions."""
    rows = (
        (entry.node.workload, entry.node.host, entry.content["time_ns"], _pack(entry.content))
        for entry in entries
        if entry.node
    )
    repeats = Repeats()
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE pulses (workload, host, time_ns, content)")
            db.executemany("INSERT INTO pulses VALUES (?, ?, ?, ?)", rows)
            order = "time_ns, workload, host, rowid"
            for (content,) in db.execute(f"SELECT content FROM pulses ORDER BY {order}"):
                with suppress(WireError):
                    pulse = codec_for(Pulse).from_record(_unpack(content))
                    if (pulse := repeats.unseen(pulse, 0, _MAX_RUNS)).ranks:
                        yield pulse
    except sqlite3.Error as error:
        raise KerneltideError(f"cannot sort pulses in the temporary folder: {error}") from None


_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode
