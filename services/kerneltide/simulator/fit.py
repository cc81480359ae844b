"""The second step of a model: how long each step and edge takes, from the measured times.

Each kind of edge gets one latency. A call that was waiting keeps only what such a call costs when
it has nothing to wait for, so its edge alone decides how long it waits in a simulation.
"""

import numpy as np
from msgspec.structs import asdict

from kerneltide.columns.scans import NEVER, covered_rows, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.simulator.build import Built
from kerneltide.simulator.edges.latencies import (
    DEFAULT_NS,
    Latencies,
    expected_latencies,
    fit_latencies,
    intolerable,
    usual_ns,
)
from kerneltide.simulator.edges.launches import SYNC_ROLES
from kerneltide.simulator.edges.links import NOTICEABLE_NS
from kerneltide.simulator.network import Timing

#: The longest that a synchronising call takes when it has nothing to wait for.
_IDLE_SYNC_NS = 4 * NOTICEABLE_NS


class Fitted(Built, frozen=True):
    #: By `Latency`.
    latency_ns: Array
    #: By point: the edge that let it go in the recording, or -1.
    binding: Array
    #: By GPU event: how much later it started than that edge allowed.
    excess_ns: Array
    #: The points whose wait no edge explains.
    unexplained: Array
    #: Rows of the calls that were blocked until a GPU was done, a full queue apart.
    blocked: Array
    #: By host point: the part of its step that lies before t0. No what-if changes that part,
    #: since it belongs to an earlier window.
    past_ns: Array | int
    timing: Timing


def fit(built: Built) -> Fitted:
    threads, streams, links = built.threads, built.streams, built.links
    latency_ns, binding, excess_ns = _latencies(built)
    judged = streams.start_point(np.arange(streams.count))
    late_ns, sync_ns = excess_ns[judged], DEFAULT_NS
    if len(syncs := np.concatenate([threads.waits(role) for role in SYNC_ROLES])):
        idle = syncs[binding[threads.end_point[syncs]] < 0]
        idle_ns = threads.events.dur_ns[idle]
        sync_ns = usual_ns(idle_ns, DEFAULT_NS, _IDLE_SYNC_NS)
        excess_ns[threads.end_point[idle]] = idle_ns * (idle_ns > _IDLE_SYNC_NS)
        judged = np.concatenate([threads.end_point[syncs], judged])
    span_ns = int((streams.to_ns - streams.from_ns).min())
    unexplained = judged[intolerable(excess_ns[judged], span_ns)]
    waits = built.returns[binding[links.target[built.returns]] == built.returns]
    kind = links.kind[waits]
    ends = links.target[waits[(kind != int(EdgeKind.LAUNCH_QUEUE)) & (kind != int(EdgeKind.POLL))]]
    blocked = threads.row_of(np.concatenate([ends, unexplained[unexplained < threads.points]]))
    timing, past_ns = _timing(built, latency_ns, waits, blocked, sync_ns)
    return Fitted(
        **asdict(built),
        latency_ns=latency_ns,
        binding=binding,
        excess_ns=late_ns,
        unexplained=unexplained,
        blocked=blocked,
        past_ns=past_ns,
        timing=timing,
    )


def _latencies(built: Built) -> Latencies:
    threads, links, launches = built.threads, built.links, built.launches
    call_ns = np.full(len(links.target), -NEVER)
    kind = links.kind[built.returns]
    syncs = built.returns[(kind != int(EdgeKind.BLOCKING_COPY)) & (kind != int(EdgeKind.POLL))]
    # A call that does work after its wait has waited only if there is time left over.
    call_ns[syncs] = threads.events.dur_ns[threads.row_of(links.target[syncs])]
    call_ns[syncs] -= links.think_ns[syncs] + DEFAULT_NS * (links.think_ns[syncs] > 0)
    expected = expected_latencies(launches.latency_ns, launches.gap_ns, launches.skew_ns)
    return fit_latencies(links, built.measured_ns, call_ns, expected)


def _timing(
    built: Built, latency_ns: Array, waits: Array, blocked: Array, sync_ns: int
) -> tuple[Timing, Array | int]:
    """Return the timing and `past_ns`. `waits` are the edges that held the host back."""
    threads, streams, links = built.threads, built.streams, built.links
    delay_ns = latency_ns[links.latency] + links.think_ns
    step_ns = np.empty_like(built.measured_ns)
    host_ns = _lane_steps(threads.time_ns, threads.lane_firsts, step_ns[: threads.points])
    past_ns: Array | int = 0
    if threads.own_rows.start:
        before_ns = np.minimum(threads.time_ns, 0)
        past_ns = _lane_steps(before_ns, threads.lane_firsts, np.empty_like(before_ns))
        host_ns -= past_ns
    for calls, cost_ns in [(blocked, sync_ns), *((q.waited, q.cost_ns) for q in built.queues)]:
        if len(calls):
            ends = threads.end_point[calls]
            host_ns[covered_rows(threads.start_point[calls] + 1, ends + 1)] = 0
            own_ns = threads.end_ns[calls] - np.maximum(threads.start_ns[calls], 0)
            host_ns[ends] = np.minimum(own_ns, cost_ns)
    if len(built.polls.end):
        host_ns[built.polls.points] = 0
    # What a call does after its wait, it also does when there is nothing to wait for.
    host_ns[links.target[waits]] += links.think_ns[waits]
    host_ns[links.target[links.kind == int(EdgeKind.HAND_OFF)]] = 0
    host_ns += past_ns
    step_ns[threads.points :: 2] = 0
    step_ns[threads.points + 1 :: 2] = streams.end_ns - streams.start_ns
    in_lane = where(links.kind == int(EdgeKind.STREAM))
    step_ns[links.target[in_lane]] = np.maximum(delay_ns[in_lane], 0)
    return Timing(step_ns, delay_ns[built.crossing]), past_ns


def _lane_steps(time_ns: Array, lane_firsts: Array, out: Array) -> Array:
    """The time since the point before, on the same lane."""
    np.subtract(time_ns[1:], time_ns[:-1], out=out[1:])
    out[lane_firsts] = 0
    return out
