"""Keeps a stage's offsets and state in a compacted topic.

Each owner of a partition writes under keys of its own: a head, and chunks that hold the state's
larger pieces. So an evicted member that is still writing cannot damage its successor's
checkpoint, and a piece that has not changed is not written again. The next owner takes the whole
checkpoint that has read furthest, and deletes the others once its own is stored.

Offsets mean nothing in a topic that was deleted and made anew, so a head names its topics by id.
"""

import logging
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import msgspec

from kerneltide.base.errors import KerneltideError
from kerneltide.log.checks import no_such_topic
from kerneltide.log.protocol import Log, Partition, Producer, Record, TopicState
from kerneltide.log.scan import scan
from kerneltide.log.topics import Topic

VERSION = 1
_CHUNK_BYTES = 900_000
_INLINE_BYTES = 65_536
_HEAD = b"head"
_READS = 3

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    #: By topic, where to read on: at the first part of the oldest value that is not yet whole.
    resume: dict[str, int]
    #: By topic: every value that ends before this offset is in `pieces` and in the output.
    read_through: dict[str, int]
    pieces: list[bytes]
    #: Its writer was still at work. If it is the last checkpoint, that writer has probably died.
    working: bool = False


class _Versioned(msgspec.Struct):
    version: int


class _Head(_Versioned):
    resume: dict[str, int]
    read_through: dict[str, int]
    #: A piece itself, or the numbers of its chunks.
    pieces: list[bytes | list[int]]
    working: bool = False
    #: By topic. Version 0.1.0 stored none.
    topic_ids: dict[str, str] = {}


class _Found(NamedTuple):
    checkpoint: Checkpoint
    topic_ids: dict[str, str]
    written_ms: int


class Slot:
    """One owner's place for the checkpoints of one partition number."""

    def __init__(
        self, stage: str, number: int, partition: Partition, topics: Mapping[Topic, TopicState]
    ) -> None:
        self.partition = partition
        self._topic_ids: dict[str, str] = {name: state.id for name, state in topics.items()}
        #: The topics that were made anew after the chosen checkpoint. It reads them from 0.
        self.made_anew: list[str] = []
        self._prefix = f"{stage}/{number}/".encode()
        self._own_prefix = self._prefix + uuid.uuid4().hex[:16].encode() + b"/"
        self._stored: dict[bytes, list[int]] = {}
        self._next_chunk = 0
        self._keys: set[bytes] = set()
        self.size_bytes = 0

    def choose(
        self, values: Mapping[bytes, Record], made_anew: Callable[[_Found], list[str]]
    ) -> Checkpoint | None:
        """Pick the checkpoint to resume from, given the partition's newest records."""
        self._keys = {key for key in values if key.startswith(self._prefix)}
        found = [_assemble(key, values) for key in sorted(self._keys) if key.endswith(_HEAD)]
        whole = [(one.checkpoint, made_anew(one)) for one in found if one is not None]
        if not whole:
            return None

        def progress(candidate: tuple[Checkpoint, list[str]]) -> tuple[int, int, int]:
            offsets, stale = candidate[0].read_through, candidate[1]
            valid = sum(offset for topic, offset in offsets.items() if topic not in stale)
            return -len(stale), valid, sum(offsets.values())

        best, self.made_anew = max(whole, key=progress)
        starts = dict.fromkeys(self.made_anew, 0)
        return best._replace(resume=best.resume | starts, read_through=best.read_through | starts)

    def plan(self, checkpoint: Checkpoint) -> "_Write":
        chunks: dict[bytes, bytes] = {}
        stored: dict[bytes, list[int]] = {}
        pieces: list[bytes | list[int]] = []
        for position, piece in enumerate(checkpoint.pieces):
            if position == 0 and len(piece) <= _INLINE_BYTES:
                pieces.append(piece)
                continue
            stored[piece] = self._stored.get(piece) or self._chunked(piece, chunks)
            pieces.append(stored[piece])
        ids = {topic: self._topic_ids.get(topic, "") for topic in checkpoint.resume}
        head = _Head(
            VERSION, checkpoint.resume, checkpoint.read_through, pieces, checkpoint.working, ids
        )
        head_key = self._own_prefix + _HEAD
        live = {head_key, *(self._key(n) for numbers in stored.values() for n in numbers)}
        # Remembered before they are sent: a write that fails may leave some of them behind.
        self._keys |= live
        deletions = dict.fromkeys(sorted(self._keys - live), b"")
        self.size_bytes = sum(map(len, checkpoint.pieces))
        return _Write(self, (chunks, {head_key: msgspec.msgpack.encode(head)}, deletions), stored)

    def settle(self, write: "_Write") -> None:
        self._stored = write.stored
        self._keys -= write.phases[-1].keys()

    def forget_stored(self) -> None:
        self._stored = {}

    def _chunked(self, piece: bytes, chunks: dict[bytes, bytes]) -> list[int]:
        numbers = []
        for at in range(0, len(piece), _CHUNK_BYTES):
            numbers.append(self._next_chunk)
            chunks[self._key(self._next_chunk)] = piece[at : at + _CHUNK_BYTES]
            self._next_chunk += 1
        return numbers

    def _key(self, chunk: int) -> bytes:
        return self._own_prefix + b"%d" % chunk


