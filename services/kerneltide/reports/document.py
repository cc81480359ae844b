"""A report as plain values, which each output format lays out in its own way."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from kerneltide.base.durations import format_duration
from kerneltide.measure.section import Cell, Column, Kernel, Name, Section

#: In a chart of the largest kernels or operators.
TOP_BARS = 12
_NAMES: dict[str | int, type[Name]] = {
    "kernel": Kernel,
    **dict.fromkeys(("operator", "shapes", "module", "module instance", "function"), Name),
}
_SIGNED = ("change ms", "change %", "behind best %", "diff_time_ms")


class Chart(msgspec.Struct, frozen=True):
    """Horizontal bars of milliseconds, with the series stacked."""

    title: str
    categories: Sequence[str]
    series: dict[str, Sequence[float]]


class Advised(msgspec.Struct, frozen=True):
    """One thing to fix. All but `share` is text."""

    title: str
    gain: str
    share: float
    #: The finding that says the same, if there is one. It is shown here instead of with the others.
    finding: str
    evidence: str
    owner: str
    remedy: str

    @property
    def lines(self) -> list[str]:
        """A headline, the evidence in two parts, the code and the remedy. Some may be empty."""
        code = f"Code: {self.owner}." * bool(self.owner)
        headline = f"{self.title}: the fix {self.gain}."
        return [headline, self.finding, self.evidence, code, f"Fix: {self.remedy}"]


class Lead(msgspec.Struct, frozen=True):
    """The ranked list of what to fix, which a report begins with."""

    title: str
    items: Sequence[Advised]
    notes: Sequence[str]

    def tells(self, finding: str) -> bool:
        return any(item.finding == finding for item in self.items)


class Flame(msgspec.Struct, frozen=True):
    """A flame graph, which only HTML shows."""

    title: str
    #: What `flame_view.flame_tree` makes, or the rows that `flameTree` in flame-model.js takes.
    data: object


class Document(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["analysis", "report", "comparison"]
    title: str
    findings: list[str]
    #: What the reader must know before trusting the figures.
    warnings: Sequence[str] = ()
    #: How the figures were made.
    notes: Sequence[str] = ()
    sections: list[Section]
    charts: Sequence[Chart] = ()
    flames: Sequence[Flame] = ()
    #: For programs that read the JSON.
    facts: dict[str, Any] = {}
    lead: Lead | None = None

    @property
    def other_findings(self) -> list[str]:
        return [text for text in self.findings if not (self.lead and self.lead.tells(text))]

    @property
    def paragraphs(self) -> list[list[str]]:
        """The advice and then the other findings, each as its lines."""
        lead = self.lead or Lead("", (), ())
        items = [
            [f"Problem {number}. {item.lines[0]}", *filter(None, item.lines[1:])]
            for number, item in enumerate(lead.items, 1)
        ]
        return [*items, *([text] for text in (*lead.notes, *self.other_findings))]

    @property
    def headlines(self) -> list[str]:
        return list(map(" ".join, self.paragraphs))


#: The same in the workbook and on the page.
COLORS = {
    "computation": "#3b7dd8",
    "exposed communication": "#e8923a",
    "exposed memcpy": "#8e6bbf",
    "idle": "#b4bcc6",
    "GPU time": "#3b7dd8",
    "step time": "#3b7dd8",
    "slower": "#d1495b",
    "faster": "#2a9d6f",
    "within noise": "#b4bcc6",
}


def format_ms(time_ms: float) -> str:
    return format_duration(time_ms * 1e6)


def unless_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def sheet(
    name: str,
    heads: Sequence[str | int],
    rows: Sequence[Sequence[Cell]],
    title: str = "",
    brief: Sequence[str] = (),
    ranked: bool = False,
) -> Section:
    """A section as workbooks have them, where a column's head names its unit."""
    return Section(title, list(map(_column, heads)), rows, ranked, name=name, brief=brief)


def _column(head: str | int) -> Column:
    is_coarse = any(word in str(head) for word in ("%", "percent", "events"))
    if head in _NAMES:
        return _NAMES[head](head)
    return Column(head, 1 if is_coarse else 3, head in _SIGNED)
