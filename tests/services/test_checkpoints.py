"""The stored form of a checkpoint, under crashes and with two writers."""

import random
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from kerneltide.base.errors import KerneltideError
from kerneltide.linker import checkpoint as linker_checkpoint
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import PartitionLinker
from kerneltide.log.consume.checkpoint import Checkpoint, load, store
from kerneltide.log.protocol import LogUnavailable, Partition
from tests.support.logs import append, latest_values

PARTITION = Partition("checkpoints", 0)
FROZEN = Path(__file__).parent.parent / "frozen" / "checkpoint-v1.msgpack"


def at(offset, *pieces):
    return Checkpoint({"cpu": offset}, {"cpu": offset}, list(pieces))


def take_over(log):
    return load(log, "checkpoints", "linker", [0])[0]


def write(log, slot, checkpoint):
    with closing(log.producer()) as producer:
        return store(producer, [(slot, checkpoint)])


class FailingProducer:
    """Stores each record at once, and fails after a number of them."""

    def __init__(self, log, records):
        self.log, self.records = log, records

    def send(self, topic, value, *, key, partition):
        if not self.records:
            raise LogUnavailable("gone")
        self.records -= 1
        append(self.log, Partition(topic, partition), value, key=key)

    def flush(self):
        pass


def test_a_large_state_comes_back_and_an_unchanged_piece_is_written_once(log):
    large = random.Random(0).randbytes(2_500_000)
    slot, nothing = take_over(log)
    assert nothing is None
    assert write(log, slot, at(1, b"a", large, b"")) > len(large)
    assert write(log, slot, at(2, b"b", large, b"")) < 200
    assert take_over(log)[1] == at(2, b"b", large, b"")


@pytest.mark.parametrize("records", range(6))
def test_a_write_cut_at_any_record_leaves_a_whole_checkpoint_and_can_be_retried(log, records):
    old, new = at(1, b"1", b"old" * 400_000), at(2, b"2", b"new" * 400_000, b"more")
    slot, _ = take_over(log)
    write(log, slot, old)
    with pytest.raises(LogUnavailable):
        store(FailingProducer(log, records), [(slot, new)])
    assert take_over(log)[1] == (new if records >= 4 else old)
    write(log, slot, at(3, *old.pieces))
    assert take_over(log)[1] == at(3, *old.pieces)
    assert len(latest_values(log, PARTITION)) == 3


def test_an_evicted_member_cannot_replace_or_damage_its_successors_checkpoint(log):
    evicted, _ = take_over(log)
    write(log, evicted, at(1, b"", b"shared"))
    successor, _ = take_over(log)
    write(log, successor, at(9, b"", b"shared"))
    write(log, evicted, at(2, b"", b"other"))
    third, found = take_over(log)
    assert found == at(9, b"", b"shared")
    write(log, third, at(10, b""))
    assert len(latest_values(log, PARTITION)) == 1


def test_garbage_is_passed_over_and_a_newer_version_is_refused(log):
    write(log, take_over(log)[0], at(5, b"state"))
    append(log, PARTITION, b"\xc1garbage", key=b"linker/0/x/head")
    append(log, PARTITION, b"no key")
    assert take_over(log)[1] == at(5, b"state")
    append(log, PARTITION, msgspec.msgpack.encode({"version": 2}), key=b"linker/0/y/head")
    with pytest.raises(KerneltideError, match="upgrade kerneltide"):
        take_over(log)


def test_the_frozen_version_1_opens(log):
    for key, value in msgspec.msgpack.decode(FROZEN.read_bytes()):
        append(log, PARTITION, value, key=key)
    found = take_over(log)[1]
    core = PartitionLinker(LinkerConfig())
    linker_checkpoint.restore(core, found.pieces)
    (capture,) = core.open.values()
    assert found.resume == found.read_through == {"cpu": 5, "gpu": 3}
    assert (len(core.closed), len(found.pieces)) == (3, 2)
    assert capture.progress.info.source.workload == "demo-simulated"
    assert (capture.progress.cpu.position, capture.progress.cpu.offsets) == (20, [3, 4])
    assert [(m.side, m.position) for m in core.markers(capture)] == [("cpu", 20), ("gpu", 0)]
