"""Reports a kernel that is slower than its baseline, with the operator that launches it."""

from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.drift.alarms import Slowdown


class KernelDetector(Detector):
    kind = "kernel"

    def on_slowdown(self, slowdown: Slowdown) -> None:
        key = slowdown.test.key
        if slowdown.now and key not in self.context.incidents.open:
            seen = slowdown.now.seen
            rows, table = seen.rows_of(slowdown.series), seen.table
            name = table.strings[table.name[rows[table.total_ns[rows].argmax()]]]
            slowdown.start(key, self.kind, name, slowdown.also_slow(), op=seen.main_operator(rows))
        slowdown.report(key)
