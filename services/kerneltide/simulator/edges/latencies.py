"""One latency for each kind of edge, and the waits that no edge explains."""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.scans import NEVER, sum_by, where
from kerneltide.columns.table import Array
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Latency, Links

#: These stand in where the window holds no believable sample: between the host and a GPU, and
#: between two events on a GPU.
DEFAULT_NS = 3_000
DEFAULT_GAP_NS = 1_000
#: A latency far from the expected one is believed if this many samples agree on it.
AGREEING_SAMPLES = 4
#: The smallest unexplained waits become simulation error, up to this share of the span. An anchor
#: stops every saving made before it, which is too high a price for a hiccup.
TOLERATED_SHARE = 0.0025

_LAUNCHES = [Latency.LAUNCH, Latency.COPY_LAUNCH, Latency.GRAPH_LAUNCH]
_RETURNS = [Latency.SYNC_RETURN, Latency.COPY_RETURN, Latency.QUEUE_RETURN, Latency.POLL_RETURN]
#: How far above the expected value agreeing samples may move a latency. A regular pause between
#: kernels is a missing cause, but a large graph is slow to launch.
_REACH_NS = dict.fromkeys(Latency, NOTICEABLE_NS) | {Latency.GRAPH_LAUNCH: 40 * NOTICEABLE_NS}


class Latencies(NamedTuple):
    #: By `Latency`.
    latency_ns: Array
    #: By point: the edge that was the last to let it go, as measured, or -1.
    binding: Array
    #: By point: how much later still it came.
    excess_ns: Array


def usual_ns(samples: Array, expected_ns: int, reach_ns: int = NOTICEABLE_NS) -> int:
    """The median of the samples, if that is near what is expected or they agree on it."""
    if not len(samples):
        return expected_ns
    ordered = np.sort(samples)
    count = len(ordered)
    low, median, high = (int(ordered[at]) for at in (count // 4, (count - 1) // 2, -1 - count // 4))
    agree = count >= AGREEING_SAMPLES and high - low <= max(NOTICEABLE_NS, abs(median) // 4)
    if abs(median - expected_ns) <= (reach_ns if agree else NOTICEABLE_NS):
        return median
    near = ordered[abs(ordered - expected_ns) <= NOTICEABLE_NS]
    return int(near[(len(near) - 1) // 2]) if len(near) else expected_ns


def expected_latencies(launch_ns: int, gap_ns: int, skew_ns: int) -> Array:
    expected = np.full(len(Latency), gap_ns)
    expected[Latency.NONE] = 0
    expected[_LAUNCHES] = launch_ns
    expected[_RETURNS] = DEFAULT_NS - skew_ns
    return expected


def fit_latencies(links: Links, time_ns: Array, call_ns: Array, expected_ns: Array) -> Latencies:
    """Estimate each kind's latency from the edges that decided their targets.

    `call_ns` is, by edge, how long the call that it leads into lasted: an edge that was ready
    before its call began decided nothing. The estimate is a mean without the outliers, so that
    errors cancel along a path.
    """
    observed_ns = time_ns[links.target] - time_ns[links.source] - links.think_ns

    def binding_at(latency_ns: Array) -> tuple[Array, Array]:
        slack_ns = observed_ns - latency_ns[links.latency]
        least_ns = np.full(len(time_ns), -NEVER)
        np.minimum.at(least_ns, links.target, slack_ns)
        tight = where((slack_ns == least_ns[links.target]) & (slack_ns < call_ns))
        least_ns[links.target[tight]] = tight
        binding = tight[least_ns[links.target[tight]] == tight]
        return binding, slack_ns[binding]

    latency_ns = expected_ns.copy()
    binding, _ = binding_at(latency_ns)
    kinds, samples = links.latency[binding], observed_ns[binding]
    for kind in where(np.bincount(kinds) > 0).tolist():
        if kind != Latency.NONE:
            expected = int(expected_ns[kind])
            latency_ns[kind] = usual_ns(samples[kinds == kind], expected, _REACH_NS[kind])
    binding, excess_ns = binding_at(latency_ns)
    usual = abs(excess_ns) <= NOTICEABLE_NS
    kinds = links.latency[binding[usual]]
    counts = np.maximum(np.bincount(kinds, minlength=len(Latency)), 1)
    latency_ns += (sum_by(kinds, excess_ns[usual], len(Latency)) + counts // 2) // counts
    latency_ns[Latency.NONE] = 0
    if len(late_ns := observed_ns[links.latency == int(Latency.POLL_RETURN)]):
        # A loop that sleeps is late by anything up to its period, so no sample is an outlier.
        latency_ns[Latency.POLL_RETURN] = late_ns.sum() // len(late_ns)
    edge, late_ns = np.full(len(time_ns), -1, np.int32), np.zeros(len(time_ns), np.int64)
    targets = links.target[binding]
    edge[targets], late_ns[targets] = binding, excess_ns
    return Latencies(latency_ns, edge, late_ns)


def intolerable(excess_ns: Array, span_ns: int) -> Array:
    """Positions of the unexplained waits that need an anchor."""
    noticeable = where(excess_ns > NOTICEABLE_NS)
    if not len(noticeable):
        return noticeable
    noticeable = noticeable[excess_ns[noticeable].argsort(kind="stable")]
    return np.sort(noticeable[excess_ns[noticeable].cumsum() > span_ns * TOLERATED_SHARE])
