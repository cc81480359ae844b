"""Adds up the windows of one GPU, or of several, into the figures that reports show."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Table
from kerneltide.events.losses import LINKED
from kerneltide.events.simulation import PATH_KINDS, IdleCauses, PathOperators, Replay, Savings
from kerneltide.events.summary import KernelTotals, Summary, Timeline
from kerneltide.events.vendors import Work

_Table = TypeVar("_Table", bound=Table)
_Struct = TypeVar("_Struct", bound=msgspec.Struct)

#: One line of a report: column names to numbers and text.
Line = dict[str, Any]


def totals(table: Table, keys: Sequence[str], sums: Sequence[str]) -> list[Line]:
    """Group by `keys` and add up `sums`; the largest first sum comes first, then by key."""
    if not len(table):
        return []
    groups = Groups(*(getattr(table, key) for key in keys))
    added = {name: groups.sum(getattr(table, name)) for name in sums}
    order = np.argsort(-added[sums[0]], kind="stable")
    columns = {}
    for key in keys:
        values = getattr(table, key)[groups.first[order]]
        columns[key] = table.text(values) if table.columns()[key].text else values.tolist()
    columns |= {name: values[order].tolist() for name, values in added.items()}
    return [dict(zip(columns, line, strict=True)) for line in zip(*columns.values(), strict=True)]


class Rollup:
    """Totals over some GPUs, each given as a capture and a device."""

    def __init__(self, gpus: Iterable[tuple[CaptureResult, int]]) -> None:
        self.gpus = list(gpus)
        self._parts = [(s, device) for capture, device in self.gpus for s in capture.summaries]
        self._own = [gpu for s, device in self._parts for gpu in s.gpus if gpu.device == device]

    @classmethod
    def of_all(cls, result: Result) -> "Rollup":
        return cls((capture, device) for capture in result.captures for device in capture.devices)

    @cached_property
    def outcomes(self) -> dict[str, int]:
        return _added(gpu.outcomes for gpu in self._own)

    @property
    def gpu_events(self) -> int:
        return sum(self.outcomes.values())

    @property
    def unlinked(self) -> dict[str, int]:
        return {reason: count for reason, count in self.outcomes.items() if reason != LINKED}

    @cached_property
    def timeline(self) -> Timeline:
        return _summed(Timeline, [gpu.timeline for gpu in self._own])

    @cached_property
    def _replays(self) -> list[Replay]:
        return [r for s, device in self._parts for r in s.simulation.replays if r.device == device]

    @cached_property
    def replay(self) -> Replay:
        replay = _summed(Replay, self._replays)
        path_ns = dict.fromkeys(PATH_KINDS, 0) | replay.critical_path_ns
        return msgspec.structs.replace(replay, device=-1, critical_path_ns=path_ns)

    @property
    def replay_error(self) -> float:
        """Windows' errors are added without their signs, so that they cannot cancel."""
        wrong_ns = sum(abs(replay.baseline_ns - replay.measured_ns) for replay in self._replays)
        return wrong_ns / self.replay.measured_ns if self.replay.measured_ns else 0.0

    @cached_property
    def signatures(self) -> KernelTotals:
        """Those of these GPUs, one window after another."""
        return self._gathered(KernelTotals, lambda summary: summary.kernels)

    @cached_property
    def kernels(self) -> list[Line]:
        return totals(self.signatures, ["name"], ["total_ns", "count"])

    @cached_property
    def comm_kernels(self) -> dict[str, int]:
        def comm(summary: Summary) -> KernelTotals:
            return summary.kernels.take(summary.kernels.work == Work.COMM).compact()

        kernels = self._gathered(KernelTotals, comm)
        return {line["name"]: line["total_ns"] for line in totals(kernels, ["name"], ["total_ns"])}

    @property
    def unjoined_comm_ns(self) -> int:
        """Time in communication kernels that the replay took for work, waiting included."""
        joined_ns = {capture.info.id: capture.joined_comm_ns for capture, _ in self.gpus}
        return max(sum(self.comm_kernels.values()) - sum(joined_ns.values()), 0)

    @cached_property
    def ops(self) -> list[Line]:
        return [op for op in totals(self.signatures, ["op"], ["total_ns", "count"]) if op["op"]]

    @cached_property
    def graph_launches(self) -> list[Line]:
        """GPU time of graph launches that no operator accounts for."""
        lines = totals(self.signatures, ["graph_launch", "op"], ["total_ns", "count"])
        return [line for line in lines if line["graph_launch"] and not line["op"]]

    @cached_property
    def idle(self) -> list[Line]:
        table = self._gathered(IdleCauses, lambda summary: summary.simulation.idle)
        return totals(table, ["cause", "annotation", "op"], ["total_ns", "count"])

    @cached_property
    def path(self) -> list[Line]:
        table = self._gathered(PathOperators, lambda summary: summary.simulation.path)
        return totals(table, ["kind", "op"], ["total_ns"])

    @cached_property
    def savings(self) -> list[Line]:
        table = self._gathered(Savings, lambda summary: summary.simulation.savings)
        return totals(table, ["name"], ["saved_ns", "gpu_ns"])

    @cached_property
    def steps(self) -> list[Line]:
        """Each GPU's steps in time order, with their GPU time and their replay."""
        return [line for capture, device in self.gpus for line in _steps(capture, device)]

    def _gathered(self, kind: type[_Table], choose: Callable[[Summary], _Table]) -> _Table:
        return kind.concat([_of_device(choose(summary), device) for summary, device in self._parts])


