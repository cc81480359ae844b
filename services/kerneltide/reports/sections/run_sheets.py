"""The sheets that describe runs. Each run's rows carry its tags: a configuration or a source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from kerneltide.analysis.compare.model import TYPES, Key, Run, Times, Unit, by_kernel, by_operator
from kerneltide.analysis.compare.runs import mean_over_ranks, percent_of
from kerneltide.analysis.compare.workbooks import (
    COMBINED,
    FORMAT_VERSION,
    RUNS,
    SAMPLE_KERNELS,
    SAMPLES,
)
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.memory.use import MEMORY, curves
from kerneltide.measure.registry import named_measures
from kerneltide.measure.scope import Measure
from kerneltide.measure.section import Cell, Section
from kerneltide.reports.document import Chart, sheet, unless_nan

#: Beyond these, the workbook would be too large to be read back.
_MAX_SAMPLE_CELLS = 500_000
_MAX_SAMPLE_COLUMNS = 16_000
CHART_BARS = 32
_MOSTLY = 0.5

_PARTS = {
    "computation": "computation_time",
    "exposed communication": "exposed_comm_time",
    "exposed memcpy": "exposed_memcpy_time",
    "idle": "idle_time",
}


_Rows = Iterable[Sequence[Cell]]


@dataclass(frozen=True)
class RunSheets:
    runs: Sequence[Run]
    #: For each run, the values of the columns that tell it from the others.
    tags: Sequence[dict[str, Cell]]
    unit: Unit
    geometric: bool

    def mean(self, run: Run) -> tuple[Times, Times]:
        """Milliseconds and percentages, each averaged over the ranks on its own."""
        ranks = list(run.ranks.values())
        percents = [percent_of(times) for times in ranks]
        return mean_over_ranks(ranks, self.geometric), mean_over_ranks(percents, self.geometric)

    def timelines(self, *, brief: bool) -> list[Section]:
        """The four sheets of aorta's workbook, with its columns first and its order of rows."""
        ranks = sorted({rank for run in self.runs for rank in run.ranks})

        def summary(run: Run) -> _Rows:
            times, percents = self.mean(run)
            return ((name, times[name], percents[name], len(run.ranks)) for name in sorted(TYPES))

        def combined(run: Run) -> Iterator[Sequence[Cell]]:
            for rank, times in run.ranks.items():
                percents = percent_of(times)
                yield from ((name, times[name], percents[name], rank) for name in sorted(TYPES))

        def per_rank(run: Run, scaled: Callable[[Times], Times]) -> _Rows:
            own = [scaled(run.ranks[rank]) if rank in run.ranks else {} for rank in ranks]
            return ((name, *(times.get(name) for times in own)) for name in sorted(TYPES))

        columns = ["type", "time ms", "percent"]
        title = f"GPU timeline, {'geometric' if self.geometric else 'arithmetic'} mean over ranks"
        shown = ["time ms", "percent", "type"] if brief else []
        return [
            sheet("Summary", *self._tagged([*columns, "num_ranks"], summary), title, shown),
            sheet(COMBINED, *self._tagged([*columns, "rank"], combined)),
            sheet("Per_Rank_Time_ms", *self._tagged(["type", *ranks], lambda r: per_rank(r, dict))),
            sheet(
                "Per_Rank_Percent",
                *self._tagged(["type", *ranks], lambda run: per_rank(run, percent_of)),
            ),
        ]

    def by_rank(self) -> Section:
        def rows(run: Run) -> _Rows:
            names = ["total_time", *_PARTS.values()]
            return ((rank, *(times[name] for name in names)) for rank, times in run.ranks.items())

        columns = ["rank", "total ms", *(f"{part} ms" for part in _PARTS)]
        return sheet("Ranks", *self._tagged(columns, rows), "GPU timeline of each rank")

    def work(self, *, titled: bool, brief: bool) -> list[Section]:
        sheets = []
        for name, coarser in (("kernel", by_kernel), ("operator", by_operator)):
            columns = [name, "time ms", "percent", "events"]
            head, rows = self._tagged(columns, lambda run, by=coarser: self.totals(run, by))  # type: ignore[misc]
            rows.sort(key=lambda row: -round(float(row[1] or 0), 9))
            title = f"{name.title()}s, GPU time per {self.unit}" if titled else ""
            shown = [*columns[1:], name] if brief else []
            sheets.append(sheet(f"{name.title()}s", head, rows, title, shown, ranked=True))
        return sheets

    def totals(self, run: Run, coarser: Callable[[Key], Key]) -> list[tuple[Cell, ...]]:
        """Name, mean time, share of the time of all kernels, and GPU events."""
        everything = run.samples[self.unit]
        if not everything.keys:
            return []
        samples = everything.by(coarser)
        times_ms = samples.time_ms.mean(axis=0).tolist()
        all_ms = _gpu_ms(run, self.unit) or 1
        return [
            (key.kernel or key.operator, time_ms, float(100 * time_ms / all_ms), unless_nan(events))
            for key, time_ms, events in sorted(
                zip(samples.keys, times_ms, samples.events.tolist(), strict=True)
            )
        ]

    @cached_property
    def measures(self) -> list[Section]:
        """A sheet for each named measure that found something."""
        curve = self._measure(replace(MEMORY, section=curves))
        sheets = [*map(self._measure, named_measures())]
        sheets.append(replace(curve, name="Memory_Over_Time", title="", notes=()))
        return [found for found in sheets if found.rows]

    def _measure(self, measure: Measure[Any, Any]) -> Section:
        sections = [run.scope_for(measure).section(measure) for run in self.runs]
        # A workbook has no rows, and so cannot say what the columns are.
        first = next((one for one in sections if one.rows), sections[0])
        notes = [text for one in sections for text in one.remarks]

        def rows(run: Run) -> _Rows:
            for row in run.scope_for(measure).section(measure).rows:
                yield [c.in_sheet(cell) for c, cell in zip(first.columns, row, strict=True)]

        heads = [f"{column.head}{column.sheet_unit}" for column in first.columns]
        title = f"{first.title}, over all captures and GPUs"
        if measure is ADVICE and len(sections) == 1:
            # The report of one run begins with the same list in sentences.
            title, notes = "", []
        found = sheet(measure.name.title(), *self._tagged(heads, rows), title)
        return replace(found, ranked=first.ranked and len(sections) == 1, notes=sorted(set(notes)))

    def measure_notes(self) -> list[str]:
        return [f"{found.name}: {note}" for found in self.measures for note in found.notes]

    def findings(self, found: Sequence[_Rows]) -> list[Section]:
        """Given each run's findings, as their kinds and texts."""
        of_run = iter(found)
        head, rows = self._tagged(["finding_kind", "finding"], lambda _: next(of_run))
        title = "Findings of each configuration" * (len(self.runs) > 1)
        return [sheet("Findings", head, rows, title)] if rows else []

    def described(self) -> Section:
        def row(run: Run) -> _Rows:
            counts = len(run.ranks), run.world_size, run.missing_ranks, len(run.samples[Unit.STEP])
            return [(*counts, "; ".join(run.models), run.simulated, FORMAT_VERSION)]

        columns = ["num_ranks", "world_size", "missing_ranks", "steps", "gpus", "simulated"]
        return sheet(RUNS, *self._tagged([*columns, "format_version"], row, label=False))

    @property
    def samples_fit(self) -> bool:
        everything = [samples for run in self.runs for samples in run.samples.values()]
        widest = max(map(len, everything))
        cells = sum(len(samples.keys) for samples in everything) * (widest + 5)
        return cells <= _MAX_SAMPLE_CELLS and widest <= _MAX_SAMPLE_COLUMNS

    def samples(self) -> list[Section]:
        """What lets the workbook be a side of a comparison."""
        widest = max(len(samples) for run in self.runs for samples in run.samples.values())

        def moments(run: Run) -> Iterator[Sequence[Cell]]:
            for unit, own in run.samples.items():
                for at, (capture, number, bucket) in enumerate(own.moments):
                    figures = float(own.length_ms[at]), float(own.computation_ms[at])
                    step = number if number >= 0 else None
                    yield unit.value, at + 1, capture, step, bucket, *figures

        def kernels(run: Run) -> Iterator[Sequence[Cell]]:
            for unit, own in run.samples.items():
                padding = [None] * (widest - len(own))
                lines = zip(own.keys, own.events.tolist(), own.time_ms.T.tolist(), strict=True)
                for key, events, times_ms in lines:
                    yield unit.value, *key, unless_nan(events), *times_ms, *padding

        columns = ["unit", "sample", "round", "step", "bucket", "length ms", "computation ms"]
        sheets = [sheet(SAMPLES, *self._tagged(columns, moments))]
        if self.samples_fit:
            wide = ["unit", *Key._fields, "events", *range(1, widest + 1)]
            sheets.append(sheet(SAMPLE_KERNELS, *self._tagged(wide, kernels)))
        return sheets

    def _tagged(
        self, columns: Sequence[str | int], rows_of: Callable[[Run], _Rows], label: bool = True
    ) -> tuple[list[str | int], list[Sequence[Cell]]]:
        """Simulated figures say so in every row, since sheets get copied one by one."""
        label = label and any(run.simulated for run in self.runs)
        rows: list[Sequence[Cell]] = [
            (*row, *tags.values(), *[run.simulated] * label)
            for run, tags in zip(self.runs, self.tags, strict=True)
            for row in rows_of(run)
        ]
        return [*columns, *self.tags[0], *["simulated"] * label], rows


