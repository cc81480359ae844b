"""The demo's jobs that send only pulses: one gets a slower host, and one hangs."""

from kerneltide.demo.pulses import AUGMENT, SAVE_SHARD, PulseJob
from kerneltide.events.pulse import Pulse

#: They have been healthy for so long before the first round, so that they have baselines.
_HEALTHY_S = 240
#: The faults begin in rounds that are dated in the past, so that the alerts come soon.
_SLOWER_ROUND, _HANG_ROUND = 6, 11
_STEP_S, _ADDED_S = 0.1, 0.031


class DemoIncidents:
    def __init__(self, start_ns: int, interval_s: float) -> None:
        self._interval_s, began_ns = interval_s, start_ns - _HEALTHY_S * 10**9
        self._jobs = [
            PulseJob(name, ranks, step_s=_STEP_S, pulse_s=interval_s, now_ns=began_ns)
            for name, ranks in (("demo-loader-simulated", 16), ("demo-hang-simulated", 8))
        ]
        self._jobs[0].labels = {"release": "v41"}

    def history(self) -> list[Pulse]:
        return [pulse for job in self._jobs for pulse in job.run(_HEALTHY_S)]

    def round(self, index: int) -> list[Pulse]:
        (loader, hanging), seconds = self._jobs, self._interval_s
        if is_slow := index >= _SLOWER_ROUND:
            loader.labels = {"release": "v42"}
        pulses = loader.run(seconds, lambda step: [(AUGMENT, _ADDED_S)] * is_slow)
        if index >= _HANG_ROUND:
            return pulses + hanging.hang(seconds, {7: SAVE_SHARD})
        return pulses + hanging.run(seconds)

    def skip_round(self) -> None:
        for job in self._jobs:
            job.skip(self._interval_s)

    def end(self) -> list[Pulse]:
        return [pulse for job in self._jobs for pulse in job.end()]
