"""Publishes the simulated job for `run --demo`."""

import itertools
import threading
import time
from contextlib import closing

from kerneltide.agent.publish import publish_capture, without_events
from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import CaptureInfo
from kerneltide.log.protocol import Log, LogUnavailable, Producer

#: Rounds that are published at once, dated in the past, so that there is a baseline to drift from.
PAST_ROUNDS = 20
DRIFT_ROUND = PAST_ROUNDS + 2
INTERVAL_S = 5.0


def feed_demo(log: Log, stop: threading.Event, *, interval_s: float = INTERVAL_S) -> None:
    """Publish a round of about 50 kB every `interval_s` until `stop` is set."""
    interval_ns = int(interval_s * 1e9)
    job = DemoJob(
        faults=(KernelDrift(from_round=DRIFT_ROUND),),
        start_ns=time.time_ns() - PAST_ROUNDS * interval_ns,
        interval_ns=interval_ns,
    )
    with closing(log.producer()) as producer:
        for index in itertools.count():
            behind_ns = time.time_ns() - job.start_ns - index * interval_ns
            if stop.wait(max(-behind_ns / 1e9, 0)):
                break
            # After the machine has slept, there is no use in making up every round.
            if behind_ns > 10 * PAST_ROUNDS * interval_ns:
                continue
            try:
                for capture in (*job.round(index), *job.step_times(index)):
                    publish_capture(producer, capture.with_info(ongoing=True))
                producer.flush()
            except LogUnavailable:
                continue
        _end(producer, job)


def _end(producer: Producer, job: DemoJob) -> None:
    now_ns = time.time_ns()
    try:
        for capture in job.round(0):
            source = capture.info.source
            last = CaptureInfo(source=source, simulated=True, start_ns=now_ns, end_ns=now_ns)
            publish_capture(producer, without_events(last))
        producer.flush()
    except LogUnavailable:
        return
