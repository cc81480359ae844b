"""A workload's state as samples of the metrics in the catalog."""

from collections.abc import Iterator
from itertools import accumulate

from kerneltide.fleet import alert_text
from kerneltide.fleet.config import MetricsConfig
from kerneltide.fleet.counters import STEP_BUCKETS_NS, WorkloadCounters
from kerneltide.fleet.detectors.memory import MEMORIES
from kerneltide.fleet.drift import gauges
from kerneltide.fleet.graph import operator_graph
from kerneltide.fleet.incidents import Alert
from kerneltide.fleet.names import label
from kerneltide.fleet.state import WorkloadState
from kerneltide.fleet.usage.labels import series_label

#: A key of the catalog, the values of its labels as `Metric.labelled` takes them, and the value.
Sample = tuple[str, tuple[str, ...], float]

#: Of one workload, so that a storm of notices cannot use up the limit on series.
MAX_FINDINGS_SHOWN = 50
_NS = 1e9
_STEP_BOUNDS = (*(repr(bound_ns / _NS) for bound_ns in STEP_BUCKETS_NS), "+Inf")


def status_samples(name: str, workload: WorkloadState, now_ms: int) -> Iterator[Sample]:
    """What alerts need. It outlives a restart, since it does not come from counters."""
    own = (label(name),)
    chosen = (text for key, value in workload.usage.labels for text in (series_label(key), value))
    yield "workload_info", (*own, str(workload.simulated).lower(), *chosen), 1
    yield "workload_ongoing", own, int(workload.ongoing and not workload.crashed)
    if workload.detection.processes.heard_ms:
        yield "workload_crashed", own, int(workload.crashed)
    yield "workload_last_report_timestamp_seconds", own, workload.last_ms / 1e3
    yield "workload_capture_interval_seconds", own, workload.interval_ms / 1e3
    reason, count = workload.unjudged
    if count and now_ms <= workload.until_ms:
        yield "workload_unjudged_captures", (*own, reason), count
    yield from _alert_samples(own, workload.detection.incidents.alerts(now_ms), now_ms)


def _alert_samples(own: tuple[str], alerts: list[Alert], now_ms: int) -> Iterator[Sample]:
    for alert in alerts[:MAX_FINDINGS_SHOWN]:
        lead, named = alert.findings[0], (*own, alert.labels["kind"], alert.labels["id"])
        texts = (alert_text.summary(alert.findings), alert_text.detail(alert.findings))
        yield "incident_text_timestamp_seconds", (*named, lead.severity, *texts), now_ms / 1e3
        yield "incident_lost_ratio", named, lead.incident_share
        if alert.due:
            yield "incident_page", (*own, *alert.labels.values()), int(lead.severity == "page")
    findings = [finding for alert in alerts for finding in alert.findings]
    findings.sort(key=lambda finding: (finding.severity != "page", -finding.lost_share))
    seen = set()
    for finding in findings[:MAX_FINDINGS_SHOWN]:
        labels = (*own, *finding.labels().values())
        if labels not in seen:
            seen.add(labels)
            yield "finding_ratio", labels, finding.ratio
            yield "finding_lost_ratio", labels, finding.lost_share
            yield "finding_page", labels, int(finding.severity == "page")
            yield "finding_gpus", labels, len(finding.places)
            yield "finding_onset_timestamp_seconds", labels, finding.onset_ns / _NS


def total_samples(name: str, counters: WorkloadCounters) -> Iterator[Sample]:
    own = (label(name),)
    yield "captures_total", own, counters.captures
    yield "gpu_captured_seconds_total", own, counters.gpu_captured_ns / _NS
    for outcome, count in counters.gpu_events.items():
        yield "gpu_events_total", (*own, outcome), count
    for side_and_reason, count in counters.lost_events.items():
        yield "lost_events_total", (*own, *side_and_reason), count
    for reason, count in counters.dropped_captures.items():
        yield "agent_dropped_captures_total", (*own, reason), count
    for reason, count in counters.cut_short.items():
        yield "agent_captures_cut_short_total", (*own, reason), count
    for timing, count in counters.steps.items():
        yield "steps_total", (*own, timing), count
        yield "step_time_seconds_total", (*own, timing), counters.step_ns[timing] / _NS
    for metric, value in counters.efficiency.totals():
        yield metric, own, value
    if counters.replay_measured_ns:
        yield "replay_error_ratio", own, counters.replay_error_ns / counters.replay_measured_ns
        yield "replay_nodes_total", own, counters.replay_nodes
        yield "replay_anchored_nodes_total", own, counters.replay_anchored


def usage_samples(
    name: str, counters: WorkloadCounters, prices: dict[str, float]
) -> Iterator[Sample]:
    for metric, labels, value in counters.usage.samples(prices):
        yield metric, (label(name), *labels), value


