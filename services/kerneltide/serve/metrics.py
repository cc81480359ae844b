"""The services' metrics about themselves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kerneltide.linker.service import LinkerStage
from kerneltide.log.consume.loop import Loop
from kerneltide.log.consume.stage import Status

_Reading = tuple[str, str, Callable[[Status], float]]

_GAUGES: tuple[_Reading, ...] = (
    ("ready", "1 while in its group and able to read and write.", lambda s: not s.problem),
    ("partitions", "Partitions that this process holds.", lambda s: s.partitions),
    ("delay_seconds", "Age of the messages being read; 0 when caught up.", lambda s: s.delay_s),
    (
        "last_message_timestamp_seconds",
        "When the newest message handled was appended; 0 before the first.",
        lambda s: s.last_message_time_s,
    ),
    ("state_bytes", "Events and messages held in memory.", lambda s: s.state_bytes),
    ("checkpoint_bytes", "Size of the state last checkpointed.", lambda s: s.checkpoint_bytes),
    (
        "checkpoint_timestamp_seconds",
        "When a checkpoint was last written; 0 before the first.",
        lambda s: s.checkpoint_time_s,
    ),
)
_COUNTERS: tuple[_Reading, ...] = (
    ("repeats", "Messages dropped because they had been seen before.", lambda s: s.repeats),
    ("dead_letters", "Messages sent to the dead-letter topic.", lambda s: s.dead_letters),
    ("log_errors", "Reads and writes that failed and were retried.", lambda s: s.log_errors),
)
_UNREADABLE = (("undecodable", "messages"), ("expired", "messages"))
_EVENT_LOSSES = ("gap", "never_arrived", "late", "over_limit", "expired", "undecodable")
#: Exported from the start, since `increase` cannot see the first step of a new series.
_EXPECTED_LOSSES = {
    "linker": [(r, unit) for r in _EVENT_LOSSES for unit in ("cpu_events", "gpu_events")],
    "simulate": [("undecodable", "gpu_events")],
}


class LoopCollector(Collector):
    def __init__(self, loops: Sequence[Loop]) -> None:
        self._loops = loops

    def collect(self) -> Iterator[Metric]:
        statuses = [loop.status for loop in self._loops]
        for kind, readings in (("gauge", _GAUGES), ("counter", _COUNTERS)):
            for name, text, read in readings:
                values = [(status.stage, read(status)) for status in statuses]
                yield _family(kind, f"stage_{name}", text, "stage", values)
        topics = [(loop.status, topic) for loop in self._loops for topic in loop.stage.topics]
        rows = [(s.stage, topic, s.messages[topic]) for s, topic in topics]
        yield _family("counter", "stage_messages", "Messages read.", "stage topic", rows)
        rows = [(s.stage, topic, s.message_bytes[topic]) for s, topic in topics]
        yield _family("counter", "stage_read_bytes", "Bytes read.", "stage topic", rows)
        text = "Messages in the log that the stage has not handled yet."
        lags = [(s.stage, *key, lag) for s in statuses for key, lag in sorted(s.lag.items())]
        yield _family("gauge", "stage_lag_messages", text, "stage topic partition", lags)
        text = "Events or messages that the stage could not deliver, by reason."
        lost = [row for status in statuses for row in _losses(status)]
        yield _family("counter", "stage_lost", text, "stage reason unit", lost)


def _losses(status: Status) -> list[tuple[object, ...]]:
    lost = dict.fromkeys([*_UNREADABLE, *_EXPECTED_LOSSES.get(status.stage, ())], 0) | status.lost
    return [(status.stage, *key, count) for key, count in sorted(lost.items())]


def _family(kind: str, name: str, text: str, labels: str, rows: Iterable[Sequence[Any]]) -> Metric:
    """A row is the values of the labels, then the sample's."""
    make = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
    family = make(f"kerneltide_{name}", text, labels=labels.split())
    for *values, value in rows:
        family.add_metric(list(map(str, values)), value)
    return family


class LinkerCollector(Collector):
    def __init__(self, stage: LinkerStage) -> None:
        self._stage = stage

    def collect(self) -> Iterator[Metric]:
        stage, cores = self._stage, self._stage.cores
        yield _family("counter", "linker_events", "Events read.", "side", stage.events.items())
        for name, text, count in (
            ("windows", "Windows written.", stage.windows),
            ("spills", "Captures let go at a memory limit, to be read again.", stage.spills),
            ("end_markers", "Markers written to end a side that stopped arriving.", stage.markers),
        ):
            yield CounterMetricFamily(f"kerneltide_linker_{name}", text, count)
        for name, text, count in (
            ("open_captures", "Captures begun and not ended.", sum(len(c.open) for c in cores)),
            ("remembered_captures", "Ended captures known.", sum(len(c.closed) for c in cores)),
            ("state_limit_bytes", "Memory past which captures spill.", stage.limits.state_bytes),
        ):
            yield GaugeMetricFamily(f"kerneltide_linker_{name}", text, count)