class _Write(NamedTuple):
    slot: Slot
    #: Chunks, then the head, then deletions. Each is stored before the next is sent.
    phases: tuple[dict[bytes, bytes], ...]
    stored: dict[bytes, list[int]]


def load(
    log: Log, topic: Topic, stage: str, numbers: Iterable[int]
) -> dict[int, tuple[Slot, Checkpoint | None]]:
    topics = log.describe()
    if not (count := topics[topic].partitions):
        raise no_such_topic(log.prefix + topic)
    slots = {n: Slot(stage, n, Partition(topic, n % count), topics) for n in numbers}
    newest = _newest_records(log, {slot.partition for slot in slots.values()})
    return {
        n: (slot, slot.choose(newest[slot.partition], partial(_made_anew, log, topics, n)))
        for n, slot in slots.items()
    }


def store(producer: Producer, checkpoints: Sequence[tuple[Slot, Checkpoint]]) -> int:
    """Write checkpoints so that a crash at any point leaves a whole one. Returns bytes written."""
    writes = [slot.plan(checkpoint) for slot, checkpoint in checkpoints]
    for write in writes:
        # If this write fails half way, some of the chunks known so far may have been deleted.
        write.slot.forget_stored()
    written_bytes = 0
    for phase in zip(*(write.phases for write in writes), strict=True):
        for write, values in zip(writes, phase, strict=True):
            topic, number = write.slot.partition
            for key, value in values.items():
                producer.send(topic, value, key=key, partition=number)
                written_bytes += len(key) + len(value)
        if any(phase):
            producer.flush()
    for write in writes:
        write.slot.settle(write)
    return written_bytes


def _made_anew(
    log: Log, topics: Mapping[Topic, TopicState], number: int, found: _Found
) -> list[str]:
    """The topics that are no longer the ones that a checkpoint has read."""

    def is_new(topic: Topic, offset: int) -> bool:
        if topics[topic].id and found.topic_ids.get(topic):
            return topics[topic].id != found.topic_ids[topic]
        # Without ids: a record that it claims to have read is younger than the checkpoint.
        own = [Partition(topic, number)]
        (oldest,), (end,) = log.beginning_offsets(own).values(), log.end_offsets(own).values()
        (younger,) = log.offsets_for_time(own, found.written_ms + 1).values()
        return younger == oldest < min(offset, end)

    read = cast(dict[Topic, int], found.checkpoint.read_through)
    return [t for t, at in read.items() if at and number < topics[t].partitions and is_new(t, at)]


def _newest_records(log: Log, partitions: set[Partition]) -> dict[Partition, dict[bytes, Record]]:
    values: dict[Partition, dict[bytes, Record]] = {partition: {} for partition in partitions}
    starts = log.beginning_offsets(partitions)
    # The last owner may still be writing, and compaction may remove what its write replaces.
    for _ in range(_READS):
        ends = log.end_offsets(partitions)
        if ends == starts:
            break
        for record in scan(log, {p: (starts[p], ends[p]) for p in partitions}):
            if isinstance(record, Record) and record.key is not None:
                if record.value:
                    values[record.partition][record.key] = record
                else:
                    values[record.partition].pop(record.key, None)
        starts = ends
    return values


def _assemble(head_key: bytes, values: Mapping[bytes, Record]) -> _Found | None:
    name = head_key.decode(errors="replace")
    prefix = head_key.removesuffix(_HEAD)
    try:
        version = msgspec.msgpack.decode(values[head_key].value, type=_Versioned).version
        if version > VERSION:
            raise KerneltideError(
                f"checkpoint {name} has version {version} and this release reads up to"
                f" {VERSION}: upgrade kerneltide"
            )
        head = msgspec.msgpack.decode(values[head_key].value, type=_Head)
        pieces = [
            p if isinstance(p, bytes) else b"".join(values[prefix + b"%d" % n].value for n in p)
            for p in head.pieces
        ]
    except KeyError:
        logger.info("passing over a superseded checkpoint", extra={"key": name})
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        logger.warning("passing over a damaged checkpoint", extra={"key": name, "cause": error})
        return None
    checkpoint = Checkpoint(head.resume, head.read_through, pieces, head.working)
    return _Found(checkpoint, head.topic_ids, values[head_key].time_ms)
