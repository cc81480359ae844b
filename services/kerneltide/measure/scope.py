"""What a measure is, and the captures or the GPU over which it is added up."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from kerneltide.columns.table import Table
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.measure.section import Section

_Part = TypeVar("_Part")
_Merged = TypeVar("_Merged")
_Table = TypeVar("_Table", bound=Table)


class Measure(msgspec.Struct, Generic[_Table, _Merged], frozen=True):
    """One question about a window. docs/extending.md has a worked example."""

    #: Its key in `Summary.measures` and in JSON, and the name of its sheet. It must never change.
    name: str
    #: With a column `device`, its rows belong to GPUs; without one, to captures.
    table: type[_Table]
    #: None if it needs the execution graph; `simulator.summary.SIMULATED` then makes the table.
    compute: Callable[[Window], _Table] | None
    #: Adds up the tables of any number of windows, or of none, into a list of structs.
    merge: Callable[[Sequence[_Table]], _Merged]
    #: Presents `scope[measure]`, and may draw on other measures.
    section: Callable[["Scope"], Section]
    #: Only captures with Python stacks have its table, which `measure.stacks.stored` makes.
    needs_stacks: bool = False

    def part(self, summary: Summary) -> _Table:
        stored = summary.measures.get(self.name)
        return self.table.of() if stored is None else stored.opened_as(self.table)


class Released(msgspec.Struct, Generic[_Part, _Merged], frozen=True):
    """A measure whose field in `Summary`, keys in JSON and sheets were fixed by a release."""

    part: Callable[[Summary], _Part]
    merge: Callable[[Sequence[_Part]], _Merged]
    section: Callable[["Scope"], Section]


AnyMeasure = Measure[Any, Any] | Released[Any, Any]


class MeasuredCapture(Protocol):
    info: CaptureInfo
    summaries: list[Summary]
    joined_comm_ns: int

    @property
    def devices(self) -> list[int]: ...


class Scope:
    """Some captures, with all their GPUs. `scope[measure]` is what its `merge` makes of them."""

    def __init__(self, captures: Sequence[MeasuredCapture]) -> None:
        self.captures = captures
        self.summaries = [summary for capture in captures for summary in capture.summaries]
        self._merged: dict[object, Any] = {}

    @cached_property
    def gpus(self) -> list["Gpu"]:
        return [Gpu(capture, device) for capture in self.captures for device in capture.devices]

    def parts(self, part: Callable[[Summary], _Part]) -> list[_Part]:
        return [part(summary) for summary in self.summaries]

    def __getitem__(self, measure: Measure[Any, _Merged] | Released[Any, _Merged]) -> _Merged:
        if measure not in self._merged:
            self._merged[measure] = measure.merge(self.parts(measure.part))
        merged: _Merged = self._merged[measure]
        return merged

    def section(self, measure: AnyMeasure) -> Section:
        section = measure.section(self)
        if isinstance(measure, Released) or measure.needs_stacks or not section.rows:
            return section
        older = sum(measure.name not in summary.measures for summary in self.summaries)
        note = f"{older:,} of {len(self.summaries):,} windows were stored without this figure."
        return msgspec.structs.replace(section, notes=[*section.notes, *[note] * bool(older)])


class Gpu(Scope):
    """One GPU of one capture."""

    def __init__(self, capture: MeasuredCapture, device: int) -> None:
        super().__init__([capture])
        self.info, self.device = capture.info, device

    @cached_property
    def gpus(self) -> list["Gpu"]:
        return [Gpu(self.captures[0], self.device)]

    def parts(self, part: Callable[[Summary], _Part]) -> list[_Part]:
        return [self._own(whole) for whole in super().parts(part)]

    def _own(self, part: Any) -> Any:
        """A part is a table, or a tuple with an entry for each GPU."""
        if not isinstance(part, Table):
            return tuple(entry for entry in part if entry.device == self.device)
        if "device" not in part.columns():
            return part
        ours = part.arrays()["device"] == self.device
        return part if ours.all() else part.take(ours)
