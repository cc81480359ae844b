"""The alerts. Their text is a Go template that Prometheus and Grafana can both expand.

It has no dollar sign, because some versions of Grafana read one as an environment variable and
others do not. `VALUE`, `SUMMARY` and `DETAIL` stand for what the engines spell differently.
"""

from dataclasses import dataclass
from typing import Literal

from monitoring.promql import SCOPE, WORKLOAD, added, incidents, latest, with_simulated

#: The alert's value, inside an action.
VALUE = "<value>"
#: Each opens a `with` action that prints that text of the incident, if it has one.
SUMMARY, DETAIL = "<summary>", "<detail>"

LAG_S = 300
SILENT_CAPTURES = 3
SILENT_GRACE_S = 600
LOST_SHARE = 0.01
STAGES = ("linker", "simulate", "fleet")


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    #: Has a series, with a value above zero, for each alert that fires.
    expression: str
    pending: str = "0s"
    summary: str
    description: str
    #: Follows the address of the web page.
    view: str = ""
    #: Evaluated every few seconds, and not at the server's own interval.
    urgent: bool = False


# A spare process is ready too, so readiness alone does not show that anything is being read.
_WORKING = "(kerneltide_stage_ready * sgn(kerneltide_stage_partitions))"


def _label(name: str) -> str:
    return f"{{{{ .Labels.{name} }}}}"


def _if_set(name: str, text: str) -> str:
    return f"{{{{ with .Labels.{name} }}}}{text.format('{{ . }}')}{{{{ end }}}}"


def _in_url(name: str) -> str:
    # urlquery writes a space as +, which means a space only in a query.
    return f'{{{{ .Labels.{name} | urlquery | reReplaceAll "[+]" "%20" }}}}'


_SIMULATED = '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}'
_WHO = _SIMULATED + _label("workload")
_VIEW = f"/#/workload/{_in_url('workload')}"
_COUNT = f'{{{{ {VALUE} | printf "%.0f" }}}}'
_DURATION = f"{{{{ {VALUE} | humanizeDuration }}}}"

# The id opens the alert; the kernel or the ranks are marked in the tables. A simulator of the first
# release exports no id, and the page then goes by those alone.
_KERNEL_VIEW = f"?{_if_set('id', 'alert={}&')}kernel={_in_url('name')}"
_RANK_VIEW = (
    f"{{{{ if .Labels.ranks }}}}?{_if_set('id', 'alert={}&')}rank={_in_url('ranks')}"
    f"{{{{ else }}}}{_if_set('id', '?alert={}')}{{{{ end }}}}"
)

_ALERT_VIEW = _if_set("id", "?alert={}")
_ANY_VIEW = (
    f'{{{{ if match "^(kernel|op)" .Labels.kind }}}}{_KERNEL_VIEW}'
    f'{{{{ else if match "^(gpu|straggler)" .Labels.kind }}}}{_RANK_VIEW}'
    f"{{{{ else }}}}{_ALERT_VIEW}{{{{ end }}}}"
)

# The service writes the text. What follows `else` is for a simulator of the first release.
_SUMMARY = (
    f"{_SIMULATED}{SUMMARY}{{{{ else }}}}{_label('workload')}: {_label('name')} is slow"
    f"{_if_set('host', ' on {}')}{{{{ end }}}}"
)
_DETAIL = f"{DETAIL}{{{{ else }}}}Since {_label('since')}.{{{{ end }}}}"
# The service builds the command, so that it is quoted for a shell by a library.
_REPLAY = _if_set("replay", " To analyse that stretch, run:\n{}")
_FAILURES = "hang|crash|memory"


def _incident(
    name: str, kinds: str, view: str = _ALERT_VIEW, *, critical: bool = True, urgent: bool = False
) -> Alert:
    """`kinds` is a pattern, or with a leading ! the pattern of the kinds that are left out."""
    matcher = f'kind!~"{kinds[1:]}"' if kinds.startswith("!") else f'kind=~"{kinds}"'
    is_failure = kinds.partition("|")[0] in _FAILURES.split("|")
    return Alert(
        name=name,
        severity="critical" if critical else "info",
        # No pending time: the detector has already waited for its evidence.
        expression=incidents(matcher, critical),
        summary=_SUMMARY,
        description=_DETAIL + _REPLAY * (not is_failure),
        view=_VIEW + view,
        urgent=urgent,
    )


def _silent() -> str:
    last = latest("kerneltide_workload_last_report_timestamp_seconds", WORKLOAD)
    interval = latest("kerneltide_workload_capture_interval_seconds", WORKLOAD)
    # When the pipeline is at fault, its own alert says so once, instead of every workload's.
    return with_simulated(
        f"time() - {last}\n"
        f"> {SILENT_GRACE_S} + {SILENT_CAPTURES} * {interval}\n"
        f"and {latest('kerneltide_workload_ongoing', WORKLOAD, 'min')} == 1\n"
        f'unless on ({WORKLOAD}) kerneltide_incident_page{{kind=~"hang|crash"}} == 1\n'
        f"unless on ({SCOPE}) kerneltide_stage_delay_seconds > {LAG_S}\n"
        f"unless on ({SCOPE}) sum by ({SCOPE}) (\n"
        f"  max by ({SCOPE}, stage) {_WORKING}\n"
        f") < {len(STAGES)}"
    )


