"""A simulated fleet whose GPU hours are known, and whose jobs are captured at unequal rates."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.demo.faults import Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import SAVE_SHARD, PulseJob
from kerneltide.events.capture import Device
from kerneltide.reports.renderers.analysis_json import to_json

MINUTE_NS = 60 * 10**9
KINDS = ("computation", "exposed_comm", "exposed_memcpy", "idle")
H100, A100 = "Simulated H100", "Simulated A100 80GB"
PRICES = {H100: 3.0, A100: 1.5}
#: Workload, team, model, ranks, first minute, and stretches: (minutes, what, minutes a capture).
JOBS = (
    ("pretrain", "research", H100, 4, 0, [(90, "well", 30), (30, "late", 5)]),
    ("ranker", "ads", A100, 2, 20, [(40, "well", 4), (20, "hung", 0), (20, "well", 20)]),
    ("notebook", "research", A100, 1, 50, [(30, "well", 0)]),
)


class KnownFleet:
    """`hours` is by workload. A stretch's shares are those that `analyze` finds in one round."""

    def __init__(self, start_ns):
        self.start_ns, self.end_ns = start_ns, start_ns + 120 * MINUTE_NS
        self.pulses, self.captures = [], []
        self.hours, self.kernels, self.gains = defaultdict(Counter), Counter(), Counter()
        for job in JOBS:
            self._run(*job)
        self.pulses.sort(key=lambda pulse: pulse.time_ns)

    def by(self, column):
        """`hours` by team (1) or by model (2)."""
        found = defaultdict(Counter)
        for job in JOBS:
            found[job[column]].update(self.hours[job[0]])
        return found

    def _run(self, workload, team, model, ranks, first_minute, stretches):
        labels, now_ns = {"team": team, "release": "v1"}, self.start_ns + first_minute * MINUTE_NS
        pulsing = PulseJob(workload, ranks, step_s=2, pulse_s=20, now_ns=now_ns, labels=labels)
        for minutes, what, every in stretches:
            hours, began_ns = ranks * minutes / 60, pulsing.now_ns
            self.hours[workload].update(gpu=hours, cost=hours * PRICES[model])
            if what == "hung":
                pulses = pulsing.hang(60 * minutes, {0: SAVE_SHARD})
            else:
                pulses = pulsing.run(60 * minutes)
            self.pulses += [_holding(pulse, model) for pulse in pulses]
            if not every:
                self.hours[workload]["hung" if what == "hung" else "unknown"] += hours
                continue
            job = DemoJob(
                workload=workload,
                ranks=ranks,
                layers=1,
                steps=2,
                gpu_model=model,
                faults=(Straggler(delay_ns=30_000_000),) * (what == "late"),
                capture_noise=0,
                call_noise=0,
                start_ns=began_ns + every * MINUTE_NS - 10**9,
                interval_ns=every * MINUTE_NS,
            )
            rounds = [job.round(index) for index in range(minutes // every)]
            captures = [
                c.with_source(host="sim-0").with_info(labels=labels) for r in rounds for c in r
            ]
            self.captures += captures
            for capture in captures:
                self._add(workload, capture, hours / len(captures))

    def _add(self, workload, capture, hours):
        report = to_json(analyze_captures([capture], Options()))
        (gpu,), known = report["gpus"], self.hours[workload]
        total_us = gpu["timeline_us"]["total"]
        known.update({kind: hours * gpu["timeline_us"][kind] / total_us for kind in KINDS})
        known.update(captured=total_us / 3.6e9, at_peak=hours * gpu["utilization"]["utilization"])
        self.kernels.update({k["name"]: hours * k["gpu_us"] / total_us for k in gpu["kernels"]})
        self.gains.update({item["rule"]: hours * item["saved_share"] for item in report["advice"]})


def _holding(pulse, model):
    ranks = [replace(own, devices=(Device(own.source.rank, model),)) for own in pulse.ranks]
    return replace(pulse, ranks=tuple(ranks))
