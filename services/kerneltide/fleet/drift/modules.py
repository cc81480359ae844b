"""Names the modules that launch a slow kernel or operator.

Assumptions: few captures have stacks, and a job launches the same kernel with the same shapes from
the same modules in all of them.

Method: remember the modules from each capture that has stacks. Share a finding's added time out
among them, signature by signature, so that a kernel which only got slower for the shapes of one
module names that module.
"""

from collections import Counter, defaultdict
from itertools import islice

import msgspec
import numpy as np

from kerneltide.events.summary import Summary
from kerneltide.fleet.drift.baseline import Deviations
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.incidents import Incidents
from kerneltide.measure.stacks.launchers import checksums
from kerneltide.measure.stacks.stored import launchers_of

#: A limit on a workload's state. The signatures that were seen longest ago make room.
MAX_SIGNATURES, _MAX_MODULES = 2_000, 8
#: A module with this share of the added time is named alone, and one with less than the next is
#: not named. Judgements: the first leaves room for noise, and the second allows up to five names.
_NEARLY_ALL, _WORTH_NAMING = 0.9, 0.2


class Modules(msgspec.Struct):
    #: By the checksums of kernel, operator and shapes: each module's time, with "" for no module.
    known: dict[tuple[int, int, int], dict[str, int]] = {}

    def learn(self, summary: Summary) -> None:
        table = launchers_of(summary)
        fresh: dict[tuple[int, int, int], dict[str, int]] = defaultdict(dict)
        keys = zip(table.kernel.tolist(), table.op.tolist(), table.shapes.tolist(), strict=True)
        modules = table.text(table.module)
        for key, module, total_ns in zip(keys, modules, table.total_ns.tolist(), strict=True):
            self.known.pop(key, None)
            name = module if len(fresh[key]) < _MAX_MODULES else ""
            fresh[key][name] = fresh[key].get(name, 0) + total_ns
        self.known |= fresh
        for key in list(islice(self.known, max(len(self.known) - MAX_SIGNATURES, 0))):
            del self.known[key]

    def name(self, incidents: Incidents, group: PeerGroup, gpu: Gpu, now: Deviations) -> None:
        """Give a module to each finding on this GPU that lacks one."""
        for key, alarm in gpu.alarms.items() if self.known else ():
            finding = incidents.open[alarm.incident].finding
            series = group.signatures.series_numbers.get(key)
            if series and not finding.module:
                finding.module = _words(self._added_ns(gpu, now, series))

    def _added_ns(self, gpu: Gpu, now: Deviations, series: int) -> Counter[str]:
        seen, layout, table = now.seen, now.seen.layout, now.seen.table
        entries = np.flatnonzero(layout.series[layout.slots] == series)
        rows, slots = layout.rows[entries], layout.slots[entries]
        signatures = layout.signatures[slots]
        slower = seen.log_ns[slots] - now.common - gpu.baseline.log_ns[signatures]
        added = -np.expm1(-np.maximum(slower, 0)) * (gpu.baseline.count[signatures] > 0)
        columns = (table.name, table.op, table.shapes)
        keys = zip(*(checksums(table.strings, c[rows]).tolist() for c in columns), strict=True)
        added_ns: Counter[str] = Counter()
        for key, time_ns in zip(keys, (added * table.total_ns[rows]).tolist(), strict=True):
            modules = self._modules_of(*key)
            for module, weight_ns in modules.items():
                added_ns[module] += int(time_ns * weight_ns / max(modules.total(), 1))
        return added_ns

    def _modules_of(self, kernel: int, op: int, shapes: int) -> Counter[str]:
        """Failing the same signature, another kernel for the same call; then other shapes."""
        if exact := self.known.get((kernel, op, shapes)):
            return Counter(exact)
        is_call = op and shapes
        alike = [own for key, own in self.known.items() if is_call and key[1:] == (op, shapes)]
        alike = alike or [own for key, own in self.known.items() if key[:2] == (kernel, op)]
        return sum(map(Counter, alike), Counter()) or Counter({"": 1})


def _words(added_ns: Counter[str]) -> str:
    """Empty if no module has much of the time."""
    all_ns = added_ns.total()
    shares = [(module, ns / all_ns) for module, ns in added_ns.most_common() if module and ns > 0]
    if shares and shares[0][1] >= _NEARLY_ALL:
        return shares[0][0]
    return ", ".join(f"{name} ({share:.0%})" for name, share in shares if share >= _WORTH_NAMING)
