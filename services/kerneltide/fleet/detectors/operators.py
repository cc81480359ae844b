"""Reports an operator that takes longer per call, where its kernels' own times do not show why.

That usually means that a slower kernel has replaced the old one, and has no baseline yet. But an
operator also takes longer when it is given more work, so that must be ruled out first. In a
process without a GPU there are no kernels, and every slower operator is reported.
"""

import math

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.drift import replacements, shifts
from kerneltide.fleet.drift.alarms import Slowdown
from kerneltide.fleet.drift.baseline import Deviations
from kerneltide.fleet.drift.history import MIN_BASELINE
from kerneltide.fleet.drift.shifts import MIN_RUN
from kerneltide.fleet.drift.signatures import Layout

#: If this share of the other operators' kernel signatures is new too, the load has changed.
_CHANGED_LOAD = 0.3


class OperatorDetector(Detector):
    kind = "op"

    def on_slowdown(self, slowdown: Slowdown) -> None:
        assert slowdown.now
        seen, signatures, key = slowdown.now.seen, slowdown.group.signatures, slowdown.test.key
        rows = seen.rows_of(slowdown.series)
        if not signatures.on_host:
            inside = np.zeros(len(seen.layout.signatures), np.bool_)
            inside[seen.layout.slots[np.isin(seen.layout.rows, rows)]] = True
            has_shapes = bool((seen.table.shapes[rows] != 0).all())
            if self._kernels_explain(slowdown, slowdown.now, inside):
                return
            if _has_more_work(slowdown, seen.layout, inside, has_shapes):
                return
        if key not in self.context.incidents.open:
            name = seen.main_operator(rows) or seen.table.strings[seen.table.graph_launch[rows[0]]]
            changed = replacements.newcomer(signatures, seen, slowdown.series)
            slowdown.start(key, self.kind, name, slowdown.also_slow(), op=name, changed=changed)
        slowdown.report(key)

    def _kernels_explain(self, slowdown: Slowdown, now: Deviations, inside: Array) -> bool:
        """Tell whether its kernels' own slowdowns make up half of the added time."""
        seen, history = now.seen, slowdown.gpu.history
        kernels = np.flatnonzero(inside & seen.layout.own_time)
        time_ns = np.bincount(seen.layout.series[kernels], seen.time_ns[kernels])
        explained_ns, captures = 0.0, slowdown.shift.captures
        for series in np.flatnonzero(time_ns).tolist():
            if now.samples[series] >= MIN_BASELINE:
                effect = shifts.level(history.run(series), captures, history.sigma(series))
                if effect >= math.log(self.context.config.min_ratio) * 2 / 3:
                    explained_ns += -math.expm1(-effect) * time_ns[series]
        added_ns = -math.expm1(-slowdown.shift.effect) * float(now.time_ns[slowdown.series])
        return bool(explained_ns >= added_ns / 2)


def _has_more_work(slowdown: Slowdown, layout: Layout, inside: Array, has_shapes: bool) -> bool:
    """Tell whether a change of load, and not of speed, may be why the operator takes longer."""
    signatures = slowdown.group.signatures
    born = np.array(signatures.born)[layout.signatures]
    settled = int(born[layout.series == slowdown.series].min()) + MIN_RUN
    kernels = layout.series[inside & layout.own_time].tolist()
    replaced = any(signatures.series[series].born > settled for series in kernels)
    new_elsewhere = born[~inside & layout.own_time] > settled
    same_load = not len(new_elsewhere) or new_elsewhere.mean() < _CHANGED_LOAD
    # Without shapes, time per call also changes with the size of the work, so both signs count.
    return not ((replaced or same_load) if has_shapes else (replaced and same_load))