def pulse_samples(
    name: str, workload: WorkloadState, counters: WorkloadCounters
) -> Iterator[Sample]:
    """None of these is by rank, so their number does not grow with the job."""
    own, processes = (label(name),), workload.detection.processes
    if steps := sum(counters.step_buckets):
        for bound, count in zip(_STEP_BOUNDS, accumulate(counters.step_buckets), strict=True):
            yield "step_wall_seconds_bucket", (*own, bound), count
        wall_ns = counters.step_ns["profiled"] + counters.step_ns["unprofiled"]
        yield "step_wall_seconds_sum", own, wall_ns / _NS
        yield "step_wall_seconds_count", own, steps
    if not (totals := counters.pulsed):
        return
    yield "pulse_seconds_total", own, totals.time_ns / _NS
    yield "gc_seconds_total", own, totals.gc_ns / _NS
    yield "compile_seconds_total", own, totals.compile_ns / _NS
    yield "io_bytes_total", own, totals.io_bytes
    yield "collectives_completed_total", own, totals.collectives
    if processes.step_ms:
        yield "workload_last_step_timestamp_seconds", own, processes.step_ms / 1e3
    if processes.progress_ms:
        yield "workload_last_progress_timestamp_seconds", own, processes.progress_ms / 1e3
    running = processes.running()
    for at, memory in enumerate(MEMORIES):
        pairs = [(p.used_bytes[at], p.limit_bytes[at]) for p in running if p.used_bytes[at]]
        if pairs:
            used_bytes, limit_bytes = max(pairs, key=lambda p: (p[1] and p[0] / p[1], p[0]))
            yield "memory_used_bytes", (*own, memory), used_bytes
            if limit_bytes:
                yield "memory_limit_bytes", (*own, memory), limit_bytes


def source_samples(
    name: str, workload: WorkloadState, counters: WorkloadCounters, now_ms: int, linger_ms: int
) -> Iterator[Sample]:
    ratios = gauges.gpu_ratios(workload.detection)
    for (host, rank), source in counters.sources.items():
        presence = workload.sources[host, rank]
        if presence.until_ms(linger_ms) < now_ms:
            continue
        own = (label(name), label(host), str(rank) if rank >= 0 else "")
        yield "captured_seconds_total", own, source.captured_ns / _NS
        yield "source_last_report_timestamp_seconds", own, presence.last_ms / 1e3
        if presence.not_captured:
            yield "source_not_captured", (*own, presence.not_captured), 1
        yield "collective_wait_caused_seconds_total", own, source.wait_caused_ns / _NS
        for index, gpu in source.gpus.items():
            labels = (*own, str(index))
            yield "gpu_info", (*labels, label(gpu.device.model), label(gpu.device.uuid)), 1
            for kind, time_ns in gpu.time_ns.items():
                yield "gpu_time_seconds_total", (*labels, kind), time_ns / _NS
            drift, peer = ratios.get((host, rank, index), (None, None))
            if drift is not None:
                yield "gpu_drift_ratio", labels, drift
            if peer is not None:
                yield "gpu_peer_ratio", labels, peer


def detail_samples(
    name: str,
    workload: WorkloadState,
    counters: WorkloadCounters,
    config: MetricsConfig,
    now_ms: int,
) -> Iterator[Sample]:
    own = (label(name),)
    timed = {
        "critical_path_seconds_total": list(counters.critical_path_ns.items()),
        "gpu_idle_seconds_total": list(counters.idle_ns.items()),
        "gpu_idle_in_seconds_total": counters.idle_places.items(),
        "kernel_time_seconds_total": counters.kernels.items(),
        "op_time_seconds_total": counters.operators.items(),
        "host_op_time_seconds_total": counters.host_operators.items(),
        "collective_time_seconds_total": counters.collectives.items(),
    }
    for metric, rows in timed.items():
        for key, total_ns in rows:
            yield metric, (*own, key), total_ns / _NS
    for kernel, seconds in counters.usage.kernel_seconds():
        yield "usage_kernel_seconds_total", (*own, kernel), seconds
    for key, size in counters.collective_bytes.items():
        yield "collective_bytes_total", (*own, key), size
    for metric, family, seconds in counters.efficiency.by_family():
        yield metric, (*own, family), seconds
    if counters.latest:
        graph = operator_graph(counters.latest, config.graph_nodes, config.graph_edges)
        for node, total_ns in graph.node_ns.items():
            yield "graph_node_seconds", (*own, node), total_ns / _NS
        for (source, target), total_ns in graph.edge_ns.items():
            edge = f"{source} -> {target}"
            yield "graph_edge_seconds", (*own, edge, source, target), total_ns / _NS
    drift = gauges.drift(workload.detection, now_ms, config.top_kernels, config.top_operators)
    for kernel, ratio in drift.kernels.items():
        yield "kernel_drift_ratio", (*own, kernel), ratio
    for operator, ratio in drift.operators.items():
        yield "op_drift_ratio", (*own, operator), ratio
    if drift.watched is not None:
        yield "drift_watched_ratio", own, drift.watched
