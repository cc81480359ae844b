"""The few figures of a capture that lists and trends need, small enough to keep thousands."""

from collections.abc import Sequence

import msgspec

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import Summary
from kerneltide.measure.steps import monitored_ns
from kerneltide.measure.timeline import split_ns
from kerneltide.measure.totals import added


class ListedGpu(msgspec.Struct):
    device: int
    model: str
    #: By `TIME_KINDS`.
    time_ns: dict[str, int]
    #: Its whole steps, and the sum of their GPU spans.
    steps: int = 0
    step_ns: int = 0


class ListedCapture(msgspec.Struct, kw_only=True):
    id: str
    host: str
    rank: int
    round_id: str
    #: By the traced machine's clock, or in a service by the log's if that one is wrong.
    start_ms: int
    duration_ns: int
    cpu_events: int
    gpu_events: int
    simulated: bool
    labels: dict[str, str]
    gpus: list[ListedGpu] = []
    #: Whole steps, counted per GPU, and the sum of their GPU spans, or else step times.
    steps: int = 0
    step_ns: int = 0
    #: When the log took its first summary; with the id, this finds the capture again.
    logged_ms: int = 0
    path: str = ""
    #: As in `CaptureInfo`.
    with_stacks: bool = False
    agent_stacks: bool = False

    @classmethod
    def of(cls, info: CaptureInfo, *, logged_ms: int = 0, path: str = "") -> "ListedCapture":
        return cls(
            id=info.id,
            host=info.source.host,
            rank=info.source.rank,
            round_id=info.round_id,
            start_ms=info.start_ns // 10**6,
            duration_ns=info.end_ns - info.start_ns,
            cpu_events=info.cpu_events,
            gpu_events=info.gpu_events,
            simulated=info.simulated,
            labels=info.labels,
            logged_ms=logged_ms,
            path=readable(path),
            with_stacks=info.with_stacks,
            agent_stacks=info.agent_stacks,
        )

    def add(self, summary: Summary) -> None:
        """Count one of the capture's windows. The caller leaves out repeats."""
        for gpu in summary.gpus:
            model = summary.capture.device(gpu.device).model
            spans_ns = monitored_ns(summary, gpu.device)
            steps = len(spans_ns), int(spans_ns.sum())
            self.gpus.append(ListedGpu(gpu.device, model, split_ns(gpu.timeline), *steps))
        self.gpus = added_gpus(self.gpus)
        lengths_ns = monitored_ns(summary)
        self.steps += len(lengths_ns)
        self.step_ns += int(lengths_ns.sum())


def not_inflated(captures: Sequence[ListedCapture]) -> Sequence[ListedCapture]:
    """Leave out those that the agent's stacks have slowed, unless there are no others."""
    return [capture for capture in captures if not capture.agent_stacks] or captures


def added_gpus(gpus: Sequence[ListedGpu]) -> list[ListedGpu]:
    """One entry for each device, with its times added up."""
    totals: dict[int, ListedGpu] = {}
    for gpu in gpus:
        before = totals.get(gpu.device, ListedGpu(gpu.device, "", {}))
        steps = gpu.steps + before.steps, gpu.step_ns + before.step_ns
        time_ns = added(gpu.time_ns, before.time_ns)
        totals[gpu.device] = ListedGpu(gpu.device, gpu.model, time_ns, *steps)
    return [totals[device] for device in sorted(totals)]


def listed(summaries: Sequence[Summary], *, logged_ms: int = 0, path: str = "") -> ListedCapture:
    capture = ListedCapture.of(summaries[0].capture, logged_ms=logged_ms, path=path)
    for summary in summaries:
        capture.add(summary)
    return capture


def readable(text: str) -> str:
    """A file's name need not be UTF-8, and JSON must be."""
    return text.encode(errors="backslashreplace").decode()
