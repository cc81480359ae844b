"""Steps that the tests of the services share."""

import time
from collections import Counter, defaultdict
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from kerneltide.events.batch import BATCH_EVENTS
from kerneltide.log.consume.loop import Loop, LoopConfig
from kerneltide.log.protocol import Record
from kerneltide.log.scan import all_partitions, scan
from kerneltide.wire import codec
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.parts import Assembler
from tests.support.waiting import http_get

EAGER = LoopConfig(checkpoint_interval_s=0.0)


def messages_of(capture, rows=BATCH_EVENTS):
    """(topic, value, key) in the order in which an agent publishes them."""
    return [(side, value, capture.info.source.key) for side, value in encode_capture(capture, rows)]


def send(log, messages):
    with closing(log.producer()) as producer:
        for topic, value, key in messages:
            producer.send(topic, value, key=key)
        producer.flush()


def publish(log, captures, rows=BATCH_EVENTS):
    send(log, (message for capture in captures for message in messages_of(capture, rows)))


def records_of(log, *topics):
    partitions = all_partitions(log, *topics)
    starts, ends = log.beginning_offsets(partitions), log.end_offsets(partitions)
    spans = {partition: (starts[partition], ends[partition]) for partition in partitions}
    return (item for item in scan(log, spans) if isinstance(item, Record))


def stored_values(log, topic):
    """A topic's values with their parts put together, repeats included."""
    assemblers = defaultdict(Assembler)
    whole = (assemblers[r.partition].add(r.value, r.offset) for r in records_of(log, topic))
    return [value for value in whole if value is not None]


def stored(log, topic, kind):
    return [codec.decode(v) for v in stored_values(log, topic) if codec.type_of(v) is kind]


def by_id(values, kind):
    """Encoded windows, graphs or summaries by id. A repeat must be the same to the byte."""
    found = {}
    for value in values:
        if codec.type_of(value) is kind:
            message = codec.decode(value)
            message_id = message.capture.id, message.index
            assert found.setdefault(message_id, value) == value, f"two versions of {message_id}"
    return found


def outcomes(windows):
    """GPU events by what became of them."""
    counts = Counter()
    for window in windows:
        counts.update(window.gpu.text(window.gpu.outcome))
        counts.update(window.lost_gpu)
    return counts


def turn_until(loop, condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while True:
        loop.turn()
        if condition():
            return
        assert time.monotonic() < deadline, f"timed out with {loop.status}"


def catch_up(log, loop):
    """Turn until the loop has handled all that its topics hold, what it appends included."""
    partitions = all_partitions(log, *loop.stage.topics)

    def is_done():
        ends = log.end_offsets(partitions)
        return not loop.busy and all(loop.positions.get(p) == ends[p] for p in partitions)

    turn_until(loop, is_done)


def drain(log, stage, config=EAGER):
    """Run a stage over all that is there, stop it cleanly, and return its status."""
    with closing(Loop(log, stage, config)) as loop:
        catch_up(log, loop)
        loop.finish()
    return loop.status


class Scrape:
    """One reading of a service's /metrics."""

    def __init__(self, port):
        self.text = http_get(f"http://127.0.0.1:{port}/metrics")
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def total(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
