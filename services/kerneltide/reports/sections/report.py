"""The document of `report`, for one run or a sweep."""

from collections.abc import Sequence

from kerneltide.analysis.compare.model import TYPES, Run, Unit, by_kernel, by_operator
from kerneltide.analysis.compare.runs import STEP_TIME, ZEROS_IN_GEOMETRIC_MEAN
from kerneltide.analysis.compare.sweep import Placing, Sweep
from kerneltide.analysis.compare.workbooks import CONFIG
from kerneltide.analysis.pipeline import finish
from kerneltide.analysis.result import Options
from kerneltide.base.names import shown_kernel
from kerneltide.base.wording import counted, ranges
from kerneltide.measure.scope import Scope
from kerneltide.measure.section import Cell, Section
from kerneltide.readers.workbook import folded
from kerneltide.reports.document import TOP_BARS, Chart, Document, format_ms, sheet
from kerneltide.reports.sections.advice import lead
from kerneltide.reports.sections.findings import Finding, findings
from kerneltide.reports.sections.run_sheets import (
    CHART_BARS,
    RunSheets,
    run_warnings,
    timeline_chart,
)

# A group key must not take the place of one of these columns.
_RESERVED = frozenset(
    """type timems percent numranks rank source simulated fullconfig kernel operator shapes events
    unit sample round step steps bucket gpus worldsize missingranks formatversion place status
    sheet note finding findingkind""".split()  # noqa: SIM905
)


def report_document(sweep: Sweep, failures: Sequence[str] = ()) -> Document:
    runs, single = sweep.runs, len(sweep.runs) == 1
    # This comes first, since it also simulates each run's ranks together.
    found = [_analysis_findings(run) for run in runs]
    sheets = RunSheets(runs, [_tags(run) for run in runs], sweep.unit, sweep.geometric)
    simulated = any(run.simulated for run in runs)
    title = f"GPU timeline of {counted(len(runs[0].ranks), 'rank')}"
    title = title if single else f"Sweep of {len(runs)} configurations"
    headlines = _run_findings(runs[0], sheets) if single else _sweep_findings(sweep)
    return Document(
        kind="report",
        title=title + " (simulated)" * simulated,
        findings=[*(f.text for f in found[0] if single), *headlines],
        lead=lead(runs[0].scope, found[0]) if single else None,
        warnings=_warnings(sweep, failures),
        notes=[*_notes(sweep, sheets), *sheets.measure_notes()],
        sections=[
            *sheets.timelines(brief=single),
            *([] if single else [_ranking(sweep, sheets), *_pivots(sheets)]),
            sheets.by_rank(),
            *sheets.work(titled=True, brief=single),
            *sheets.measures,
            *sheets.findings(found),
            sheets.described(),
            *sheets.samples(),
        ],
        charts=_run_charts(runs[0], sheets) if single else _sweep_charts(sweep, sheets),
        facts={
            "mean": "geometric" if sweep.geometric else "arithmetic",
            "unit": sweep.unit.value,
            "simulated": simulated,
            "best": None if single else runs[0].name,
            "best_within_noise": None if single else _is_within_noise(sweep.placings[1]),
        },
    )


def _analysis_findings(run: Run) -> list[Finding]:
    """What `analyze` says of the same captures. A run read from workbooks has none."""
    result = finish(run.captures, [], Options())
    return findings(result, Scope(result.captures)) if result.captures else []


def _tags(run: Run) -> dict[str, Cell]:
    if not run.config:
        return {}
    taken = {key for key in run.config if folded(key) in _RESERVED or key.isdecimal()}
    keys = {f"group_{key}" if key in taken else key: _typed(v) for key, v in run.config.items()}
    return {CONFIG: run.name, **keys}


def _typed(value: str) -> Cell:
    """Let a spreadsheet sort 64 before 256."""
    is_plain = value.isascii() and value.isdecimal() and len(value) < 15
    return int(value) if is_plain and value == str(int(value)) else value


def _run_findings(run: Run, sheets: RunSheets) -> list[str]:
    times, percents = sheets.mean(run)
    gpu = "the average rank's GPU" if len(run.ranks) > 1 else "a GPU"
    found = [
        f"Over {format_ms(times['total_time'])}, {gpu} computes "
        f"{percents['computation_time']:.1f}% of the time, waits on communication "
        f"{percents['exposed_comm_time']:.1f}% and is idle {percents['idle_time']:.1f}%."
    ]
    if len(run.ranks) > 1:
        computing = sorted((own["computation_time"], rank) for rank, own in run.ranks.items())
        (least_ms, least), (most_ms, most) = computing[0], computing[-1]
        found.append(
            f"Computation ranges from {format_ms(least_ms)} on rank {least} "
            f"to {format_ms(most_ms)} on rank {most}."
        )
    if steps := run.samples[Unit.STEP]:
        mean = format_ms(float(steps.length_ms.mean()))
        found.append(f"Step time is {mean} (mean of {counted(len(steps), 'whole step')}).")
    return found


def _is_within_noise(placing: Placing) -> bool | None:
    change = placing.against_best
    if change is None or change.noise_ms is None:
        return None
    return change.delta_ms <= change.noise_ms


def _measure(sweep: Sweep) -> str:
    return "step time" if sweep.unit == Unit.STEP else "total_time"