def _down() -> str:
    """A stage that was seen lately keeps its scope; one that never was can have none."""
    seen = "last_over_time(kerneltide_stage_ready[1d])"
    never = [
        f'or absent_over_time(kerneltide_stage_ready{{stage="{stage}"}}[1d])' for stage in STAGES
    ]
    return "\n".join(
        [
            f"(group by ({SCOPE}, stage) ({seen})",
            f"  unless on ({SCOPE}, stage) {_WORKING} == 1)",
            *never,
        ]
    )


def _capture_loss() -> str:
    lost = added('kerneltide_lost_events_total{side="gpu"}', "1h")
    events = added("kerneltide_gpu_events_total", "1h")
    return with_simulated(
        f"sum by ({WORKLOAD}) {lost}\n/ sum by ({WORKLOAD}) {events}\n> {LOST_SHARE}"
    )


ALERTS = (
    _incident("KerneltideSlowSteps", "step", urgent=True),
    _incident("KerneltideStall", "stall", urgent=True),
    _incident("KerneltideHang", "hang", urgent=True),
    _incident("KerneltideCrash", "crash", urgent=True),
    _incident("KerneltideMemoryGrowth", "memory"),
    _incident("KerneltideKernelDrift", "kernel|op", _KERNEL_VIEW),
    _incident("KerneltideSlowGpu", "gpu", _RANK_VIEW),
    _incident("KerneltideStraggler", "straggler", _RANK_VIEW),
    _incident("KerneltideSmallSlowdown", f"!{_FAILURES}", _ANY_VIEW, critical=False),
    _incident("KerneltideJobNotice", _FAILURES, critical=False),
    Alert(
        name="KerneltideWorkloadSilent",
        severity="warning",
        expression=_silent(),
        pending="5m",
        summary=f"{_WHO}: nothing has arrived for {_DURATION}",
        description="Its agents did not say that it had ended. Its nodes are down, or their "
        "agents have stopped or cannot reach Kafka.",
        view=_VIEW,
    ),
    Alert(
        name="KerneltideWorkloadNotJudged",
        severity="warning",
        expression=with_simulated(
            f"max by ({WORKLOAD}, reason) (kerneltide_workload_unjudged_captures) >= 3"
        ),
        # Longer than the series of a history that was published again, which is rightly not judged.
        pending="20m",
        summary=f"{_WHO}: the last {_COUNT} captures were not judged: {_label('reason')}",
        description="They are counted, but not compared with a baseline, so a slower kernel would "
        "raise no alert.",
        view=_VIEW,
    ),
    Alert(
        name="KerneltideWorkloadEventLoss",
        severity="warning",
        expression=_capture_loss(),
        pending="5m",
        summary=f"{_WHO}: {{{{ {VALUE} | humanizePercentage }}}} of the last hour's GPU events "
        "were lost",
        description="Its totals are too low. kerneltide_lost_events_total has the reasons.",
        view=_VIEW,
    ),
    Alert(
        name="KerneltidePipelineEventLoss",
        severity="warning",
        # Late batches were already counted when their capture was ended without them.
        expression=f"sum by ({SCOPE}, stage, reason, unit) "
        '(increase(kerneltide_stage_lost_total{reason!="late"}[30m])) > 0',
        summary=f"The {_label('stage')} stage lost about {_COUNT} {_label('unit')} in 30 "
        f"minutes: {_label('reason')}",
        description="What was lost is missing from every total and from drift detection.",
    ),
    Alert(
        name="KerneltidePipelineLag",
        severity="warning",
        expression=f"max by ({SCOPE}, stage) (kerneltide_stage_delay_seconds) > {LAG_S}",
        pending="10m",
        summary=f"The {_label('stage')} stage is {_DURATION} behind",
        description="Every alert about a workload comes at least that much later.",
    ),
    Alert(
        name="KerneltidePipelineDown",
        severity="warning",
        expression=_down(),
        pending="10m",
        summary=f"No process of the {_label('stage')} stage is working",
        description="No slowdown can be detected until one is. Captures wait in the log.",
    ),
    Alert(
        name="KerneltideFleetAtLimit",
        severity="warning",
        expression=f"sum by ({SCOPE}) "
        '(increase(kerneltide_fleet_summaries_total{outcome="over_limit"}[30m])) > 0\n'
        f"or sum by ({SCOPE}) (kerneltide_fleet_omitted_series) > 0",
        pending="15m",
        summary=f"The fleet stage leaves out about {_COUNT} summaries or series",
        description="It has reached a limit of the [metrics] table, so part of the fleet is not "
        "watched or not shown.",
    ),
)
