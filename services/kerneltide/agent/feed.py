"""Publishes the simulated jobs for `run --demo`."""

import itertools
import threading
import time
from contextlib import closing

from kerneltide.agent.publish import publish_capture, without_events
from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.incidents import DemoIncidents
from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.pulse import Pulse
from kerneltide.log.protocol import Log, LogUnavailable, Producer
from kerneltide.wire.codec import encode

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
    # A pulse is sent at the end of the time that it covers.
    incidents = DemoIncidents(job.start_ns - interval_ns, interval_s)
    pulses = incidents.history()
    with closing(log.producer()) as producer:
        for index in itertools.count():
            behind_ns = time.time_ns() - job.start_ns - index * interval_ns
            if stop.wait(max(-behind_ns / 1e9, 0)):
                break
            # After the machine has slept, there is no use in making up every round.
            if behind_ns > 10 * PAST_ROUNDS * interval_ns:
                incidents.skip_round()
                continue
            due, pulses = pulses + incidents.round(index), []
            try:
                for capture in (*job.round(index), *job.step_times(index)):
                    publish_capture(producer, capture.with_info(ongoing=True))
                _publish_pulses(producer, due)
                producer.flush()
            except LogUnavailable:
                continue
        _end(producer, job, incidents)


def _publish_pulses(producer: Producer, pulses: list[Pulse]) -> None:
    for pulse in pulses:
        producer.send("cpu", encode(pulse), key=pulse.key)


def _end(producer: Producer, job: DemoJob, incidents: DemoIncidents) -> None:
    now_ns = time.time_ns()
    try:
        for capture in job.round(0):
            source = capture.info.source
            last = CaptureInfo(source=source, simulated=True, start_ns=now_ns, end_ns=now_ns)
            publish_capture(producer, without_events(last))
        _publish_pulses(producer, incidents.end())
        producer.flush()
    except LogUnavailable:
        return