def _sweep_findings(sweep: Sweep) -> list[str]:
    best, second = sweep.placings[:2]
    change = second.against_best
    assert change is not None
    found = [f"Best: {best.run.name}, with a {_measure(sweep)} of {format_ms(best.length_ms)}."]
    gap = f"{second.run.name}, which takes {change.ratio or 0:.1%} longer"
    if change.noise_ms is None:
        return [*found, f"Next: {gap}. With one sample of each, that may be noise."]
    noise = f"noise ±{change.noise_ms / (best.length_ms or 1):.1%}, over {second.noise_over}"
    standing = "within noise of" if _is_within_noise(second) else "clearly ahead of"
    return [*found, f"The best is {standing} the next, {gap} ({noise})."]


def _ranking(sweep: Sweep, sheets: RunSheets) -> Section:
    rows = []
    for place, (placing, tags) in enumerate(zip(sweep.placings, sheets.tags, strict=True), 1):
        run, change, percents = placing.run, placing.against_best, sheets.mean(placing.run)[1]
        behind: tuple[Cell, ...] = None, None, "best"
        if change:
            status = {None: "noise unknown", True: "within noise", False: "slower"}
            ratio = 100 * (change.ratio or 0.0)
            behind = ratio, change.noise_ms, status[_is_within_noise(placing)]
        shares = percents["computation_time"], percents["exposed_comm_time"], percents["idle_time"]
        counts = len(run.ranks), len(run.samples[Unit.STEP])
        rows.append((place, *tags.values(), placing.length_ms, *behind, *shares, *counts))
    figures = [f"{_measure(sweep)} ms", "behind best %", "noise ms", "status"]
    shares_of = ["computation %", "exposed comm %", "idle %"]
    columns = ["place", *sheets.tags[0], *figures, *shares_of, "num_ranks", "steps"]
    brief = ["place", *figures, "idle %", "num_ranks", CONFIG]
    return sheet("Ranking", columns, rows, "Configurations, fastest first", brief)


def _pivots(sheets: RunSheets) -> list[Section]:
    means = [sheets.mean(run) for run in sheets.runs]
    columns = ["type", *(run.name for run in sheets.runs)]
    return [
        sheet(name, columns, [(t, *(mean[at][t] for mean in means)) for t in sorted(TYPES)])
        for at, name in enumerate(("Pivot_Time_ms", "Pivot_Percent"))
    ]


def _run_charts(run: Run, sheets: RunSheets) -> list[Chart]:
    busiest = sorted(run.ranks, key=lambda rank: -run.ranks[rank]["computation_time"])
    title = "GPU time by rank"
    if len(busiest) > CHART_BARS:
        title += f", the {CHART_BARS} that compute longest"
    bars = {f"rank {rank}": run.ranks[rank] for rank in sorted(busiest[:CHART_BARS])}
    charts = [timeline_chart(title, bars)]
    for name, coarser in (("kernels", by_kernel), ("operators", by_operator)):
        lines = [(float(line[1] or 0), str(line[0])) for line in sheets.totals(run, coarser)]
        if top := sorted(lines, reverse=True)[:TOP_BARS]:
            names, times_ms = [shown_kernel(n) for _, n in top], [ms for ms, _ in top]
            charts.append(Chart(f"Top {name}, per {sheets.unit}", names, {"GPU time": times_ms}))
    return charts


def _sweep_charts(sweep: Sweep, sheets: RunSheets) -> list[Chart]:
    top = sweep.placings[:CHART_BARS]
    names, lengths_ms = [p.run.name for p in top], [p.length_ms for p in top]
    charts = [Chart("Step time by configuration", names, {"step time": lengths_ms})]
    bars = {placing.run.name: sheets.mean(placing.run)[0] for placing in top}
    return [*charts * (sweep.unit == Unit.STEP), timeline_chart("GPU time by configuration", bars)]


def _warnings(sweep: Sweep, failures: Sequence[str]) -> list[str]:
    said = [f"Not read: {failure}" for failure in failures]
    said += [f"{name}: has no GPU events and is left out." for name in sweep.left_out]
    said += run_warnings(sweep.runs, sweep.unit)
    if len({tuple(run.models) for run in sweep.runs if run.models}) > 1:
        models = sorted({model for run in sweep.runs for model in run.models})
        said.append(f"The configurations ran on different GPU models: {', '.join(models)}.")
    everyone = {rank for run in sweep.runs for rank in run.ranks}
    for run in sweep.runs:
        if beyond := [rank for rank in everyone if rank >= run.world_size]:
            said.append(f"{run.name}: Missing ranks that others have: {ranges(beyond)}.")
    return said


def _notes(sweep: Sweep, sheets: RunSheets) -> list[str]:
    notes = [STEP_TIME] * (sweep.unit == Unit.STEP) + [ZEROS_IN_GEOMETRIC_MEAN] * sweep.geometric
    if any(placing.noise_over == "ranks" for placing in sweep.placings):
        notes.append(
            "With one sample of each configuration, noise is the spread over ranks, "
            "which misses what changes from run to run. Profile several steps."
        )
    summaries = [summary for run in sweep.runs for summary in run.scope.summaries]
    if waited_ns := sum(int(summary.kernels.waited_ns.sum()) for summary in summaries):
        notes.append(
            "Kernel and operator times leave out a kernel's wait for the one before it on its"
            f" stream, {format_ms(waited_ns / 1e6)} over all captures. `analyze` counts that wait."
        )
    if not sheets.samples_fit:
        notes.append("Kernel times by step are too many to store: `compare` needs the traces.")
    return notes