def host_ops(captures: Iterable[CaptureResult]) -> list[Line]:
    """Inclusive and exclusive time per operator and annotation, by inclusive host time."""
    tables = [summary.host for capture in captures for summary in capture.summaries]
    sums = ["inclusive_ns", "exclusive_ns", "gpu_inclusive_ns", "gpu_exclusive_ns", "count"]
    return totals(type(tables[0]).concat(tables), ["kind", "name"], sums) if tables else []


def host_steps(capture: CaptureResult) -> list[Line]:
    """A capture's steps as the host saw them, whether or not they used a GPU."""
    tables = [summary.steps for summary in capture.summaries]
    keys = ["host_start_ns", "host_dur_ns", "number", "bucket"]
    lines = totals(type(tables[0]).concat(tables), keys, ["partial"]) if tables else []
    return sorted(lines, key=lambda line: line["host_start_ns"])


def _steps(capture: CaptureResult, device: int) -> list[Line]:
    tables = [_of_device(summary.steps, device) for summary in capture.summaries]
    steps = type(tables[0]).concat(tables)
    replayed = [_of_device(summary.simulation.steps, device) for summary in capture.summaries]
    spans = ["measured_ns", "baseline_ns", "simulated_ns"]
    replays = {
        line["host_start_ns"]: line
        for line in totals(type(replayed[0]).concat(replayed), ["host_start_ns"], spans)
    }
    keys = ["host_start_ns", "host_dur_ns", "number", "bucket"]
    sums = ["gpu_events", "partial", "computation_ns", "exposed_comm_ns", "exposed_memcpy_ns"]
    groups = Groups(*(getattr(steps, key) for key in keys))
    lengths_ns = groups.max(steps.gpu_end_ns) - groups.min(steps.gpu_start_ns)
    lines = sorted(totals(steps, keys, sums), key=lambda line: [line[key] for key in keys])
    for line, total_ns in zip(lines, lengths_ns.tolist(), strict=True):
        busy_ns = line["computation_ns"] + line["exposed_comm_ns"] + line["exposed_memcpy_ns"]
        line.update(dict.fromkeys(spans, 0), **replays.get(line["host_start_ns"], {}))
        line.update(total_ns=total_ns, idle_ns=max(total_ns - busy_ns, 0))
    return lines


def _of_device(table: _Table, device: int) -> _Table:
    ours = table.arrays()["device"] == device
    return table if ours.all() else table.take(ours)


def _added(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(sorted(total.items()))


def _summed(kind: type[_Struct], parts: Sequence[_Struct]) -> _Struct:
    """Add structs field by field; a field is a number or a dict of numbers."""
    fields = {}
    for field in msgspec.structs.fields(kind):
        values = [getattr(part, field.name) for part in parts]
        fields[field.name] = sum(values) if field.type is int else _added(values)
    return kind(**fields)
