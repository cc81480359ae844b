"""The views of the fleet, a workload and a rank."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from kerneltide.events.capture import Source
from kerneltide.events.status import CUT_SHORT
from kerneltide.fleet import view
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.drift.gauges import GpuRatios
from kerneltide.fleet.findings import Finding, urgency
from kerneltide.fleet.incidents import grouped
from kerneltide.fleet.listing import ListedCapture, added_gpus, not_inflated
from kerneltide.fleet.names import rank_ranges, short_operator

View = dict[str, Any]

MAX_FLEET_ALERTS = 200
MAX_EARLIER_ALERTS = 50
#: More lines than this cannot be told apart in a chart.
_TREND_SOURCES = 8
_TREND_POINTS = 500
_ALERT_PLACES = 64


def fleet_view(fleets: Sequence[Fleet], now_ms: int, connection: Sequence[str] = ()) -> View:
    """`connection` is the options with which a command finds the log."""
    workloads = view.workloads(fleets, now_ms)
    simulated = {found.name: found.simulated for found in workloads}
    incidents = grouped(finding for found in workloads if found.live for finding in found.firing)
    incidents.sort(key=lambda findings: findings[0].urgency)
    # Leads first, so that an incident with many findings cannot push another off the list.
    firing = [findings[0] for findings in incidents]
    firing += [finding for findings in incidents for finding in findings[1:]]
    earlier = [finding for found in workloads for finding in found.earlier]
    earlier.sort(key=lambda finding: -finding.resolved_ms)

    def alerts(findings: list[Finding]) -> list[View]:
        return [alert_view(each, simulated[each.workload], connection) for each in findings]

    return {
        "workloads": [_workload_line(found) for found in workloads],
        "alerts": alerts(firing[:MAX_FLEET_ALERTS]),
        "earlier_alerts": alerts(earlier[:MAX_EARLIER_ALERTS]),
    }


def merged(views: Sequence[View]) -> View:
    """The fleet's view from those of its parts."""
    incidents: dict[tuple[str, str], list[View]] = defaultdict(list)
    for alert in (alert for each in views for alert in each["alerts"]):
        incidents[alert["workload"], alert["incident"]].append(alert)
    ordered = sorted(incidents.values(), key=lambda alerts: (*_urgency(alerts[0]), alerts[0]["id"]))
    firing = [alerts[0] for alerts in ordered] + [a for alerts in ordered for a in alerts[1:]]
    earlier = [alert for each in views for alert in each["earlier_alerts"]]
    earlier.sort(key=lambda alert: (-(alert["resolved_ms"] or 0), alert["workload"]))
    return {
        "workloads": sorted((w for v in views for w in v["workloads"]), key=lambda w: w["name"]),
        "alerts": firing[:MAX_FLEET_ALERTS],
        "earlier_alerts": earlier[:MAX_EARLIER_ALERTS],
    }


def _urgency(alert: View) -> tuple[bool, bool, float]:
    return urgency(alert["severity"], alert["kind"], alert["incident_lost_share"])


def _workload_line(found: view.WorkloadView) -> View:
    severities = [findings[0].severity for findings in grouped(found.firing)] if found.live else []
    return {
        "name": found.name,
        "simulated": found.simulated,
        "state": found.state,
        "last_ms": found.last_ms,
        "sources": found.source_count,
        "time_ns": found.time_ns,
        "pages": severities.count("page"),
        "notices": severities.count("notice"),
        **_agent_status(found),
    }


def _agent_status(found: view.WorkloadView) -> View:
    """Each key is there only while it has something to say."""
    status = {
        "not_captured": [row._asdict() for row in found.not_captured],
        "cut_short": [{"reason": r, "text": CUT_SHORT[r], "count": n} for r, n in found.cut_short],
    }
    return {key: rows for key, rows in status.items() if rows}


