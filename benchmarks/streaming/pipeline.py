"""Agent, Kafka, linker, simulator and /metrics together: their CPU time, and their delay."""

import re
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.measuring import Verdicts, spread
from benchmarks.streaming.linking import LARGE_TRACE, SMALL_TRACE
from benchmarks.streaming.loads import events_of, read
from benchmarks.streaming.site import PARTITIONS, PATIENCE_S, Cluster, Site
from kerneltide.agent.publish import publish_capture, without_events
from kerneltide.events.capture import Capture, CaptureInfo, Source, StepTimes, seal
from kerneltide.log.topics import Topic
from tests.support.pipeline import records_of
from tests.support.waiting import http_get

#: What an agent does to get a capture, before it publishes it.
Take = Callable[[], Capture]

_WORKLOADS, _RANKS = 2, 8
_SOURCES = _WORKLOADS * _RANKS
_INTERVAL_NS = 60 * 10**9
_ROUNDS = 3
_SCRAPE_S = 0.1
_DATA_TOPICS: tuple[Topic, ...] = ("cpu", "gpu", "linked", "graphs", "summaries")
_CAPTURED = re.compile(
    r'^kerneltide_captured_seconds_total\{.*host="node-(\d+)".*\} (\S+)$', re.MULTILINE
)


class Cost(NamedTuple):
    """Seconds for each capture."""

    agent: float
    linker: float
    simulator: float
    wall: float

    @property
    def cpu(self) -> float:
        return self.agent + self.linker + self.simulator


class Pipeline:
    """This process is the agent. Its sources take turns, each with a capture a minute."""

    def __init__(self, site: Site, take: Take) -> None:
        self.site = site
        self.published = 0
        self._take = take
        self.linker, self.simulator = site.start("linker"), site.start("simulator")
        self.linker.wait_for("kerneltide_stage_partitions", PARTITIONS)
        self.simulator.wait_for("kerneltide_stage_partitions", 2 * PARTITIONS)
        self._producer = site.enter_context(closing(site.log.producer()))
        self.at_full_load(_SOURCES)

    def publish_next(self) -> None:
        minute, number = divmod(self.published, _SOURCES)
        publish_capture(self._producer, _taken_by(self._take(), number, minute))
        self._producer.flush()
        self.published += 1

    def at_full_load(self, captures: int) -> Cost:
        """Publish as fast as the agent can, until /metrics has counted it all."""
        began = self._clocks()
        for _ in range(captures):
            self.publish_next()
        agent_s = time.process_time()
        self.simulator.wait_until(
            lambda: self.site.stored("summaries") >= self.published, PATIENCE_S, "the summaries"
        )
        self.simulator.wait_for(
            "kerneltide_fleet_summaries_total", self.published, outcome="counted"
        )
        ended = self._clocks()._replace(agent=agent_s)
        return Cost(*((b - a) / captures for a, b in zip(began, ended, strict=True)))

    def captured_s(self) -> dict[int, float]:
        """One scrape: by source, the time that its captures cover."""
        text = http_get(f"http://127.0.0.1:{self.simulator.port}/metrics")
        return {int(number): float(value) for number, value in _CAPTURED.findall(text)}

    def _clocks(self) -> Cost:
        return Cost(time.process_time(), self.linker.cpu_s, self.simulator.cpu_s, time.monotonic())


def throughput(where: Cluster, traces: Path, verdicts: Verdicts) -> None:
    print("Agent, linker and simulator together, the broker apart")
    large, small = traces / LARGE_TRACE, traces / SMALL_TRACE
    for what, take, captures in [
        ("from trace files", lambda: read(large), _SOURCES),
        ("from columns", _from_columns(large), 4 * _SOURCES),
    ]:
        costs, events = _costs(where, what, take, captures), events_of(take())
        rates = [events / cost.cpu for cost in costs]
        verdicts.at_least(what, rates, 500_000, " events per CPU second")
    _costs(where, "small trace files", lambda: read(small), 4 * _SOURCES)
    _costs(where, "reports of step times", _step_times, 12 * _SOURCES)


