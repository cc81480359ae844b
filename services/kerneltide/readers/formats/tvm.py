"""TVM profiling reports. They have no timestamps, so their calls are laid end to end."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.columns import CaptureBuilder
from kerneltide.readers.json.document import Document
from kerneltide.readers.limits import Refused, header_text
from kerneltide.readers.numbers import integer, one_time_ns
from kerneltide.readers.reading import NotATrace, Tally, TraceFile

#: From a column to its one metric, such as {"Count": {"count": 1}}.
Row = dict[str, dict[str, Any]]

METRIC_TYPES = ("microseconds", "percent", "count", "ratio", "string")
_DURATION = "Duration (us)"
#: The only text of a file that an error repeats: a short plain word.
_WORD = re.compile(r"[a-z_]{1,20}")
_DIMENSIONS = re.compile(r"\[([\d,\s]*)\]")
_DEVICE = re.compile(r"(.*?)\(?(\d{0,6})\)?", re.DOTALL)


class Report(msgspec.Struct, frozen=True):
    calls: list[Row]
    device_metrics: dict[str, Row] = {}
    configuration: Row = {}

    def __post_init__(self) -> None:
        for position, call in enumerate(self.calls, 1):
            _check(call, f"call {position}")
        for metrics in self.device_metrics.values():
            _check(metrics, "device_metrics")
        _check(self.configuration, "configuration")

    @classmethod
    def from_json(cls, text: bytes) -> "Report":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            raise Refused(
                'not a sound TVM report: each column must hold a metric such as {"count": 1}'
            ) from None

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)


def _check(row: Row, where: str) -> None:
    for metric in row.values():
        if len(metric) != 1:
            raise Refused(f"TVM report, {where}: a metric must have exactly one type")
        ((kind, value),) = metric.items()
        if kind not in METRIC_TYPES:
            named = f' "{kind}"' if _WORD.fullmatch(kind) else ""
            raise Refused(
                f"TVM report, {where}: unknown metric type{named}; "
                f"the known ones are {', '.join(METRIC_TYPES)}"
            )
        if kind == "string" and not isinstance(value, str):
            raise Refused(f"TVM report, {where}: a string metric holds no string")


def read(document: Document, file: TraceFile) -> Iterator[Capture]:
    members = document.members
    if "device_metrics" not in members and _DURATION.encode() not in members["calls"]:
        raise NotATrace("it is JSON with a list of calls, but no TVM report")
    text = msgspec.json.encode({key: msgspec.Raw(value) for key, value in members.items()})
    yield to_capture(Report.from_json(text), file.tally)


def to_capture(report: Report, tally: Tally) -> Capture:
    """Each call becomes an operator that launches one kernel of the same name."""
    calls, builder = report.calls, CaptureBuilder(tally)
    counts = [max(1, integer(_value(call, "Count", "count"), 1)) for call in calls]
    if sum(counts) > limits.MAX_TVM_CALLS:
        raise Refused(f"more than the limit of {limits.MAX_TVM_CALLS:,} calls in a TVM report")
    call, dur_ns = _single_calls([_duration_ns(c) for c in calls], counts)
    usable_ns = np.where((dur_ns >= 0) & (dur_ns <= limits.MAX_DURATION_NS), dur_ns, 0)
    # A nanosecond between calls keeps even empty ones apart.
    start_ns = np.cumsum(usable_ns + 1) - usable_ns
    names = [_text(c, "Name") for c in calls]
    devices = _devices({_text(c, "Device") for c in calls})
    cpu_texts, correlation = builder.cpu.texts(), np.arange(1, len(call) + 1)
    host = {"start_ns": start_ns, "thread": cpu_texts["tvm"]}
    builder.cpu.append(
        kind=CpuKind.OP,
        dur_ns=usable_ns,
        name=cpu_texts.column(names)[call],
        shapes=cpu_texts.column(_shapes(_text(c, "Argument Shapes")) for c in calls)[call],
        **host,
    )
    launch = cpu_texts["call"]
    builder.cpu.append(kind=CpuKind.API, dur_ns=0, name=launch, correlation=correlation, **host)
    builder.gpu.append(
        kind=GpuKind.KERNEL,
        start_ns=start_ns,
        dur_ns=dur_ns,
        device=np.array([devices[_text(c, "Device")].index for c in calls], np.int64)[call],
        name=builder.gpu.texts().column(names)[call],
        correlation=correlation,
    )
    return builder.finish(CaptureInfo(devices=tuple(devices.values()), format="tvm", timed=False))


def _single_calls(totals_ns: list[int], counts: list[int]) -> tuple[Array, Array]:
    """Share each row's time among the calls that it counts. Return their rows and times."""
    total_ns, count = np.array(totals_ns, np.int64), np.array(counts, np.int64)
    row = np.repeat(np.arange(len(count)), count)
    nth = np.arange(len(row)) - (np.cumsum(count) - count)[row]
    share_ns = (total_ns // count)[row] + (nth < (total_ns % count)[row])
    return row, np.where(total_ns[row] < 0, total_ns[row], share_ns)


def _value(call: Row, column: str, kind: str) -> Any:
    return call.get(column, {}).get(kind)


def _text(call: Row, column: str) -> str:
    return _value(call, column, "string") or ""


def _duration_ns(call: Row) -> int:
    return one_time_ns(str(_value(call, _DURATION, "microseconds")).encode())


def _shapes(text: str) -> str:
    """From "float32[1, 3], int8[]" to "[[1,3],[]]"."""
    found = [f"[{''.join(dims.split())}]" for dims in _DIMENSIONS.findall(text)]
    return f"[{','.join(found)}]" if found else ""


def _devices(names: set[str]) -> dict[str, Device]:
    """Number "cuda1" 1. Of two with one number, the CPU gives way."""
    if len(names) > limits.MAX_DEVICES:
        raise Refused(f"more than the limit of {limits.MAX_DEVICES} devices")
    devices: dict[str, Device] = {}
    for name in sorted(names, key=lambda name: (name.startswith("cpu"), name)):
        match = _DEVICE.fullmatch(header_text(name))
        assert match is not None
        taken, index = {device.index for device in devices.values()}, int(match[2] or 0)
        devices[name] = Device(max(taken) + 1 if index in taken else index, match[1])
    return devices
