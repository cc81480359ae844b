"""A result as a report for the terminal: findings first, then the figures behind them."""

import textwrap

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.analysis.rollup import Line, Rollup, host_ops, host_steps
from kerneltide.base.durations import format_duration as duration
from kerneltide.base.plain import printable
from kerneltide.base.wording import ranges
from kerneltide.events.losses import LINKED
from kerneltide.events.raw import CpuKind
from kerneltide.ranks.stragglers import Round
from kerneltide.reports.renderers.analysis_json import merged_stragglers
from kerneltide.reports.renderers.terminal import section, share, table
from kerneltide.reports.sections.findings import findings, idle_cause, lone_comm_warning

_TIMELINE = ("computation", "exposed_comm", "exposed_memcpy", "idle")
_MAX_GPU_LINES = 64


def render(result: Result, width: int = 100, top: int = 8) -> str:
    gpus = Rollup.of_all(result)
    lines = ["Simulated data"] if any(c.info.simulated for c in result.captures) else []
    for finding in findings(result):
        lines += textwrap.wrap(
            printable(finding.text),
            width,
            initial_indent="* ",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    if gpus.gpus:
        lines += _each_gpu(gpus, width) + _where_time_went(gpus, width, top)
        lines += _largest(gpus, width, top) + _steps(gpus, width, top)
    else:
        lines += _host_steps(result.captures, width, top)
    lines += _host(result.captures, width, top) + _across_ranks(result.rounds, width, top)
    return "\n".join(lines)


def _each_gpu(gpus: Rollup, width: int) -> list[str]:
    rows = []
    for capture, device in gpus.gpus[:_MAX_GPU_LINES]:
        gpu, source = Rollup([(capture, device)]), capture.info.source
        times = [getattr(gpu.timeline, f"{kind}_ns") for kind in _TIMELINE]
        about = [capture.info.device(device).model, source.host]
        rows.append(
            [
                _rank(capture),
                str(device),
                f"{gpu.gpu_events:,}",
                duration(gpu.timeline.total_ns),
                *(share(time_ns, gpu.timeline.total_ns) for time_ns in times),
                ", ".join(filter(None, about)),
            ]
        )
    heads = ["rank", "GPU", "events", "elapsed", "compute", "comm", "copy", "idle", "model"]
    lines = table(heads, rows, width)
    if len(gpus.gpus) > _MAX_GPU_LINES:
        lines.append(f"  and {len(gpus.gpus) - _MAX_GPU_LINES:,} more; --format json has all")
    unlinked = "".join(f", {count:,} {reason}" for reason, count in gpus.unlinked.items())
    lines.append(f"  Events: {gpus.outcomes.get(LINKED, 0):,} linked{unlinked}.")
    if (replay := gpus.replay).nodes:
        lines.append(
            f"  Replay: error {gpus.replay_error:.2%}; {replay.anchored:,} of {replay.nodes:,}"
            f" nodes anchored; {replay.inferred_edges:,} edges inferred."
        )
    if len(gpus.gpus) > 1:
        lines.append(f"  Times below are sums over these {len(gpus.gpus):,}.")
    return section("GPU timeline (comm and copy: the part that computation does not hide)", lines)


def _where_time_went(gpus: Rollup, width: int, top: int) -> list[str]:
    idle_ns, path_ns = gpus.timeline.idle_ns, gpus.replay.simulated_ns
    idle = [
        [*_time_and_share(line, idle_ns), f"{line['count']:,}", idle_cause(line)]
        for line in gpus.idle[:top]
    ]
    kinds = sorted(gpus.replay.critical_path_ns.items(), key=lambda item: -item[1])
    by_kind = ", ".join(f"{kind} {share(time_ns, path_ns)}" for kind, time_ns in kinds if time_ns)
    path = [
        [*_time_and_share(line, path_ns), line["kind"], line["op"] or "(outside any operator)"]
        for line in gpus.path[:top]
    ]
    path_lines = table(["time", "share", "kind", "operator"], path, width)
    return [
        *section("Why the GPU was idle", table(["time", "share", "gaps", "cause"], idle, width)),
        *section(f"Critical path: {by_kind}", path_lines),
    ]


def _largest(gpus: Rollup, width: int, top: int) -> list[str]:
    all_ns = sum(line["total_ns"] for line in gpus.kernels)

    def ranked(lines: list[Line], head: str) -> list[str]:
        rows = [
            [*_time_and_share(line, all_ns), f"{line['count']:,}", line["name"]]
            for line in sorted(lines, key=lambda line: -line["total_ns"])[:top]
        ]
        return table(["GPU time", "share", "events", head], rows, width)

    ops = [{**line, "name": line["op"]} for line in gpus.ops]
    ops += [{**line, "name": f"({line['graph_launch']})"} for line in gpus.graph_launches]
    savings = [
        [
            duration(line["saved_ns"]),
            share(line["saved_ns"], gpus.replay.simulated_ns),
            line["name"],
        ]
        for line in gpus.savings[:top]
    ]
    saved = table(["saved", "share", "kernel"], savings, width)
    if saved:
        saved += textwrap.wrap(
            lone_comm_warning(gpus), width, initial_indent="  ", subsequent_indent="  "
        )
    return [
        *section("Operators", ranked(ops, "operator")),
        *section("Kernels", ranked(gpus.kernels, "kernel")),
        *section("What halving a kernel would save (simulated)", saved),
    ]


def _steps(gpus: Rollup, width: int, top: int) -> list[str]:
    whole = [line for line in gpus.steps if not line["partial"]]
    by_step: dict[tuple[int, str], list[Line]] = {}
    for line in whole:
        by_step.setdefault((line["number"], line["bucket"]), []).append(line)
    rows = []
    for (number, bucket), lines in list(by_step.items())[:top]:
        total_ns = sum(line["total_ns"] for line in lines)
        wrong_ns = sum(abs(line["baseline_ns"] - line["measured_ns"]) for line in lines)
        rows.append(
            [
                duration(sum(line["host_dur_ns"] for line in lines) / len(lines)),
                duration(total_ns / len(lines)),
                *(share(sum(line[f"{kind}_ns"] for line in lines), total_ns) for kind in _TIMELINE),
                share(wrong_ns, total_ns),
                f"{number if number >= 0 else ''} {bucket}".strip(),
            ]
        )
    heads = ["host span", "GPU span", "compute", "comm", "copy", "idle", "replay error", "step"]
    out = table(heads, rows, width)
    if partial := len(gpus.steps) - len(whole):
        out.append(f"  {partial:,} left out as partial.")
    return section("Steps" if len(whole) == len(by_step) else "Steps (means)", out)


def _host_steps(captures: list[CaptureResult], width: int, top: int) -> list[str]:
    rows = [
        [duration(line["host_dur_ns"]), _rank(capture), str(line["number"])]
        for capture in captures
        for line in host_steps(capture)
        if not line["partial"]
    ]
    return section("Steps", table(["step time", "rank", "step"], rows[:top], width))


def _host(captures: list[CaptureResult], width: int, top: int) -> list[str]:
    ops = [line for line in host_ops(captures) if line["kind"] == CpuKind.OP]
    columns = ("inclusive_ns", "exclusive_ns", "gpu_inclusive_ns", "gpu_exclusive_ns")
    rows = [
        [*(duration(line[column]) for column in columns), f"{line['count']:,}", line["name"]]
        for line in sorted(ops, key=lambda line: -line["exclusive_ns"])[:top]
    ]
    heads = ["host incl.", "host excl.", "GPU incl.", "GPU excl.", "calls", "operator"]
    return section("Operators by host time", table(heads, rows, width))


def _across_ranks(rounds: list[Round], width: int, top: int) -> list[str]:
    if not rounds:
        return []
    waits = [
        [
            str(found.rank),
            f"{found.collectives_last} of {found.collectives}",
            duration(found.wait_caused_ns),
            duration(found.first_wait_ns),
            found.host,
        ]
        for found in merged_stragglers(rounds)[:top]
        if found.collectives_last
    ]
    lines = table(["rank", "last to", "wait caused", "of it in the first", ""], waits, width)
    if lines:
        lines.append("  A capture's first collective names no rank, as profilers start apart.")
    matched, unmatched = sum(r.matched for r in rounds), sum(r.unmatched for r in rounds)
    lines.append(f"  Collectives: {matched:,} matched; {unmatched:,} on some rank unmatched.")
    if bubble_ns := sum(one.bubble_ns for one in rounds):
        lines.append(f"  Pipeline stages waited {duration(bubble_ns)} for each other.")
    latest = rounds[-1]
    if len(latest.ranks) < latest.world_size:
        lines.append(f"  Only ranks {ranges(latest.ranks)} of {latest.world_size:,} were given.")
    transfers = [
        [
            f"{t.count:,}",
            duration(t.transfer_ns),
            duration(t.wait_ns),
            f"{t.bus_bytes / t.sized_transfer_ns:.3g} GB/s" if t.sized_transfer_ns else "-",
            f"{t.name} in group {t.group}" if t.group else t.name,
        ]
        for t in latest.transfers[:top]
    ]
    heads = ["count", "transfer", "waiting", "bus bandwidth", "collective"]
    title = "Collectives" if len(rounds) == 1 else "Collectives of the last round"
    return section("Across ranks", lines) + section(title, table(heads, transfers, width))


def _rank(capture: CaptureResult) -> str:
    rank = capture.info.source.rank
    return str(rank) if rank >= 0 else "-"


def _time_and_share(line: Line, whole_ns: int) -> list[str]:
    return [duration(line["total_ns"]), share(line["total_ns"], whole_ns)]
