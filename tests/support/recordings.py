"""Simulated captures on a log, for the tests of record and replay."""

from contextlib import closing

from kerneltide.demo.job import DemoJob
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.recording.selection import Selection
from kerneltide.log.recording.topics import read_topics
from kerneltide.log.recording.writer import write_recording
from kerneltide.log.topics import TopicsConfig
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import encode

#: 2026-01-01T00:00:00Z.
START_NS = 1_767_225_600 * 10**9
MINUTE_NS = 60 * 10**9
EVERYTHING = Selection()


def job(workload="train", **options):
    """Two ranks that capture once a minute from `START_NS`."""
    small = {"ranks": 2, "steps": 2, "layers": 1, "start_ns": START_NS, "interval_ns": MINUTE_NS}
    return DemoJob(workload=workload, **small | options)


def new_log(directory, **options):
    log = EmbeddedLog(directory, topics=TopicsConfig(partitions=3), **options)
    log.ensure_topics()
    return log


def publish(log, *captures, rows=100):
    for capture in captures:
        send(log, capture, encode_capture(capture, rows))


def send(log, capture, messages):
    with closing(log.producer()) as producer:
        for side, value in messages:
            producer.send(side, value, key=capture.info.source.key)
        producer.flush()


def record(log, path, selection=EVERYTHING):
    return write_recording(path, read_topics(log, selection, []), selection)


def as_bytes(windows):
    """Comparable whatever the order of captures."""
    return sorted(encode(window) for window in windows)


def linked(*captures, config=None):
    return as_bytes(w for capture in captures for w in link(capture, config or LinkerConfig()))
