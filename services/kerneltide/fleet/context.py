"""What every detector is given while one message is handled."""

from typing import NamedTuple

from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.incidents import Incidents


class Context(NamedTuple):
    workload: str
    incidents: Incidents
    config: DriftConfig
    #: Log time. Detectors have no other clock.
    now_ms: int
    #: The number of sources in the partition, whatever their workload.
    fleet_sources: int
    #: Baselines that have not been used since this log time expire.
    expiry_ms: int = 0

    def credible_ns(self, time_ns: int) -> int:
        """Cap a time at now, or one capture from a fast clock would make later ones seem old."""
        return min(time_ns, self.now_ms * 10**6)

    def max_p_value(self, share: float, gpus: int) -> float:
        """The p-value at which one test, of `share` of the time on one of `gpus`, may alert.

        The allowed rate of false alerts is divided among the GPUs, and among kernels by their
        share of time. No kernel gets over 1.5% of it, so the parts usually add up to under 1.
        """
        return self.config.false_alert_rate * min(1.5 * share, 0.015) / max(gpus, 1)
