"""Backtests and baselines, as JSON and as text."""

import math
from typing import Any

import msgspec

from kerneltide.analysis.backtest import Backtest
from kerneltide.base.plain import printable
from kerneltide.base.wording import counted, utc_text
from kerneltide.events.causes import Cause
from kerneltide.fleet.baselines import WorkloadBaseline
from kerneltide.fleet.drift.history import MIN_BASELINE
from kerneltide.fleet.findings import FAILURES, SYMPTOMS, Finding
from kerneltide.fleet.incidents import grouped
from kerneltide.fleet.names import rank_ranges

#: How many of a finding's causes the text lists, and how many innermost frames of the first.
_CAUSES, _FRAMES = 5, 6


def finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "kind": finding.kind,
        "name": finding.name,
        "ranks": list(finding.ranks),
        "ratio": round(finding.ratio, 5),
        "lost_share": round(finding.lost_share, 6),
        "severity": finding.severity,
        "first_window": finding.first_window,
        "workload": finding.workload,
        "short_name": finding.short_name,
        "op": finding.op,
        "module": finding.module,
        "hosts": sorted({place.host for place in finding.places if place.host}),
        "uuids": sorted({place.uuid for place in finding.places if place.uuid}),
        "since": utc_text(finding.onset_ns),
        "changed": finding.changed,
        "lost_per_step_us": finding.lost_per_step_ns / 1000,
        "resolved": utc_text(finding.resolved_ms * 10**6) if finding.resolved_ms else None,
        "replay": finding.replay_command(),
        "causes": [cause.as_json() for cause in finding.causes],
        "text": finding.text or finding.headline(digits=1),
        "incident": finding.incident,
        "incident_lost_share": round(finding.incident_share, 6),
    }


def backtest_json(result: Backtest) -> dict[str, Any]:
    return {
        "windows": result.windows,
        "pulses": result.pulses,
        "alerts": [finding_json(finding) for finding in result.alerts],
        "watched_share": round(result.watched_share, 4),
        "over_limit": result.over_limit,
        "simulated": result.simulated,
        "warnings": [msgspec.structs.asdict(notice) for notice in result.notices],
    }


def incident_lines(findings: list[Finding]) -> list[str]:
    """An incident's lead in full, and a line for each of its other findings."""
    lead, others = findings[0], findings[1:]
    hosts = sorted({place.host for place in lead.places if place.host})
    lost_share = max(each.incident_share for each in findings)
    fired = f"; fired at window {lead.first_window}" * (lead.kind not in (*FAILURES, *SYMPTOMS))
    facts = {
        "workload": [lead.workload],
        "operator": [lead.op * (lead.kind == "kernel")],
        "ranks": [rank_ranges(lead.ranks)],
        "hosts": [", ".join(hosts[:4]) + f" and {len(hosts) - 4} more" * (len(hosts) > 4)],
        "since": [utc_text(lead.onset_ns) + fired],
        "changed": [lead.changed],
        "resolved": [utc_text(lead.resolved_ms * 10**6) if lead.resolved_ms else ""],
        "causes": [_cause_line(cause) for cause in lead.causes[:_CAUSES]],
        "stack": [*lead.causes[0].stack[-_FRAMES:]] if lead.causes else [],
        "together": [f"{len(findings)} findings cost {lost_share:.2%}"] * bool(others),
        "with": [_costed(each) for each in others],
    }
    lines = [f"{lead.severity.upper():<7}{lead.text or _costed(lead)}"]
    for key, values in facts.items():
        for at, value in enumerate(filter(None, values)):
            lines.append(f"       {f'{key}:' * (not at):<10}{value}")
    return lines


def _costed(finding: Finding) -> str:
    headline = finding.headline(digits=1)
    if finding.kind not in ("straggler", *FAILURES):
        headline += f": {finding.lost_share:.2%} of {finding.share_of}"
        headline += f" ({finding.lost_per_step_ns / 1e6:.3f} ms)" * bool(finding.lost_per_step_ns)
    return headline


def _cause_line(cause: Cause) -> str:
    added = f"{cause.added_ns / 1e6:+.3f} ms " * bool(cause.added_ns)
    return added + cause.words


def backtest_text(result: Backtest) -> str:
    incidents = grouped(result.alerts)
    pages = sum(findings[0].severity == "page" for findings in incidents)
    pulses = f" and {counted(result.pulses, 'pulse')}" * bool(result.pulses)
    lines = [
        f"{counted(result.windows, 'window')}{pulses}{' (simulated)' * result.simulated}: "
        f"{counted(pages, 'page')}, {counted(len(incidents) - pages, 'notice')}. "
        f"{result.watched_share:.0%} of computation time has a baseline."
    ]
    if result.windows and result.longest_series <= MIN_BASELINE:
        lines.append(f"A GPU needs over {MIN_BASELINE} captures to be compared with its own past.")
    if result.over_limit:
        lines.append(f"{counted(result.over_limit, 'window')} went past the [metrics] limits.")
    for findings in incidents:
        lines += ["", *incident_lines(findings)]
    return "\n".join(map(printable, lines))


def baselines_json(baselines: list[WorkloadBaseline]) -> dict[str, Any]:
    return {"workloads": [_baseline_json(baseline) for baseline in baselines]}


def _baseline_json(baseline: WorkloadBaseline) -> dict[str, Any]:
    def known(value: float) -> float | None:
        return None if math.isnan(value) else round(value, 5)

    models = [
        {
            "model": model.model,
            "gpus": model.gpus,
            "watched_share": round(model.watched_share, 4),
            "series": [
                {
                    "kind": state.series.kind,
                    "name": state.series.name,
                    "short_name": state.series.short_name,
                    "share": known(state.share),
                    "ratio": known(state.ratio),
                    "noise": known(state.noise),
                    "captures": state.captures,
                    "signatures": state.signatures,
                }
                for state in model.series
            ],
        }
        for model in baseline.models
    ]
    return {
        "workload": baseline.workload,
        "simulated": baseline.simulated,
        "last_summary": utc_text(baseline.last_ms * 10**6),
        "models": models,
        "alerts": [finding_json(finding) for finding in baseline.firing],
    }


def baselines_text(baselines: list[WorkloadBaseline], top: int) -> str:
    def cell(value: float, spec: str) -> str:
        return "-" if math.isnan(value) else format(value, spec)

    lines = []
    for baseline in baselines:
        name = baseline.workload + " (simulated)" * baseline.simulated
        lines.append(f"{name}: last summary at {utc_text(baseline.last_ms * 10**6)}")
        for model in baseline.models:
            lines += [
                "",
                f"{model.gpus} x {model.model}: {model.watched_share:.0%} of its time is watched",
                f"{'share':>7} {'ratio':>6} {'noise':>6} {'captures':>8}  {'kind':<6} name",
            ]
            lines += [
                f"{s.share:>7.1%} {cell(s.ratio, '.3f'):>6} {cell(s.noise, '.1%'):>6} "
                f"{s.captures:>8}  {s.series.kind:<6} {s.series.short_name}"
                for s in model.series[:top]
            ]
        for findings in grouped(baseline.firing):
            lines += ["", *incident_lines(findings)]
        lines.append("")
    return "\n".join(map(printable, lines)).rstrip() or "No workload has a baseline yet."
