"""The linker process: beside Kafka Streams, with many small sources, and as one of two."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import Verdicts, spread
from benchmarks.streaming.kafka_streams import Peer
from benchmarks.streaming.loads import Encoded, as_one, events_of, read, successors
from benchmarks.streaming.site import PARTITIONS, Cluster, Site
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.wire.codec import decode_as
from tests.support.pipeline import send, stored_values

LARGE_TRACE = "kineto/h100-owlv2.json.gz"
SMALL_TRACE = "jobs/dlrm/rank0.json.gz"
ROUNDS = 5
_FEW_SOURCES = 10


class Linkers:
    """Linker processes on fresh topics. Every capture that they get is from a new source."""

    def __init__(self, site: Site, count: int = 1, *, one_core: bool = False) -> None:
        self._site = site
        self._sources = self._windows = 0
        # They must not lose their partitions while they are suspended.
        self.processes = [
            site.start("linker", "--session-timeout", "10m", one_core=one_core)
            for _ in range(count)
        ]
        for process in self.processes:
            process.wait_for("kerneltide_stage_partitions", PARTITIONS / count)

    def cpu_s(self, captures: Sequence[Encoded]) -> list[float]:
        numbered = enumerate(captures, self._sources)
        messages = [message for number, each in numbered for message in each.messages(number)]
        self._sources += len(captures)
        outputs = [parts for capture in captures for parts in capture.outputs]
        self._windows += len(outputs)
        publish = partial(send, self._site.log, messages)
        return self._site.work_off(self.processes, publish, sum(outputs))

    def check(self) -> None:
        """Every capture gave its windows, and nothing was lost or taken for a repeat."""
        windows, *faults = (
            sum(process.metric(f"kerneltide_{name}_total") for process in self.processes)
            for name in ("linker_windows", "stage_lost", "stage_repeats", "stage_dead_letters")
        )
        if windows != self._windows or any(faults):
            raise SystemExit(f"{windows} windows, not {self._windows}; faults: {faults}")


def beside_kafka_streams(where: Cluster, traces: Path, verdicts: Verdicts) -> None:
    capture, copies, warm_ups = read(traces / LARGE_TRACE), 40, 3
    encoded, millions = Encoded(capture), copies * events_of(capture) / 1e6
    print(f"Linker beside Kafka Streams, one core each; rounds of {millions:.1f} M events")
    with Site(where) as our_site, Site(where, partitions=1) as their_site:
        peer, linker = Peer(their_site, capture), Linkers(our_site, one_core=True)
        publish, outputs = partial(peer.publish, copies), copies * len(capture.gpu)
        ours, theirs = [], []
        for _ in range(warm_ups + ROUNDS):
            theirs.append(millions / their_site.work_off([peer.process], publish, outputs)[0])
            ours.append(millions / linker.cpu_s([encoded] * copies)[0])
        linker.check()
        our_links, their_links = _in_order(_links(our_site)), _in_order(peer.links())
        if not np.array_equal(our_links, their_links):
            raise SystemExit(f"the joins differ: {len(our_links)} and {len(their_links)} links")
        print(f"  both made the same {len(our_links):,} links")
        peaks_mb = linker.processes[0].peak_mb, peer.process.peak_mb
        print("  peak memory: linker {:.0f} MB, Kafka Streams {:.0f} MB".format(*peaks_mb))
    ours, theirs = ours[warm_ups:], theirs[warm_ups:]
    print(f"  Kafka Streams: {spread(theirs, ' M events per CPU second')}")
    verdicts.at_least("linker", ours, 2, " M events per CPU second")
    verdicts.at_least("linker over Kafka Streams", _ratios(ours, theirs), 10)


def many_sources(where: Cluster, traces: Path, verdicts: Verdicts) -> None:
    print(f"Many sources of one small capture, beside the same events from {_FEW_SOURCES} sources")
    what, ratios = _small_beside_large(where, traces / SMALL_TRACE, 10_000)
    verdicts.at_most(what, ratios, 3)
    for trace, sources in [("h100-bert", 1_000), ("h100-qwen", 500)]:
        what, ratios = _small_beside_large(where, traces / f"kineto/{trace}.json.gz", sources)
        print(f"  {what}: {spread(ratios, 'x')}")


def two_linkers(where: Cluster, traces: Path, verdicts: Verdicts) -> None:
    captures = [Encoded(read(traces / LARGE_TRACE))] * 240
    print(f"Two linkers beside one; rounds of {len(captures)} sources on {PARTITIONS} partitions")
    with Site(where) as one_site, Site(where) as two_site:
        one, two = Linkers(one_site), Linkers(two_site, 2)
        rounds = [(one.cpu_s(captures), two.cpu_s(captures)) for _ in range(4)][1:]
        one.check()
        two.check()
    verdicts.at_most("total CPU time", [sum(pair) / sum(alone) for alone, pair in rounds], 1.2)
    shares = [100 * max(pair) / sum(pair) for _, pair in rounds]
    verdicts.at_most("share of the busier one", shares, 60, "%")


def _small_beside_large(where: Cluster, trace: Path, sources: int) -> tuple[str, list[float]]:
    """Each round has a share of the sources on either side, and the same events on both."""
    pieces = successors(read(trace), sources // _FEW_SOURCES)
    small, large = [Encoded(piece) for piece in pieces], [Encoded(as_one(pieces))]
    each_round = _FEW_SOURCES // ROUNDS
    with Site(where) as many_site, Site(where) as few_site:
        many, few = Linkers(many_site, one_core=True), Linkers(few_site, one_core=True)
        many_s, few_s = [], []
        for linker in (many, few):
            linker.cpu_s(small[:50])
        for _ in range(ROUNDS):
            many_s += many.cpu_s(small * each_round)
            few_s += few.cpu_s(large * each_round)
        many.check()
        few.check()
    many_ms, few_ms = (1000 * statistics.median(s) * ROUNDS / sources for s in (many_s, few_s))
    what = f"{sources:,} sources of {small[0].events:,} events"
    return f"{what} ({many_ms:.2f} ms each, against {few_ms:.2f})", _ratios(many_s, few_s)


def _links(site: Site) -> Array:
    """The same rows as `Peer.links`."""
    rows = []
    for value in stored_values(site.log, "linked"):
        window = decode_as(value, Window)
        gpu = window.gpu.take(window.gpu.launch >= 0)
        copy = np.full(len(gpu), window.capture.source.rank)
        launch_ns = window.host.start_ns[gpu.launch]
        rows.append(np.column_stack([copy, gpu.correlation, gpu.start_ns, launch_ns]))
    return np.concatenate(rows)


def _in_order(rows: Array) -> Array:
    return rows[np.lexsort(rows.T[::-1])]


def _ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
