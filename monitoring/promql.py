"""PromQL that the rules and the dashboards share."""

from collections.abc import Sequence

from kerneltide.fleet.usage.labels import DEFAULT_LABELS, series_labels

#: Kept by every alert, for routing. The labels of a pod are not, so a failover pages nobody.
SCOPE = "cluster, namespace"
WORKLOAD = f"{SCOPE}, workload"
FINDING = f"{WORKLOAD}, kind, name, op, host, uuid, ranks, since, changed, replay, id"

#: How long an alert outlives the simulator that exported it, while another takes over.
HANDOVER = "5m"


def added(counter: str, window: str) -> str:
    """A counter's growth, first step included: a workload's series are born above zero."""
    born = f"{counter} unless last_over_time({counter}[{window}] offset {window})"
    return f"(({born}) or increase({counter}[{window}]))"


def grown(counter: str, window: str) -> str:
    """A counter's growth over a long window, within which series may begin, end and restart.

    `added` would miss a series that has ended, and all that came before a restart.
    """
    before = f"last_over_time({counter}[{window}] offset {window})"
    born = f"max_over_time({counter}[{window}]) unless {before}"
    return f"({born} unless resets({counter}[{window}]) > 0 or increase({counter}[{window}]))"


def joined_labels(chosen: Sequence[str]) -> str:
    """The chart and `files.render` replace this very text, for other labels than the defaults."""
    return f"group_left ({', '.join(['simulated', *series_labels(chosen)])})"


def latest(gauge: str, labels: str, pick: str = "max") -> str:
    """A gauge of a workload, whichever simulator exported it last."""
    held = f"last_over_time({gauge}[{HANDOVER}])"
    return f"({pick} by ({labels}) ({gauge})\nor {pick} by ({labels}) ({held}))"


def with_simulated(expression: str) -> str:
    """Add the label that tells simulated data from measured, and the job's chosen labels."""
    info = f"last_over_time(kerneltide_workload_info[{HANDOVER}])"
    return (
        f"(\n{expression}\n)\n"
        f"* on ({WORKLOAD}) {joined_labels(DEFAULT_LABELS)} topk by ({WORKLOAD}) (1, {info})"
    )


def incidents(kinds: str, critical: bool) -> str:
    """A series of value 1 for each incident that fires. `kinds` matches the label `kind`."""
    own = _firing(f"kerneltide_incident_page{{{kinds}}}", critical)
    # A count of hosts is soon out of date, and nobody can route by it. The text has the scope.
    for name in ("ranks", "host"):
        own = f'label_replace({own}, "{name}", "", "host", "[0-9]+ hosts")'
    # A simulator of the first release knows no incidents, and each of its findings is an alert.
    released = _firing(f"kerneltide_finding_page{{{kinds}}}", critical)
    knows = f"last_over_time(kerneltide_incident_lost_ratio[{HANDOVER}])"
    return with_simulated(f"{own}\nor ({released}\nunless on ({WORKLOAD}) {knows})")


def newest_text(selector: str = "") -> str:
    """The series whose labels are an incident's latest text."""
    held = f"last_over_time(kerneltide_incident_text_timestamp_seconds{selector}[{HANDOVER}])"
    return f"topk by ({WORKLOAD}, id) (1, {held})"


def _firing(flag: str, critical: bool) -> str:
    """An alert ends as soon as its workload is exported without it.

    While no simulator exports the workload, the alerts that it had when last seen go on.
    """
    info = "kerneltide_workload_info"
    return (
        f"group by ({FINDING}) (\n"
        f"  {flag} == {critical:d}\n"
        f"  or (\n"
        f"    last_over_time({flag}[{HANDOVER}]) == {critical:d}\n"
        f"    unless {_last_seen(flag)}\n"
        f"      < on ({WORKLOAD}) group_left ()\n"
        f"      max by ({WORKLOAD}) ({_last_seen(info)})\n"
        f"    unless on ({WORKLOAD}) {info}\n"
        f"  )\n"
        f")"
    )


def _last_seen(selector: str) -> str:
    return f"max_over_time(timestamp({selector})[{HANDOVER}:15s])"
