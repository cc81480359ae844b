"""Reports a GPU whose kernels are slower together, than its baseline or than its peers."""

from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.drift.alarms import Slowdown
from kerneltide.fleet.drift.gpus import OWN, PEER
from kerneltide.fleet.findings import EVERY_KERNEL, EVERY_OPERATOR
from kerneltide.fleet.incidents import MANY_GPUS


class GpuDetector(Detector):
    kind = "gpu"

    def on_slowdown(self, slowdown: Slowdown) -> None:
        group, gpu, incidents = slowdown.group, slowdown.gpu, self.context.incidents
        key, places = incidents.gpu_key(gpu.place), [gpu.place]
        # A GPU that fails both tests has one finding.
        if other := gpu.alarms.get(OWN) or gpu.alarms.get(PEER):
            key = other.incident
        elif slowdown.test.key == OWN and MANY_GPUS in incidents.open:
            key = MANY_GPUS
        elif slowdown.test.key == OWN:
            slow = slowdown.also_slow()
            if key == MANY_GPUS or len(slow) >= max(2, group.live / 2):
                key, places = MANY_GPUS, slow
        if group.signatures.on_host:
            slowdown.start(key, "op", EVERY_OPERATOR, places)
        else:
            name = EVERY_KERNEL if key == MANY_GPUS else gpu.place.title
            slowdown.start(key, self.kind, name, places)
        slowdown.report(key)
