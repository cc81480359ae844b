"""The fleet stage's thresholds and limits."""

import math
import re

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.fleet.usage.labels import DEFAULT_LABELS, series_labels
from kerneltide.fleet.usage.prices import check_prices


class MetricsConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[metrics]` table. All limits but `max_series` are per partition of `summaries`."""

    top_kernels: int = 20
    top_operators: int = 20
    graph_nodes: int = 25
    graph_edges: int = 50
    #: How long the series of a finished source stay.
    linger_minutes: float = 15
    #: How long a workload that fell silent without ending is reported.
    silent_hours: float = 24
    max_workloads: int = 1_000
    max_sources: int = 20_000
    max_captures: int = 200_000
    max_series: int = 150_000
    #: The baselines of workloads that are not running, packed.
    resting_mib: float = 16
    #: The jobs' labels that reach Prometheus and alerts, and by which usage is kept.
    labels: tuple[str, ...] = DEFAULT_LABELS
    usage_days: float = 30

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if name != "labels":
                _require(name, value, 0 < value < math.inf, "above 0")
        series_labels(self.labels)


class DriftConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[drift]` table."""

    #: Captures of a GPU from which its baseline is learnt, and after which it is fixed.
    baseline_captures: int = 20
    #: The smallest slowdown to report: against the baseline, against peers, and on the host.
    min_ratio: float = 1.03
    peer_ratio: float = 1.05
    host_ratio: float = 1.10
    #: The smallest slowdown of whole steps, and the least share of the time that new stalls cost.
    step_ratio: float = 1.10
    stall_share: float = 0.05
    #: Kernels with less of their GPU's time than this raise nothing.
    min_share: float = 0.001
    #: The share of a step that a rank must make the others wait.
    straggler_share: float = 0.02
    #: The share of a step that a finding must cost to be critical.
    page_share: float = 0.01
    #: False alerts to allow per capture round of a workload.
    false_alert_rate: float = 0.001
    #: How long, in log time, a round waits for ranks that have not reported.
    grace_seconds: float = 120
    #: Baselines that no capture has used for this long are dropped.
    baseline_days: float = 30
    #: The least time without progress that is a hang. A job with long steps gets ten of them.
    hang_seconds: float = 60
    #: Growing memory is critical once it will reach its limit within this time.
    memory_hours: float = 3
    #: Per workload and GPU model.
    max_signatures: int = 8_192
    #: Kernels whose time depends on the context length.
    context_kernels: str = "(?i)attention|attn|fmha|flash|paged|mla|(^|_)pa_|kv_?cache|decode"

    def __post_init__(self) -> None:
        count = self.baseline_captures
        _require("baseline_captures", count, 6 <= count <= 200, "from 6 to 200")
        for name, value in msgspec.structs.asdict(self).items():
            if name.endswith("_ratio"):
                _require(name, value, 1 < value < math.inf, "above 1")
            elif name.endswith("_share"):
                _require(name, value, 0 <= value <= 1, "from 0 to 1")
            elif name.endswith(("_seconds", "_hours", "_days")) or name == "max_signatures":
                _require(name, value, 0 < value < math.inf, "above 0")
        rate = self.false_alert_rate
        _require("false_alert_rate", rate, 1e-12 <= rate <= 0.5, "from 1e-12 to 0.5")
        try:
            re.compile(self.context_kernels)
        except re.error as error:
            raise InputError(f"context_kernels is no regular expression: {error}") from None

    @property
    def grace_ms(self) -> int:
        return int(self.grace_seconds * 1000)

    @property
    def baseline_ms(self) -> int:
        return int(self.baseline_days * 86_400_000)


class FleetConfig(msgspec.Struct, frozen=True, kw_only=True):
    metrics: MetricsConfig = msgspec.field(default_factory=MetricsConfig)
    drift: DriftConfig = msgspec.field(default_factory=DriftConfig)
    #: The `[prices]` table: of one GPU hour, by words of the model's name.
    prices: dict[str, float] = {}

    def __post_init__(self) -> None:
        check_prices(self.prices)


def _require(name: str, value: float, met: bool, expected: str) -> None:
    if not met:
        raise InputError(f"{name} must be {expected}, not {value}")
