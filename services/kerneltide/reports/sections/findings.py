"""What matters most in a result, in plain words."""

from collections import Counter
from typing import NamedTuple

from kerneltide.analysis.result import Result
from kerneltide.analysis.rollup import Line, Rollup, host_ops
from kerneltide.base.durations import format_duration
from kerneltide.base.plain import shortened
from kerneltide.events.raw import CpuKind
from kerneltide.events.simulation import IDLE_CAUSES
from kerneltide.events.vendors import HOST_BACKENDS
from kerneltide.fleet.names import short_kernel

_NAME_WIDTH = 70
#: Shares of the elapsed time below which there is nothing to say.
_WORTH_SAYING = 0.05
_WORTH_HALVING = 0.01
_DOUBTFUL_REPLAY = 0.03
#: What makes a cause, as a table words it, follow "mostly".
_CAUSE_LEAD_INS = {"sync": "because ", "launch": "from ", "unexplained": "with "}


class Finding(NamedTuple):
    #: "what_if", "idle", "straggler", "comm", "saving", "busy", "host" or "replay".
    kind: str
    text: str


def findings(result: Result) -> list[Finding]:
    gpus = Rollup.of_all(result)
    if not gpus.timeline.total_ns:
        return [*_stragglers(result), *_without_timeline(result, gpus)]
    return [
        *_what_if(result, gpus),
        *_stragglers(result),
        _idle(gpus),
        *_comm(gpus),
        *_saving(gpus),
        *_doubts(result, gpus),
    ]


def idle_cause(line: Line) -> str:
    """Word a line of `Rollup.idle`."""
    places = [shortened(name, _NAME_WIDTH) for name in (line["annotation"], line["op"]) if name]
    where = f" in {' > '.join(places)}" if places else ""
    if line["cause"] == "host":
        return f"waiting for the host{where or ' outside any operator'}"
    return IDLE_CAUSES[line["cause"]] + where


def lone_comm_warning(gpus: Rollup) -> str:
    """Say so if much of the simulated time is in collectives whose waiting is unknown."""
    lone_ns = gpus.unjoined_comm_ns
    if not lone_ns or lone_ns < _WORTH_SAYING * gpus.timeline.total_ns:
        return ""
    infos = [capture.info for capture, _ in gpus.gpus]
    given, size = len({info.source.rank for info in infos}), max(i.world_size for i in infos)
    which = f" ({given:,} of {size:,} were given)" if 1 < given < size else ""
    return (
        f"{format_duration(lone_ns)} of communication was replayed without the other ranks{which},"
        " so its waiting counts as work and simulated changes can be far off."
    )


def _what_if(result: Result, gpus: Rollup) -> list[Finding]:
    replay, count = gpus.replay, len(gpus.gpus)
    if not (result.what_if and replay.baseline_ns):
        return []
    rules = " ".join(rule.label for rule in result.what_if.rules)
    before, after = (format_duration(n / count) for n in (replay.baseline_ns, replay.simulated_ns))
    change = replay.simulated_ns / replay.baseline_ns - 1
    mean = " (mean of the GPUs)" if count > 1 else ""
    text = f"Simulated with {rules}: {before} becomes {after}, {change:+z.1%}{mean}."
    return [Finding("what_if", text)]


def _stragglers(result: Result) -> list[Finding]:
    named = [(r, culprit) for r in result.rounds if (culprit := r.culprit)]
    times = Counter((r.workload, culprit.rank) for r, culprit in named)
    found = []
    for (workload, rank), count in times.most_common():
        own = [(r, c) for r, c in named if (r.workload, c.rank) == (workload, rank)]
        host = f" on {shortened(own[0][1].host, _NAME_WIDTH)}" if own[0][1].host else ""
        delay_ns, elapsed_ns = sum(c.delay_ns for _, c in own), sum(r.elapsed_ns for r, _ in own)
        # Some rank is a little late in any one round, so a small delay has to recur.
        recurs = count > 1 and 2 * count > len(result.rounds)
        if delay_ns < _WORTH_SAYING * elapsed_ns and not recurs:
            continue
        delay_ns += sum(c.first_delay_ns for _, c in own)
        rounds = f" in {count} of {len(result.rounds)} rounds" if len(result.rounds) > 1 else ""
        text = (
            f"Rank {rank}{host} keeps the others waiting{rounds}: it is last to"
            f" {sum(c.collectives_last for _, c in own)} of {sum(c.collectives for _, c in own)}"
            f" collectives. Each other rank loses {format_duration(delay_ns)} to it in all,"
            f" {delay_ns / max(elapsed_ns, 1):.0%} of the time."
        )
        found.append(Finding("straggler", text))
    return found


