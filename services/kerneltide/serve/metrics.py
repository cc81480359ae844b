"""The services' metrics about themselves."""

from collections.abc import Callable, Iterator, Sequence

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
        for kind, readings in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, text, read in readings:
                family = kind(f"kerneltide_stage_{name}", text, labels=["stage"])
                for loop in self._loops:
                    family.add_metric([loop.status.stage], float(read(loop.status)))
                yield family
        yield from self._by_topic()
        yield self._lag()
        yield self._lost()

    def _by_topic(self) -> Iterator[Metric]:
        labels = ["stage", "topic"]
        messages = CounterMetricFamily("kerneltide_stage_messages", "Messages read.", labels=labels)
        sizes = CounterMetricFamily("kerneltide_stage_read_bytes", "Bytes read.", labels=labels)
        for loop in self._loops:
            for topic in loop.stage.topics:
                messages.add_metric([loop.status.stage, topic], loop.status.messages[topic])
                sizes.add_metric([loop.status.stage, topic], loop.status.message_bytes[topic])
        yield from (messages, sizes)

    def _lag(self) -> Metric:
        family = GaugeMetricFamily(
            "kerneltide_stage_lag_messages",
            "Messages in the log that the stage has not handled yet.",
            labels=["stage", "topic", "partition"],
        )
        for loop in self._loops:
            for (topic, number), lag in sorted(loop.status.lag.items()):
                family.add_metric([loop.status.stage, topic, str(number)], lag)
        return family

    def _lost(self) -> Metric:
        family = CounterMetricFamily(
            "kerneltide_stage_lost",
            "Events or messages that the stage could not deliver, by reason.",
            labels=["stage", "reason", "unit"],
        )
        for loop in self._loops:
            stage, lost = loop.status.stage, dict(loop.status.lost)
            for key in sorted({*_UNREADABLE, *_EXPECTED_LOSSES.get(stage, ()), *lost}):
                family.add_metric([stage, *key], lost.get(key, 0))
        return family


class LinkerCollector(Collector):
    def __init__(self, stage: LinkerStage) -> None:
        self._stage = stage

    def collect(self) -> Iterator[Metric]:
        stage, cores = self._stage, self._stage.cores
        events = CounterMetricFamily("kerneltide_linker_events", "Events read.", labels=["side"])
        for side, count in stage.events.items():
            events.add_metric([side], count)
        yield events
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
