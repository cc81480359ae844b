"""Takes one workload's messages through the comparison of its GPUs, and then the detectors."""

from collections.abc import Iterator

from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import KernelTotals, Summary
from kerneltide.fleet.context import Context
from kerneltide.fleet.counters import MAX_GPUS_PER_SOURCE
from kerneltide.fleet.detectors.registry import DETECTORS
from kerneltide.fleet.drift import peers
from kerneltide.fleet.drift.alarms import Alarms, Slowdown
from kerneltide.fleet.drift.comparison import Comparison
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.signatures import HOST_MODEL, Signatures, host_table
from kerneltide.fleet.findings import Place
from kerneltide.fleet.state import Detection

#: A limit on a workload's state. GPUs of further models are not watched.
MAX_MODELS = 16
#: A capture with this share of bad GPU records is not judged, and joins no baseline. A judgement:
#: fewer hardly move a median, and a job that always loses a few must still be watched.
_BAD_SHARE = 0.05


class Monitor:
    """It is made afresh for each message. All that lasts is in `state`."""

    def __init__(self, context: Context, state: Detection) -> None:
        self.context, self.state = context, state
        self.detectors = {detector.kind: detector(context, state) for detector in DETECTORS}

    def observe(self, summary: Summary, until_ms: int) -> str:
        """Return why the window was not compared with a baseline; empty if it was."""
        if summary.capture.bad_share >= _BAD_SHARE:
            return "bad_records"
        groups, unjudged, position = self.state.groups, "", 0
        inflated = self._note_stacks(summary)
        for model, place, table in _by_gpu(summary):
            if inflated and model == HOST_MODEL:
                continue
            if model not in groups:
                if len(groups) >= MAX_MODELS:
                    unjudged = "gpu_models"
                    continue
                groups[model] = PeerGroup(Signatures(on_host=model == HOST_MODEL))
            group, by_source = groups[model], self.state.by_source
            is_new, gpu = place not in group.gpus, group.gpu(place)
            if is_new:
                by_source.setdefault((place.host, place.rank), []).append((group, gpu))
            if summary.capture.start_ns < gpu.newest_start_ns:
                unjudged = "old"
            else:
                self._compare(group, gpu, summary, table, until_ms, inflated)
                position = gpu.windows - 1
        for detector in self.detectors.values() if not inflated else ():
            detector.on_summary(summary, position, until_ms)
        self.settle()
        return unjudged

    def _note_stacks(self, summary: Summary) -> bool:
        """Tell whether recording stacks made its host slower than in the workload's others.

        Then only its kernels are judged. A workload that always has stacks is like itself.
        """
        info, state = summary.capture, self.state
        if info.with_stacks:
            state.modules.learn(summary)
        elif info.events and not info.agent_stacks:
            state.has_plain = True
        return info.agent_stacks or (info.with_stacks and state.has_plain)

    def settle(self) -> None:
        """Every method that lets detectors report ends with this."""
        self.state.incidents.settle(self.context.config.page_share, self.context.now_ms)

    def observe_pulse(self, pulse: Pulse, until_ms: int) -> None:
        for detector in self.detectors.values():
            detector.on_pulse(pulse, until_ms)
        self.settle()

    def _compare(
        self,
        group: PeerGroup,
        gpu: Gpu,
        summary: Summary,
        table: KernelTotals,
        until_ms: int,
        inflated: bool,
    ) -> None:
        context, info = self.context, summary.capture
        group.live += not gpu.live
        group.most_live = max(group.most_live, group.live)
        gpu.live, gpu.last_ms, gpu.until_ms = True, context.now_ms, until_ms
        if gpu.place in group.unscored and self._peers_are_due(group):
            # Its last window is about to be replaced, and has not been compared with its peers'.
            peers.compare(context, group, self._report)
        group.make_room(context.config.max_signatures)
        start_ns = max(summary.t0_ns, info.start_ns)
        gpu.note_labels(info.labels, start_ns)
        gpu.windows += 1
        gpu.newest_start_ns = context.credible_ns(info.start_ns)
        gpu.end_ns = min(summary.t1_ns, info.end_ns)
        comparison = Comparison(Alarms(context, group, gpu), table)
        comparison.run(summary, start_ns, self._report, inflated=inflated)
        self.state.modules.name(context.incidents, group, gpu, comparison.now)
        group.signatures.age = max(group.signatures.age, gpu.windows)
        if not group.signatures.on_host:
            group.unscored[gpu.place] = True
            if len(group.unscored) == group.compared:
                peers.compare(context, group, self._report)

    def _peers_are_due(self, group: PeerGroup) -> bool:
        """Where ranks take turns, a round may be a small part of them, and is compared anyway."""
        return bool(self.state.turn_ms) or peers.is_due(group)

    def _report(self, slowdown: Slowdown) -> None:
        kind = slowdown.group.signatures.series[slowdown.series].kind
        self.detectors[kind].on_slowdown(slowdown)

    def end_source(self, host: str, rank: int) -> None:
        """Resolve the findings of a source that has finished. Its baseline stays."""
        for group, gpu in self.state.by_source.get((host, rank), ()):
            self._retire(group, gpu)
        for detector in self.detectors.values():
            detector.on_source_end(host, rank)
        self.settle()

    def _retire(self, group: PeerGroup, gpu: Gpu) -> None:
        gpu.last_run_alarms |= gpu.alarms
        Alarms(self.context, group, gpu).clear(*gpu.alarms)
        group.live -= gpu.live
        group.unscored.pop(gpu.place, None)
        gpu.live, gpu.until_ms = False, min(gpu.until_ms, self.context.now_ms - 1)

    def sweep(self, max_gpus: int) -> None:
        """Stop waiting for ranks that are overdue, and drop what has expired."""
        now_ms, config = self.context.now_ms, self.context.config
        for detector in self.detectors.values():
            detector.on_time(final=False)
        for model, group in list(self.state.groups.items()):
            if group.unscored and self._peers_are_due(group):
                oldest = group.gpus[next(iter(group.unscored))]
                if now_ms - oldest.last_ms > config.grace_ms:
                    peers.compare(self.context, group, self._report)
            for gpu in group.gpus.values():
                if gpu.live and gpu.until_ms < now_ms:
                    self._retire(group, gpu)
            if group.forget_unused(self.context.expiry_ms, max_gpus):
                vars(self.state).pop("by_source", None)
            if not group.gpus:
                del self.state.groups[model]
        self.settle()

    def finish(self) -> None:
        for group in self.state.groups.values():
            peers.compare(self.context, group, self._report, final=True)
        for detector in self.detectors.values():
            detector.on_time(final=True)
        self.settle()

    def knows(self, name: str) -> bool:
        """Tell whether accepting `name` would change anything."""
        return (
            any(group.signatures.named(name) for group in self.state.groups.values())
            or any(name in gpu.place.names for _, gpu in self.state.gpus())
            or any(detector.knows(name) for detector in self.detectors.values())
        )

    def accept(self, name: str) -> None:
        """Learn afresh the baseline of what has this name, or of everything for ""."""
        for group in self.state.groups.values():
            named = group.signatures.named(name)
            for gpu in group.gpus.values():
                alarms = Alarms(self.context, group, gpu)
                if not name or name in gpu.place.names:
                    gpu.relearn()
                    alarms.clear(*gpu.alarms)
                elif named:
                    keys = (group.signatures.series[series].id for series in named)
                    alarms.clear(*(key for key in keys if key in gpu.alarms))
                    gpu.relearn_series(named, group.signatures)
        for detector in self.detectors.values():
            detector.accept(name)
        self.settle()


def _by_gpu(summary: Summary) -> Iterator[tuple[str, Place, KernelTotals]]:
    """Yield each GPU's model, place and kernels. A process without one stands in for a GPU."""
    info, source = summary.capture, summary.capture.source
    for gpu in summary.gpus[:MAX_GPUS_PER_SOURCE] if len(summary.kernels) else ():
        device = info.device(gpu.device)
        place = Place(source.rank, source.host, gpu.device, device.uuid)
        yield device.model, place, summary.kernels
    if not info.gpu_events and len(summary.host_ops):
        yield HOST_MODEL, Place(source.rank, source.host), host_table(summary)
