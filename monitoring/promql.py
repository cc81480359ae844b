"""PromQL that the rules and the dashboards share."""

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


def latest(gauge: str, labels: str, pick: str = "max") -> str:
    """A gauge of a workload, whichever simulator exported it last."""
    held = f"last_over_time({gauge}[{HANDOVER}])"
    return f"({pick} by ({labels}) ({gauge})\nor {pick} by ({labels}) ({held}))"


def with_simulated(expression: str) -> str:
    """Add the label that tells simulated data from measured."""
    info = f"last_over_time(kerneltide_workload_info[{HANDOVER}])"
    return (
        f"(\n{expression}\n)\n"
        f"* on ({WORKLOAD}) group_left (simulated) topk by ({WORKLOAD}) (1, {info})"
    )


def findings(gauge: str, kinds: str, page: bool) -> str:
    """A gauge of the findings that fire.

    A finding ends as soon as its workload is exported without it. While no simulator exports
    the workload, the findings that it had when last seen go on.
    """
    flag, info = f'kerneltide_finding_page{{kind=~"{kinds}"}}', "kerneltide_workload_info"
    return with_simulated(
        f"{latest(gauge, FINDING)}\n"
        f"and on ({FINDING}) (\n"
        f"  {flag} == {page:d}\n"
        f"  or (\n"
        f"    last_over_time({flag}[{HANDOVER}]) == {page:d}\n"
        f"    unless {_last_seen(flag)}\n"
        f"      < on ({WORKLOAD}) group_left ()\n"
        f"      max by ({WORKLOAD}) ({_last_seen(info)})\n"
        f"    unless on ({WORKLOAD}) {info}\n"
        f"  )\n"
        f")"
    )


def _last_seen(selector: str) -> str:
    return f"max_over_time(timestamp({selector})[{HANDOVER}:15s])"