def alert_view(finding: Finding, simulated: bool = False, connection: Sequence[str] = ()) -> View:
    places, headline = finding.places or finding.first_places, finding.headline(digits=0)

    def sentence(text: str) -> str:
        return text if text.startswith(f"{finding.workload} ") else text[:1].upper() + text[1:]

    return {
        "id": finding.id,
        "workload": finding.workload,
        "kind": finding.kind,
        "severity": finding.severity,
        "text": sentence(finding.text or headline),
        "headline": sentence(headline),
        "incident": finding.incident,
        "incident_lost_share": finding.incident_share,
        "causes": [cause.as_json() for cause in finding.causes],
        "name": finding.name,
        "short_name": finding.short_name,
        "op": finding.op,
        "module": finding.module,
        "short_op": short_operator(finding.op),
        "ranks": list(finding.ranks),
        "ranks_label": rank_ranges(finding.ranks),
        "places": [
            {"rank": p.rank, "host": p.host, "device": p.device, "uuid": p.uuid}
            for p in places[:_ALERT_PLACES]
        ],
        "place_count": len(places),
        "host_count": len({place.host for place in places}),
        "ratio": finding.ratio,
        "lost_share": finding.lost_share,
        "share_of": finding.share_of,
        "lost_per_step_ns": finding.lost_per_step_ns,
        "changed": finding.changed,
        "onset_ms": finding.onset_ns // 10**6,
        "fired_ms": finding.fired_ns // 10**6,
        "resolved_ms": finding.resolved_ms or None,
        "history": [[time_ns // 10**6, ratio] for time_ns, ratio in finding.history],
        "replay": finding.replay_command(connection),
        "silent": finding.silent,
        "simulated": simulated,
    }


def _evidence(finding: Finding) -> View:
    """What only an alert's own card shows, and would be too much for the fleet's list."""
    waits = [
        {
            "ranks_label": rank_ranges(wait.ranks),
            "rank_count": len(wait.ranks),
            "where": wait.where,
            "late": wait.late,
            "stack": wait.stack,
        }
        for wait in finding.waits
    ]
    return {"stacks": list(finding.stacks), "waits": waits}


def workload_view(
    name: str,
    detail: view.WorkloadDetail | None,
    captures: Sequence[ListedCapture],
    *,
    latest_only: bool,
    connection: Sequence[str] = (),
) -> View:
    """`captures` are oldest first. A rank's times are those of its latest, or of them all."""
    simulated = any(c.simulated for c in captures) or bool(detail and detail.overview.simulated)
    findings = [*detail.overview.firing, *detail.overview.earlier] if detail else []
    ratios = detail.gpu_ratios if detail else {}
    sources = by_source(captures)
    suspects = suspected_sources(detail)
    plotted = sorted(sources, key=lambda source: source not in suspects)[:_TREND_SOURCES]
    return {
        "name": name,
        "title": _title(name, captures),
        "state": detail.overview.state if detail else None,
        "simulated": simulated,
        "alerts": [alert_view(each, simulated, connection) | _evidence(each) for each in findings],
        "kernel_ratios": detail.drift.kernels if detail else {},
        "watched_share": detail.drift.watched if detail else None,
        "sources": max(len(sources), detail.overview.source_count if detail else 0),
        "gpus": [
            line
            for own in sources.values()
            for line in _gpu_lines(latest_of(not_inflated(own)) if latest_only else own, ratios)
        ],
        "with_stacks": next((c for c in reversed(captures) if c.with_stacks), None),
        "trend": [
            _trend(not_inflated(own)) for source, own in sources.items() if source in plotted
        ],
        **(_agent_status(detail.overview) if detail else {}),
    }


def _title(name: str, captures: Sequence[ListedCapture]) -> str:
    """Files that name no workload are better known by their file or folder."""
    if name != Source().workload or not captures or not all(c.path for c in captures):
        return name
    return os.path.basename(os.path.commonpath([os.path.abspath(c.path) for c in captures])) or name


def rank_view(name: str, captures: Sequence[ListedCapture]) -> View:
    return {"workload": name, "captures": list(captures)}


def by_source(captures: Iterable[ListedCapture]) -> dict[tuple[str, int], list[ListedCapture]]:
    """By host and rank, in order of rank."""
    sources = defaultdict(list)
    for capture in captures:
        sources[capture.host, capture.rank].append(capture)
    return {source: sources[source] for source in sorted(sources, key=lambda key: key[::-1])}


def latest_of(captures: Sequence[ListedCapture]) -> list[ListedCapture]:
    """A source's latest capture; or each GPU's, where processes without a rank share a host."""
    if captures[-1].rank >= 0:
        return [captures[-1]]
    return list({tuple(gpu.device for gpu in c.gpus): c for c in captures}.values())


def suspected_sources(detail: view.WorkloadDetail | None) -> set[tuple[str, int]]:
    firing = detail.overview.firing if detail else []
    return {(place.host, place.rank) for found in firing for place in found.places}


def _gpu_lines(captures: Sequence[ListedCapture], ratios: GpuRatios) -> list[View]:
    """A source without GPUs has one line, for its host."""
    steps, latest = sum(capture.steps for capture in captures), captures[-1]
    line = {
        "rank": latest.rank,
        "host": latest.host,
        "step_ns": sum(capture.step_ns for capture in captures) // steps if steps else None,
        "start_ms": latest.start_ms,
        **dict.fromkeys(("device", "model", "time_ns", "drift_ratio", "peer_ratio")),
    }
    lines = []
    for gpu in added_gpus([gpu for capture in captures for gpu in capture.gpus]):
        drift, peer = ratios.get((latest.host, latest.rank, gpu.device), (None, None))
        own = {"device": gpu.device, "model": gpu.model, "time_ns": gpu.time_ns}
        own["step_ns"] = gpu.step_ns // gpu.steps if gpu.steps else None
        lines.append(line | own | {"drift_ratio": drift, "peer_ratio": peer})
    return lines or [line]


def _trend(captures: Sequence[ListedCapture]) -> View:
    points = [[c.start_ms, c.step_ns // c.steps] for c in captures[-_TREND_POINTS:] if c.steps]
    return {"rank": captures[0].rank, "host": captures[0].host, "step_ns": points}
