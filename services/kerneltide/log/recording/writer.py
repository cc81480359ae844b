"""Writes a recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import fastavro
import msgspec

from kerneltide.base.atomic import atomic_output
from kerneltide.base.wording import counted
from kerneltide.log.recording.container import EMPTY_KEY, FORMAT_VERSION, VERSION_KEY
from kerneltide.log.recording.entry import Entry, RecordedMessage
from kerneltide.log.recording.selection import Selection
from kerneltide.wire.codec import codec_for


@dataclass
class Tally:
    messages: int = 0
    pulses: int = 0
    captures: set[str] = field(default_factory=set)

    def add(self, entry: Entry) -> None:
        self.messages += 1
        self.pulses += entry.node is not None
        if entry.capture:
            self.captures.add(entry.capture.id)

    def __str__(self) -> str:
        pulses = [counted(self.pulses, "pulse")] if self.pulses else []
        captures = counted(len(self.captures), "capture")
        return ", ".join([captures, *pulses, counted(self.messages, "message")])


def write_recording(path: Path, entries: Iterable[Entry], selection: Selection) -> Tally:
    """`path` appears whole or not at all."""
    tally = Tally()
    with atomic_output(path) as file:
        rows = _rows(entries, tally)
        first = next(rows, None)
        metadata = {
            VERSION_KEY: str(FORMAT_VERSION),
            EMPTY_KEY: "false" if first else "true",
            "kerneltide.selection": msgspec.json.encode(selection).decode(),
        }
        # Tables are compressed already. With a block for each row, a cut costs one row at most.
        fastavro.writer(
            file,
            codec_for(RecordedMessage).schema,
            chain([first] if first else [], rows),
            codec="null",
            sync_interval=1,
            metadata=metadata,
        )
    return tally


def _rows(entries: Iterable[Entry], tally: Tally) -> Iterator[dict[str, Any]]:
    for entry, following in pairwise(chain(entries, [None])):
        assert entry is not None
        tally.add(entry)
        yield entry.row(last=following is None)
