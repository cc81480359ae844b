"""The document of `compare`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kerneltide.analysis.compare.comparison import VISIBLE_MS, Comparison, Difference
from kerneltide.analysis.compare.gate import WALL_TIME, Verdict, why_inconclusive
from kerneltide.analysis.compare.model import TYPES, Times, Unit
from kerneltide.analysis.compare.noise import Change
from kerneltide.analysis.compare.runs import STEP_TIME, ZEROS_IN_GEOMETRIC_MEAN, percent_of
from kerneltide.analysis.compare.wall_times import STRETCHES
from kerneltide.base.names import shown_kernel
from kerneltide.base.wording import ranges
from kerneltide.measure.section import Cell, Section
from kerneltide.reports.document import TOP_BARS, Chart, Document, format_ms, sheet, unless_nan
from kerneltide.reports.sections.owner_changes import owner_changes
from kerneltide.reports.sections.run_sheets import RunSheets, run_warnings, timeline_chart

#: aorta calls a rank's time "Similar" within this many percent.
_SIMILAR_PERCENT = 1
_FIGURES = ("baseline ms", "test ms", "change ms", "change %", "noise ms", "status")


def comparison_document(
    comparison: Comparison, verdict: Verdict | None, geometric: bool, failures: Sequence[str] = ()
) -> Document:
    runs = baseline, test = comparison.baseline, comparison.test
    sheets = RunSheets(runs, [{"source": run.name} for run in runs], comparison.unit, geometric)
    simulated = baseline.simulated or test.simulated
    layout, charts = [], _change_charts(comparison)
    if baseline.ranks:
        layout += [replace(one, title="") for one in sheets.timelines(brief=False)]
        bars = {run.name: sheets.mean(run)[0] for run in runs}
        charts.append(timeline_chart("GPU time over the whole capture, mean of ranks", bars))
    owners = owner_changes(comparison)
    layout += [_overall(comparison), *_causes(comparison), *_change_sheets(comparison)]
    layout += owners.sections
    layout += _timeline_differences(comparison, sheets) if baseline.ranks else []
    return Document(
        kind="comparison",
        title=f"{test.name} against {baseline.name}" + " (simulated)" * simulated,
        findings=_findings(comparison, verdict),
        warnings=[*(f"Not read: {failure}" for failure in failures), *_warnings(comparison)],
        notes=[*_notes(comparison, geometric), *owners.notes, *sheets.measure_notes()],
        sections=[
            *layout,
            *sheets.work(titled=False, brief=False),
            *sheets.measures,
            sheets.described(),
        ],
        charts=charts,
        flames=owners.flames,
        facts={
            "baseline": baseline.name,
            "test": test.name,
            "unit": comparison.unit.value,
            "simulated": simulated,
            "different_gpus": _gpus_differ(comparison),
            "length_ratio": comparison.length_ratio,
            "inconclusive": bool(why_inconclusive(comparison)),
            "gate": verdict,
            "causes": [cause.as_json() for cause in comparison.explanation.causes],
        },
    )


def _has_captures(comparison: Comparison) -> bool:
    return bool(comparison.baseline.captures or not comparison.wall)


def _measures(comparison: Comparison) -> dict[str, Change]:
    measures = {WALL_TIME: comparison.wall} if comparison.wall else {}
    if _has_captures(comparison):
        measures[f"{comparison.unit} time"] = comparison.length
    if comparison.baseline.ranks:
        measures["computation"] = comparison.computation
    return measures


def _findings(comparison: Comparison, verdict: Verdict | None) -> list[str]:
    found = []
    if verdict:
        gate = f"--fail-above {verdict.limit * 100:g}%"
        found.append(f"{verdict.outcome.upper()} ({gate}): {verdict.reason}.")
    elif reason := why_inconclusive(comparison):
        found.append(f"Inconclusive: {reason}.")
    for name, change in _measures(comparison).items():
        times = f"from {format_ms(change.baseline_ms)} to {format_ms(change.test_ms)}"
        found.append(
            f"{name.capitalize()} goes {times}: {change.ratio or 0:+z.1%}, {change.status}."
        )
    if comparison.wall and comparison.wall.status == "slower":
        found += _why(comparison, comparison.wall)
    leading = comparison.kernels if comparison.kernels_alike else comparison.operators
    real = [one for one in leading or comparison.operators if one.change.status != "within noise"]
    for word, sign in (("loss", 1), ("gain", -1)):
        if one := next((one for one in real if one.change.delta_ms * sign >= VISIBLE_MS), None):
            size = f"{format_ms(abs(one.change.delta_ms))} per {comparison.unit}"
            found.append(f"Largest {word}: {_short(one)}, {size} ({one.change.status}).")
    return found


def _why(comparison: Comparison, change: Change) -> list[str]:
    causes, _, late = comparison.explanation
    known = [c for c in causes if c.kind != "unexplained" and c.added_ns >= change.delta_ms * 1e5]
    parts = [f"{c.added_ns / change.delta_ms / 1e6:.0%} is {c.words}" for c in known[:3]]
    where = f" The others wait for rank{'s' * (len(late) > 1)} {ranges(late)}." * bool(late)
    return [f"Of the added time, {'; '.join(parts)}.{where}"] * bool(parts)


def _causes(comparison: Comparison) -> list[Section]:
    rows = [
        (cause.added_ns / 1e6, cause.kind, cause.words, " > ".join(cause.stack))
        for cause in comparison.explanation.causes
    ]
    heads = ["added ms", "kind", "cause", "stack"]
    is_real = (comparison.wall or comparison.length).status in ("slower", "noise unknown")
    title = f"Why a {comparison.unit} takes longer"
    return [
        sheet("Causes", heads, rows, title, ["added ms", "cause"] * is_real, ranked=True)
    ] * bool(rows)


def _short(difference: Difference) -> str:
    key = difference.key
    return shown_kernel(key.kernel) if key.kernel else key.operator[:80]


def _gpus_differ(comparison: Comparison) -> bool | None:
    before, after = comparison.baseline.models, comparison.test.models
    return before != after if before and after else None


def _warnings(comparison: Comparison) -> list[str]:
    runs, unit, said = (comparison.baseline, comparison.test), comparison.unit, []
    models = "; ".join(f"{r.name} on {', '.join(r.models) or 'a GPU not named'}" for r in runs)
    if _gpus_differ(comparison):
        said.append(f"The sides ran on different GPU models: {models}.")
    elif runs[0].models != runs[1].models:
        said.append(f"The sides may have run on different GPU models: {models}.")
    if not comparison.kernels_alike:
        said.append(
            "Most kernels have other names, as between vendors: "
            "the sides line up by operator and shape."
        )
    if comparison.length_ratio not in (None, 1):
        said.append(
            f"{runs[1].name} launches every kernel {comparison.length_ratio:.3g} times as often,"
            " as with another number of iterations. Its times are divided by that."
        )
    said += run_warnings(runs, unit)
    if runs[0].world_size != runs[1].world_size:
        said.append(f"The jobs have {runs[0].world_size} and {runs[1].world_size} ranks.")
    for run, used in zip(runs, comparison.pairing.used, strict=True):
        if unused := len(run.samples[unit]) - used:
            said.append(
                f"{run.name}: Steps whose load the other side lacks are left out: {unused}."
            )
        if unit == Unit.CAPTURE and not run.samples[Unit.STEP]:
            said.append(f"{run.name}: No whole step is marked, so whole captures are compared.")
        if run.ranks and not run.samples[unit].keys:
            said.append(f"{run.name}: It records no kernels or operators to compare.")
    return said


def _notes(comparison: Comparison, geometric: bool) -> list[str]:
    pairing, unit = comparison.pairing, comparison.unit
    notes = [
        f"Times are per {unit} and GPU, from samples of {pairing.used[0]} and {pairing.used[1]}. "
        "A change above zero is time lost."
    ]
    if comparison.wall:
        steps = f"{comparison.baseline.wall_steps:,} and {comparison.test.wall_steps:,}"
        about_wall = (
            f"Step wall time is the mean of {steps} steps, pauses included, but not the profiled "
            f"ones or a process's first. Its noise is judged over {STRETCHES} stretches of them."
        )
        if not _has_captures(comparison):
            return [about_wall]
        notes.append(about_wall)
    if pairing.degrees:
        over = "captures" if pairing.by_capture else f"{unit}s"
        notes.append(f"Noise is how far chance could move a change, at 95%, judged over {over}.")
    if comparison.baseline.ranks:
        notes.append(
            "GPU timelines cover whole captures, however many steps they hold. "
            "Their percent_change follows aorta: above zero is faster."
        )
    return notes + [STEP_TIME] * (unit == Unit.STEP) + [ZEROS_IN_GEOMETRIC_MEAN] * geometric


def _figures(change: Change) -> tuple[Cell, ...]:
    percent = None if change.ratio is None else 100 * change.ratio
    times_ms = change.baseline_ms, change.test_ms, change.delta_ms
    return *times_ms, percent, change.noise_ms, change.status


def _overall(comparison: Comparison) -> Section:
    rows = [(name, *_figures(change)) for name, change in _measures(comparison).items()]
    title = f"Per {comparison.unit}"
    return sheet("Overall_Changes", ["measure", *_FIGURES], rows, title, [*_FIGURES, "measure"])


def _change_sheets(comparison: Comparison) -> list[Section]:
    def changes(
        name: str, what: str, keys: list[str], found: list[Difference], brief: bool
    ) -> Section:
        rows = [
            (
                *(getattr(one.key, key) for key in keys),
                *_figures(one.change),
                *map(unless_nan, (one.baseline_events, one.test_events)),
            )
            for one in found
        ]
        columns = [*keys, *_FIGURES, "baseline events", "test events"]
        title = f"{what}, by time gained or lost per {comparison.unit}"
        return sheet(name, columns, rows, title, [*_FIGURES, *keys] * brief, ranked=True)

    alike, shaped = comparison.kernels_alike, ["operator", "shapes"]
    only_kernels = not comparison.operators
    sheets = [
        changes("Kernel_Changes", "Kernels", ["kernel"], comparison.kernels, alike or only_kernels),
        changes("Operator_Changes", "Operators", ["operator"], comparison.operators, True),
        changes("Shape_Changes", "Operators and shapes", shaped, comparison.shapes, not alike),
    ]
    return sheets if alike else [*sheets[1:], sheets[0]]


def _timeline_differences(comparison: Comparison, sheets: RunSheets) -> list[Section]:
    """These two have the columns of aorta's comparison."""
    baseline, test = comparison.baseline, comparison.test

    def rows(before: Sequence[Times], after: Sequence[Times]) -> Iterator[list[Cell]]:
        for name in sorted(TYPES):
            (old_ms, old), (new_ms, new) = ([t[name] for t in side] for side in (before, after))
            ratio = new_ms / old_ms if old_ms else None
            faster = None if ratio is None else 100 * (1 - ratio)
            yield [name, old_ms, new_ms, new_ms - old_ms, faster, ratio, old, new, new - old]

    by_rank = []
    for rank in sorted(baseline.ranks.keys() & test.ranks.keys()):
        sides = [(run.ranks[rank], percent_of(run.ranks[rank])) for run in (baseline, test)]
        by_rank += [[rank, *row[:5], _standing(row), *row[5:]] for row in rows(*sides)]
    names = baseline.name, test.name, "diff"
    times = ["type", *(f"{name}_time_ms" for name in names), "percent_change"]
    shares = ["ratio", *(f"{name}_percent" for name in names)]
    summary = list(rows(sheets.mean(baseline), sheets.mean(test)))
    title = "GPU timeline over the whole capture, mean of ranks"
    return [
        sheet("Summary_Comparison", [*times, *shares], summary, title, [*times[1:4], "type"]),
        sheet("Comparison_By_Rank", ["rank", *times, "status", *shares], by_rank),
    ]


def _standing(row: Sequence[Cell]) -> str:
    old_ms, new_ms = float(row[1] or 0), float(row[2] or 0)
    if abs(new_ms - old_ms) * 100 <= _SIMILAR_PERCENT * old_ms:
        return "Similar"
    return "Better" if new_ms < old_ms else "Worse"


def _change_charts(comparison: Comparison) -> list[Chart]:
    kernels = comparison.kernels if comparison.kernels_alike or not comparison.operators else []
    charts = []
    for what, found in (("Kernels", kernels), ("Operators", comparison.operators)):
        if top := [one for one in found[:TOP_BARS] if abs(one.change.delta_ms) >= VISIBLE_MS]:
            kinds = [_kind(one.change) for one in top]
            series: dict[str, Sequence[float]] = {
                kind: [o.change.delta_ms * (k == kind) for o, k in zip(top, kinds, strict=True)]
                for kind in ("slower", "faster", "within noise")
                if kind in kinds
            }
            title = f"{what}: time lost (+) or gained per {comparison.unit}"
            charts.append(Chart(title, [_short(one) for one in top], series))
    return charts


def _kind(change: Change) -> str:
    if change.status == "within noise":
        return change.status
    return "slower" if change.delta_ms > 0 else "faster"
