"""A workload's running totals of FLOPs and of roofline time."""

from collections import Counter
from collections.abc import Iterator

from kerneltide.events.summary import Summary
from kerneltide.measure.efficiency.cost import FAMILIES
from kerneltide.measure.efficiency.operators import EFFICIENCY, family_times
from kerneltide.measure.efficiency.utilization import Usage, usage_in
from kerneltide.measure.totals import added

_NS = 1e9


class EfficiencyCounters:
    """Four series, and two more for each of the 13 families that the workload uses."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._gpu_ns: Counter[str] = Counter()
        self._roofline_ns: dict[str, float] = {}

    def add(self, summary: Summary) -> None:
        if not summary.gpus:
            return
        table = EFFICIENCY.part(summary)
        self._usage = added(self._usage, usage_in(summary, table))
        for name, gpu_ns, roofline_ns in family_times(table):
            family = name if name in FAMILIES else "other"
            self._gpu_ns[family] += gpu_ns
            self._roofline_ns[family] = self._roofline_ns.get(family, 0) + roofline_ns

    def totals(self) -> Iterator[tuple[str, float]]:
        """A workload without a figure has no utilisation, and not one of 0."""
        used = self._usage
        if used.computation_ns:
            yield "computation_seconds_total", used.computation_ns / _NS
            yield "computation_covered_seconds_total", used.covered_ns / _NS
        if used.flops or used.covered_ns:
            yield "flops_total", used.flops
        if used.covered_ns:
            yield "flops_at_peak_seconds_total", used.at_peak_ns / _NS

    def by_family(self) -> Iterator[tuple[str, str, float]]:
        for family, gpu_ns in self._gpu_ns.items():
            yield "family_time_seconds_total", family, gpu_ns / _NS
            yield "family_roofline_seconds_total", family, self._roofline_ns[family] / _NS
