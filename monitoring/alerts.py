"""The alerts. Their text is a Go template that Prometheus and Grafana can both expand.

It has no dollar sign, because some versions of Grafana read one as an environment variable and
others do not. `VALUE` and `LOST` stand for the two things that the engines spell differently.
"""

from dataclasses import dataclass
from typing import Literal

from monitoring.promql import SCOPE, WORKLOAD, added, findings, latest, with_simulated

#: The alert's value, inside an action; and a whole action that prints the share of a step lost.
VALUE = "<value>"
LOST = "<lost>"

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
    #: For a finding: the same series as `expression`, with the share of a step that is lost.
    lost: str = ""


# A spare process is ready too, so readiness alone does not show that anything is being read.
_WORKING = "(kerneltide_stage_ready * sgn(kerneltide_stage_partitions))"


def _label(name: str) -> str:
    return f"{{{{ .Labels.{name} }}}}"


def _if_set(name: str, text: str) -> str:
    return f"{{{{ with .Labels.{name} }}}}{text.format('{{ . }}')}{{{{ end }}}}"


def _in_url(name: str) -> str:
    # urlquery writes a space as +, which means a space only in a query.
    return f'{{{{ .Labels.{name} | urlquery | reReplaceAll "[+]" "%20" }}}}'


def _if_named(pattern: str, text: str, otherwise: str) -> str:
    return (
        f'{{{{ if match "{pattern}" .Labels.name }}}}{text}{{{{ else }}}}{otherwise}{{{{ end }}}}'
    )


def _by_kind(kernel: str, gpu: str, straggler: str) -> str:
    return (
        f'{{{{ if eq .Labels.kind "gpu" }}}}{gpu}'
        f'{{{{ else if eq .Labels.kind "straggler" }}}}{straggler}'
        f"{{{{ else }}}}{kernel}{{{{ end }}}}"
    )


_WHO = '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}' + _label("workload")
_VIEW = f"/#/workload/{_in_url('workload')}"
_TIMES = f'{{{{ {VALUE} | printf "%.2f" }}}}x'
_COUNT = f'{{{{ {VALUE} | printf "%.0f" }}}}'
_DURATION = f"{{{{ {VALUE} | humanizeDuration }}}}"
_ON_HOST = _if_set("host", " on {}")
_RANK = _if_set("ranks", " (rank {})")

_KERNEL = (
    '{{ if eq .Labels.name "every operator" }}{{ else if eq .Labels.kind "op" }}operator '
    "{{ else }}kernel {{ end }}"
    f"{_label('name')} takes {_TIMES} its baseline time{_ON_HOST}{_RANK}"
)
_GPU = _if_named(
    "^every kernel",
    f"all kernels take {_TIMES} their expected time on several GPUs{_ON_HOST}{_RANK}",
    f"{_if_set('uuid', '{}')}{{{{ if not .Labels.uuid }}}}a GPU{{{{ end }}}}"
    f"{_ON_HOST}{_RANK} takes {_TIMES} the expected time for its kernels",
)
_STRAGGLER = (
    _if_named(
        "^ranks ",
        f"ranks {_label('ranks')}{_ON_HOST} keep",
        f"rank {_label('ranks')}{_ON_HOST} keeps",
    )
    + f" the others waiting for {LOST} of a step"
)
# The id opens the alert; the kernel or the ranks are marked in the tables. A simulator of the first
# release exports no id, and the page then goes by those alone.
_KERNEL_VIEW = f"?{_if_set('id', 'alert={}&')}kernel={_in_url('name')}"
_RANK_VIEW = (
    f"{{{{ if .Labels.ranks }}}}?{_if_set('id', 'alert={}&')}rank={_in_url('ranks')}"
    f"{{{{ else }}}}{_if_set('id', '?alert={}')}{{{{ end }}}}"
)

# The service builds the command, so that it is quoted for a shell by a library.
_FINDING_DETAILS = (
    f"It costs {LOST} of step time, since {_label('since')}."
    + _if_set("op", " Operator: {}.")
    + _if_set("changed", " Changed then: {}.")
    + _if_set("replay", " To analyse that stretch, run:\n{}")
)


def _finding(name: str, kinds: str, what: str, query: str, *, page: bool = True) -> Alert:
    return Alert(
        name=name,
        severity="critical" if page else "info",
        # No pending time: the detector has already waited for several captures.
        expression=findings("kerneltide_finding_ratio", kinds, page),
        lost=findings("kerneltide_finding_lost_ratio", kinds, page),
        summary=f"{_WHO}: {what}",
        description=_FINDING_DETAILS,
        view=_VIEW + query,
    )


def _silent() -> str:
    last = latest("kerneltide_workload_last_report_timestamp_seconds", WORKLOAD)
    interval = latest("kerneltide_workload_capture_interval_seconds", WORKLOAD)
    # When the pipeline is at fault, its own alert says so once, instead of every workload's.
    return with_simulated(
        f"time() - {last}\n"
        f"> {SILENT_GRACE_S} + {SILENT_CAPTURES} * {interval}\n"
        f"and {latest('kerneltide_workload_ongoing', WORKLOAD, 'min')} == 1\n"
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
    _finding("KerneltideKernelDrift", "kernel|op", _KERNEL, _KERNEL_VIEW),
    _finding("KerneltideSlowGpu", "gpu", _GPU, _RANK_VIEW),
    _finding("KerneltideStraggler", "straggler", _STRAGGLER, _RANK_VIEW),
    _finding(
        "KerneltideSmallSlowdown",
        ".+",
        _by_kind(_KERNEL, _GPU, _STRAGGLER),
        _by_kind(_KERNEL_VIEW, _RANK_VIEW, _RANK_VIEW),
        page=False,
    ),
    Alert(
        name="KerneltideWorkloadSilent",
        severity="warning",
        expression=_silent(),
        pending="5m",
        summary=f"{_WHO}: nothing has arrived for {_DURATION}",
        description="Its agents did not say that it had ended. The job has crashed or hangs, or "
        "the agents cannot reach Kafka.",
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