def timeline_chart(title: str, bars: dict[str, Times]) -> Chart:
    series = {part: [times[name] for times in bars.values()] for part, name in _PARTS.items()}
    return Chart(title, list(bars), dict(series))


def _spent_ms(run: Run, unit: Unit, coarser: Callable[[Key], Key]) -> float:
    samples = run.samples[unit]
    return float(samples.by(coarser).time_ms.sum()) / len(samples) if samples.keys else 0.0


def _gpu_ms(run: Run, unit: Unit) -> float:
    """A workbook may list operators and no kernels, and the operators may be a small part."""
    if (kernels_ms := _spent_ms(run, unit, by_kernel)) or not run.ranks:
        return kernels_ms
    busy_ms = mean_over_ranks(list(run.ranks.values()), geometric=False)["busy_time"]
    return max(_spent_ms(run, unit, by_operator), busy_ms if unit == Unit.CAPTURE else 0)


def run_warnings(runs: Sequence[Run], unit: Unit) -> list[str]:
    """Say once what holds for every run, and the rest under each run's name."""
    own = [_warnings(run, unit) for run in runs]
    common = set(own[0]).intersection(*own)
    named = zip(runs, own, strict=True)
    return [text for text in own[0] if text in common] + [
        f"{run.name}: {text}" for run, texts in named for text in texts if text not in common
    ]


def _warnings(run: Run, unit: Unit) -> list[str]:
    said = ["This is simulated data, not a measurement."] if run.simulated else []
    if run.missing_ranks.isdecimal():
        # "Missing ranks: 0" would read as none.
        said.append(f"Rank {run.missing_ranks} is missing (of {run.world_size}).")
    elif run.missing_ranks:
        said.append(f"Missing ranks: {run.missing_ranks} (of {run.world_size}).")
    if any(capture.info.with_stacks for capture in run.captures):
        said.append("Python stacks were recorded, so host times, idle time and steps are inflated.")
    if len(run.models) > 1:
        said.append(f"The ranks have different GPU models: {', '.join(run.models)}.")
    if 0 < (share := _spent_ms(run, unit, by_operator) / (_gpu_ms(run, unit) or 1)) < _MOSTLY:
        said.append(
            f"Operators account for only {share:.0%} of the GPU time. The rest was launched "
            "by a graph (see --graph-capture), outside any operator, or before the capture."
        )
    return said + run.notes