def delay(where: Cluster, traces: Path, verdicts: Verdicts) -> None:
    print("From the end of a capture until /metrics shows it, at half of full load")
    trace = traces / LARGE_TRACE
    for what, take, trial, captures in [
        ("from trace files", lambda: read(trace), _SOURCES, 100),
        ("from columns", _from_columns(trace), 6 * _SOURCES, 200),
    ]:
        with Site(where) as site:
            pipeline = Pipeline(site, take)
            gap_s = 2 * pipeline.at_full_load(trial).wall
            delays_s = _delays_s(pipeline, captures, gap_s)
        median_s, p99_s = np.percentile(delays_s, [50, 99])
        print(
            f"  {what}: {captures} captures at {events_of(take()) / gap_s:,.0f} events/s;"
            f" median {median_s:.2f} s, worst {max(delays_s):.2f} s"
        )
        verdicts.at_most("p99", [p99_s], 2, " s")


def _costs(where: Cluster, what: str, take: Take, captures: int) -> list[Cost]:
    with Site(where) as site:
        pipeline = Pipeline(site, take)
        costs = [pipeline.at_full_load(captures) for _ in range(_ROUNDS)]
        stored = Counter[str]()
        for record in records_of(site.log, *_DATA_TOPICS):
            stored[record.partition.topic] += len(record.value)
        peaks_mb = pipeline.linker.peak_mb, pipeline.simulator.peak_mb
    print(f"  {what}, for each capture of {events_of(take()):,} events:")
    for part in ("agent", "linker", "simulator"):
        print(f"    {part}: {spread([1000 * getattr(cost, part) for cost in costs], ' ms')}")
    sizes = (f"{topic} {stored[topic] / pipeline.published:,.0f}" for topic in _DATA_TOPICS)
    print(f"    bytes: {', '.join(sizes)}")
    print("    peak memory: linker {:.0f} MB, simulator {:.0f} MB".format(*peaks_mb))
    return costs


def _delays_s(pipeline: Pipeline, captures: int, gap_s: float) -> list[float]:
    """Captures end at random times that are fixed in advance, so waiting for the agent counts."""
    first = pipeline.published
    turns = [divmod(serial, _SOURCES) for serial in range(first, first + captures)]
    one_capture_s = pipeline.captured_s()[_SOURCES - 1] / (first // _SOURCES)
    offsets_s = np.sort(np.random.default_rng(0).uniform(0, captures * gap_s, captures))
    ends_s = (time.monotonic() + offsets_s).tolist()

    def publish() -> None:
        for end_s in ends_s:
            time.sleep(max(end_s - time.monotonic(), 0))
            pipeline.publish_next()

    waiting, delays_s = dict(zip(turns, ends_s, strict=True)), []
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        while waiting and time.monotonic() < ends_s[-1] + PATIENCE_S:
            time.sleep(_SCRAPE_S)
            captured_s, now_s = pipeline.captured_s(), time.monotonic()
            shown = [(m, n) for m, n in waiting if round(captured_s[n] / one_capture_s) > m]
            delays_s += [now_s - waiting.pop(turn) for turn in shown]
        publishing.result()
    if waiting:
        raise SystemExit(f"{len(waiting)} captures never reached /metrics")
    return delays_s


def _from_columns(trace: Path) -> Take:
    capture = read(trace)
    return lambda: seal(capture.info, capture.cpu, capture.gpu)


def _step_times() -> Capture:
    wall_ns = np.random.default_rng().normal(1e9, 1e7, 30).astype(int).tolist()
    times = StepTimes(0, tuple(wall_ns), (False,) * len(wall_ns))
    now_ns = time.time_ns()
    return without_events(CaptureInfo(step_times=times, start_ns=now_ns, end_ns=now_ns))


def _taken_by(capture: Capture, number: int, minute: int) -> Capture:
    """The capture as one rank of a job would have taken it in a later round."""
    info, shift_ns = capture.info, minute * _INTERVAL_NS
    cpu, gpu = (
        side.replace(start_ns=side.start_ns + shift_ns) for side in (capture.cpu, capture.gpu)
    )
    info = msgspec.structs.replace(
        info,
        source=Source(f"job-{number // _RANKS}", f"node-{number}", number % _RANKS, 1000),
        world_size=_RANKS,
        round_id=str(minute) if events_of(capture) else "",
        content_hash=f"{info.content_hash[:24]}{minute:08x}",
        start_ns=info.start_ns + shift_ns,
        end_ns=info.end_ns + shift_ns,
    )
    return Capture(info, cpu, gpu)
