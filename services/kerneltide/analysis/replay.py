"""Links a recording, or a range of the live topics, through the live linker's own core."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from kerneltide.events.delivery import Loss, undecodable
from kerneltide.events.losses import REASONS, Notice, notice
from kerneltide.events.pulse import Pulse
from kerneltide.events.window import Window
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import PartitionLinker
from kerneltide.log.location import LogLocation
from kerneltide.log.protocol import Log
from kerneltide.log.recording.entry import Entry, Progress
from kerneltide.log.recording.reader import read_recording
from kerneltide.log.recording.selection import Selection
from kerneltide.log.recording.topics import read_topics
from kerneltide.wire.errors import WireError


def opened(where: Path | LogLocation) -> AbstractContextManager[Path | Log]:
    return nullcontext(where) if isinstance(where, Path) else closing(where.open())


def name_of(source: Path | Log) -> str:
    return str(source) if isinstance(source, Path) else source.name


def read_entries(
    source: Path | Log, selection: Selection, notices: list[Notice], progress: Progress = None
) -> Iterator[Entry]:
    if isinstance(source, Path):
        return read_recording(source, selection, notices, progress)
    return read_topics(source, selection, notices, progress)


def replay_windows(
    source: Path | Log,
    selection: Selection,
    config: LinkerConfig,
    notices: list[Notice],
    progress: Progress = None,
) -> Iterator[Window]:
    """Yield each window of the selected captures once. Joins no group and writes nothing.

    A capture's windows come in order, but those of different captures interleave. `notices` is
    complete once the iterator is exhausted.
    """
    name = name_of(source)
    losses = Losses(name)
    dropped: Counter[str] = Counter()
    # A linker forgets a capture after a day, and adding partitions can give it to two linkers.
    next_index: dict[str, int] = {}
    for output in _link(read_entries(source, selection, notices, progress), config):
        if isinstance(output, Loss):
            losses.add(output)
        elif output.index == next_index.get(capture_id := output.capture.id, 0):
            next_index[capture_id] = -1 if output.last else output.index + 1
            if output.last:
                dropped.update(output.capture.bad_records)
            yield output
    # No reader is here to warn of what was dropped before the capture was published.
    notices += [notice(name, code, n) for code, n in sorted(dropped.items()) if code in REASONS]
    notices += losses.notices()


def _link(entries: Iterable[Entry], config: LinkerConfig) -> Iterator[Window | Loss]:
    linkers: dict[int, PartitionLinker] = defaultdict(lambda: PartitionLinker(config))
    for entry in entries:
        try:
            message = entry.unpack()
        except WireError as error:
            yield undecodable(entry.origin, error)
        else:
            if not isinstance(message, Pulse):
                yield from linkers[entry.origin.partition].add(message, entry.origin)
    for number in sorted(linkers):
        yield from linkers[number].finish()


class Losses:
    """Sums the losses that no window accounts for into one notice for each reason."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._counts: Counter[str] = Counter()
        self._first: dict[str, Loss] = {}

    def add(self, loss: Loss) -> None:
        self._counts[loss.reason] += loss.count
        self._first.setdefault(loss.reason, loss)

    def notices(self) -> list[Notice]:
        return [
            notice(self._where, reason, self._counts[reason], _whereabouts(loss))
            for reason, loss in self._first.items()
        ]


def _whereabouts(loss: Loss) -> str:
    origin = loss.origin
    cause = f": {loss.cause}" if loss.cause else ""
    return f"The first is at offset {origin.offset} of {origin.topic}/{origin.partition}{cause}."