def _idle(gpus: Rollup) -> Finding:
    timeline = gpus.timeline
    share = timeline.idle_ns / timeline.total_ns
    subject = "GPU" if len(gpus.gpus) == 1 else "GPUs"
    if share < _WORTH_SAYING or not gpus.idle:
        top = gpus.kernels[0]
        text = (
            f"{subject} busy {1 - share:.0%}; the largest kernel is"
            f" {short_kernel(top['name'])},"
            f" at {top['total_ns'] / timeline.total_ns:.0%} of the time."
        )
        return Finding("busy", text)
    top = _leading_cause(gpus.idle)
    part = top["total_ns"] / timeline.idle_ns
    each = format_duration(top["total_ns"] / max(top["count"], 1))
    waits = (
        f"{top['count']:,} waits averaging {each}" if top["count"] > 1 else f"one wait of {each}"
    )
    cause = _CAUSE_LEAD_INS.get(top["cause"], "") + idle_cause(top)
    text = (
        f"{subject} idle {share:.0%}, {'mostly' if part > 0.5 else 'above all'} {cause}:"
        f" {waits}, {part:.0%} of the idle time."
    )
    return Finding("idle", text)


def _leading_cause(lines: list[Line]) -> Line:
    """The largest cause, where an annotation stands for all its operators unless one leads."""
    merged: dict[tuple[str, str, str], Line] = {}
    for line in lines:
        key = line["cause"], line["annotation"], "" if line["annotation"] else line["op"]
        if key not in merged:
            merged[key] = dict(line)
            continue
        merged[key]["total_ns"] += line["total_ns"]
        merged[key]["count"] = max(merged[key]["count"], line["count"])
    top = max(merged.values(), key=lambda line: line["total_ns"])
    largest = next(x for x in lines if all(x[k] == top[k] for k in ("cause", "annotation", "op")))
    return top if largest["total_ns"] > 0.9 * top["total_ns"] else {**top, "op": ""}


def _comm(gpus: Rollup) -> list[Finding]:
    timeline = gpus.timeline
    share = timeline.exposed_comm_ns / timeline.total_ns
    if share < _WORTH_SAYING:
        return []
    hidden = 1 - timeline.exposed_comm_ns / timeline.total_comm_ns
    text = f"Exposed communication takes {share:.0%}; computation hides {hidden:.0%} of all of it."
    return [Finding("comm", text)]


def _saving(gpus: Rollup) -> list[Finding]:
    # Halving a collective on one rank alone halves its waiting, which no faster link would do.
    unsure = gpus.comm_kernels if lone_comm_warning(gpus) else {}
    top = next((line for line in gpus.savings if line["name"] not in unsure), None)
    if not top or top["saved_ns"] < _WORTH_HALVING * max(gpus.replay.simulated_ns, 1):
        return []
    text = (
        f"Halving {short_kernel(top['name'])} would save"
        f" {top['saved_ns'] / max(gpus.replay.simulated_ns, 1):.1%} of the time (simulated)."
    )
    return [Finding("saving", text)]


def _doubts(result: Result, gpus: Rollup) -> list[Finding]:
    texts = [lone_comm_warning(gpus)] if result.what_if else []
    if (error := gpus.replay_error) > _DOUBTFUL_REPLAY:
        texts.append(f"The replay is off by {error:.0%}, so take simulated figures with care.")
    unexplained = gpus.replay.critical_path_ns["unexplained"] / max(gpus.replay.simulated_ns, 1)
    if unexplained > _DOUBTFUL_REPLAY:
        texts.append(
            f"{unexplained:.0%} of the critical path is waiting with no recorded cause. The replay"
            " copies when those waits end, so it understates both its error and any saving."
        )
    return [Finding("replay", text) for text in texts if text]


def _without_timeline(result: Result, gpus: Rollup) -> list[Finding]:
    if gpus.kernels:
        top = gpus.kernels[0]
        name, time = short_kernel(top["name"]), format_duration(top["total_ns"])
        return [Finding("busy", f"The largest kernel is {name}, at {time}.")]
    ops = [
        line
        for line in host_ops(result.captures)
        if line["kind"] == CpuKind.OP or line["name"].startswith(HOST_BACKENDS)
    ]
    if not ops:
        return [Finding("host", "No GPU events were recorded.")]
    top = max(ops, key=lambda line: line["exclusive_ns"])
    name, time = shortened(top["name"], _NAME_WIDTH), format_duration(top["exclusive_ns"])
    return [Finding("host", f"No GPU events; the host spent most in {name}, {time} of its own.")]
