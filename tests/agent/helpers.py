"""Reads back what agents published."""

from contextlib import closing
from pathlib import Path

from kerneltide.events.batch import Batch
from kerneltide.events.pulse import Pulse
from kerneltide.events.raw import CpuEvents
from kerneltide.log.scan import all_partitions
from kerneltide.wire.codec import decode
from tests.support.logs import read_partition

JOBS = Path(__file__).parent / "jobs"


def messages(location, kind, topic="cpu"):
    with closing(location.open()) as log:
        records = (r for p in all_partitions(log, topic) for r in read_partition(log, p))
        return [message for r in records if isinstance(message := decode(r.value), kind)]


def batches(location, topic="cpu"):
    return messages(location, Batch, topic)


def reports(location):
    """Each process's part of each pulse. A node's are in the order in which they were sent."""
    return [own for pulse in messages(location, Pulse) for own in pulse.ranks]


def endings(location):
    return [(own.ending.how, own.ending.name) for own in reports(location) if own.ending]


def published(location):
    """The info of each capture in time order, once for each time that it was sent."""
    infos = [batch.capture for batch in batches(location) if batch.first == 0]
    return sorted(infos, key=lambda info: info.start_ns)


def traces(location):
    """Pairs of info and host events, of the captures that have any."""
    by_id = {}
    for batch in batches(location):
        by_id.setdefault(batch.capture.id, []).append(batch)
    found = [(own[0].capture, CpuEvents.concat([b.events for b in own])) for own in by_id.values()]
    return sorted((pair for pair in found if len(pair[1])), key=lambda pair: pair[0].start_ns)


def step_numbers(cpu):
    return [int(name[13:]) for name in cpu.text(cpu.name) if name.startswith("ProfilerStep#")]


def dropped(infos, reason):
    return sum(info.dropped_captures.get(reason, 0) for info in infos)
