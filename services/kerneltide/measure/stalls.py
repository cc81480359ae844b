"""Says how long a rank stood still for each of its collectives.

A rank's *own time* is the clock that it would have had if collectives took no time. A moment's
*gain* is how much earlier it comes on that clock. The gain grows while a collective runs and
nothing else does. It shrinks where the GPU would then have had to wait for the host, since no
kernel can start before its launch. When the host waits for the GPU to finish, it takes over the
GPU's gain.

`ranks.cost` simulates the job from the result. The GPUs of one process are taken as one.
"""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import NEVER, running_max, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import Role, Work
from kerneltide.events.window import Window
from kerneltide.events.words import marked
from kerneltide.measure.timeline import newly_covered_ns

# These three are judgements. Larger values take more coincidences for waits; smaller ones miss
# waits on a slow host.
#: An event follows from another if it comes this soon after it, or this long before by the clocks.
_PROMPT_NS = 50_000
#: A host that begins nothing for this long may be waiting. Shorter pauses are Python's own.
_SILENCE_NS = 200_000
#: It was waiting if it goes on within this share of the pause after the GPU is done.
_WAKING_SHARE = 0.1
_SYNCS = [Role.STREAM_SYNC, Role.DEVICE_SYNC, Role.EVENT_SYNC, Role.BLOCKING_COPY]


class _Spans(NamedTuple):
    """Intervals in order of start."""

    start_ns: Array
    end_ns: Array

    def only(self, chosen: Array) -> "_Spans":
        return _Spans(self.start_ns[chosen], self.end_ns[chosen])

    def plus(self, other: "_Spans") -> "_Spans":
        both = _Spans(*map(np.concatenate, zip(self, other, strict=True)))
        return both.only(both.start_ns.argsort(kind="stable"))

    def reach_ns(self, at_ns: Array) -> Array:
        """The latest end of those that had started by each of these times."""
        reach_ns = np.append(NEVER, np.maximum.accumulate(self.end_ns))
        return reach_ns[self.start_ns.searchsorted(at_ns, "right")]

    def covered_ns(self, until_ns: Array) -> Array:
        """The length of their union up to each of these times."""
        total_ns = np.append(0, newly_covered_ns(*self).cumsum())
        beyond_ns = np.maximum(self.reach_ns(until_ns) - until_ns, 0)
        covered_ns: Array = total_ns[self.start_ns.searchsorted(until_ns, "right")] - beyond_ns
        return covered_ns


def with_gpu_stalls(window: Window, table: Collectives) -> Collectives:
    """Fill in the columns from `hidden_ns` on, for collectives that are kernels."""
    clock = _OwnClock(window)
    start_ns, end_ns = table.start_ns, table.start_ns + table.dur_ns
    # One that starts as another ends stood in a queue. It was ready when its input was.
    queued = start_ns - shifted(np.maximum.accumulate(end_ns), NEVER) < _PROMPT_NS
    launch_ns = clock.launch_ns[table.row]
    ready_ns = np.where(queued, clock.input_ns(table.row, start_ns), clock.on_gpu(start_ns))
    linked = window.gpu.launch[table.row] >= 0
    ready_ns = np.where(linked, np.maximum(ready_ns, clock.on_host(launch_ns)), ready_ns)
    needed_ns = np.maximum(clock.on_gpu(end_ns), ready_ns)
    since_ns = shifted(needed_ns, needed_ns[0])
    synced_ns = clock.next_sync_ns(shifted(end_ns, end_ns[0]))
    before_ns = clock.idle.covered_ns(since_ns)
    early_slack_ns, slack_ns = (
        np.maximum(clock.idle.covered_ns(np.minimum(until_ns, synced_ns)) - before_ns, 0)
        for until_ns in (ready_ns, needed_ns)
    )
    synced = (synced_ns <= needed_ns).astype(np.uint8)
    table = table.replace(early_slack_ns=early_slack_ns, slack_ns=slack_ns, synced=synced)
    return _filled(table, ready_ns, needed_ns)


def with_host_stalls(window: Window, table: Collectives) -> Collectives:
    """The same for a backend such as gloo, where the rank works while an operator or GPU does."""
    host = window.host
    ops = _Spans(host.start_ns, host.end_ns)
    is_op = host.kind == int(CpuKind.OP)
    work = ops.only(is_op & marked(host.strings, lambda name: name.startswith("aten::"))[host.name])
    work = work.plus(_Spans(window.gpu.start_ns, window.gpu.end_ns))
    pauses = _Spans(np.append(NEVER, np.maximum.accumulate(work.end_ns)), work.start_ns)
    pauses = _Spans(pauses.start_ns[:-1], pauses.end_ns)
    work = work.plus(pauses.only(pauses.end_ns - pauses.start_ns < _SILENCE_NS))
    comm = _Spans(table.start_ns, table.start_ns + table.dur_ns)
    busy = work.plus(comm)

    def own_ns(at_ns: Array) -> Array:
        own: Array = at_ns - busy.covered_ns(at_ns) + work.covered_ns(at_ns)
        return own

    # The backend's threads may begin a collective long after the call that asked for it.
    calls = is_op & marked(host.strings, lambda name: name.startswith("c10d::"))[host.name]
    asked_ns = host.start_ns[calls] if calls.sum() == len(table) else comm.start_ns
    return _filled(table, own_ns(np.minimum(asked_ns, comm.start_ns)), own_ns(comm.end_ns))


def _filled(table: Collectives, ready_ns: Array, needed_ns: Array) -> Collectives:
    gain_ns = table.start_ns + table.dur_ns - needed_ns
    stalled_ns = gain_ns - shifted(gain_ns, 0)
    return table.replace(hidden_ns=table.dur_ns - stalled_ns, overlap_ns=needed_ns - ready_ns)


class _OwnClock:
    """Turns recorded times into own time.

    The gain is worked out at marks: the starts of the events on the busiest stream, and the ends
    of the host's waits for the GPU. Each of those waits begins a new run of marks.
    """

    def __init__(self, window: Window) -> None:
        gpu, running = window.gpu, window.running
        events = _Spans(gpu.start_ns, gpu.end_ns)
        earlier = _Spans(np.maximum(running.start_ns, window.t0_ns), running.end_ns)
        is_work = gpu.work != int(Work.COMM)
        self._busy = earlier.plus(events)
        self._work = earlier.only(running.work != int(Work.COMM)).plus(events.only(is_work))
        # What runs after the window's end is the next window's to count.
        self._until_ns = -NEVER if window.last else window.t1_ns
        linked = gpu.launch >= 0
        self.launch_ns = np.where(linked, lookup(window.host.start_ns, gpu.launch, 0), gpu.start_ns)
        launched = _Spans(self.launch_ns, events.end_ns).only(self.launch_ns.argsort(kind="stable"))
        main = _busiest_stream(window, where(is_work))
        self._main = events.only(main)
        main_launched = _Spans(np.maximum.accumulate(self.launch_ns[main]), self._main.end_ns)
        syncs, self._blocked = _host_waits(window, launched, main_launched)
        # Without the host's calls, correlation ids still give the order of the launches.
        self._turn = self.launch_ns if linked.any() else gpu.correlation
        self._main_turn = np.maximum.accumulate(self._turn[main])

        # A mark cannot come before the call behind it. The first stands for the window's start.
        at_ns = np.concatenate([[NEVER], syncs.end_ns, self._main.start_ns])
        call_ns = np.where(linked[main], self.launch_ns[main], NEVER)
        call_ns = np.concatenate([[NEVER], syncs.start_ns, call_ns])
        order = at_ns.argsort(kind="stable")
        at_ns, call_ns, is_sync = at_ns[order], call_ns[order], order <= len(syncs.end_ns)
        self._at_ns, self._sync_ns = at_ns, at_ns[is_sync]
        run = shifted(is_sync.cumsum() - 1, 0)
        self._mark_exposed_ns = self._exposed_ns(at_ns)
        exposed_ns = self._mark_exposed_ns - self._mark_exposed_ns[is_sync][run]
        room_ns = np.maximum(at_ns - call_ns, 0) + self._blocked_since(run, call_ns)
        firsts = np.append(0, where(is_sync[:-1])[1:] + 1)
        in_run_ns = exposed_ns - running_max(np.maximum(exposed_ns - room_ns, 0), firsts)
        self._sync_gain_ns = in_run_ns[is_sync].cumsum()
        self._gain_ns = self._sync_gain_ns[run] + in_run_ns

        own_ns = np.maximum.accumulate(at_ns - self._gain_ns)
        dur_ns = np.append(np.zeros(len(self._sync_ns), np.int64), gpu.dur_ns[main])[order]
        gaps = _Spans(np.maximum.accumulate(own_ns + dur_ns)[1:-1], own_ns[2:])
        is_prompt = (room_ns - in_run_ns < _PROMPT_NS)[2:]
        #: In own time: where the GPU waits for the host.
        self.idle = gaps.only(is_prompt & (gaps.end_ns > gaps.start_ns))

    def on_gpu(self, at_ns: Array) -> Array:
        before = self._at_ns.searchsorted(at_ns, "right") - 1
        gain_ns = self._gain_ns[before] + self._exposed_ns(at_ns) - self._mark_exposed_ns[before]
        next_gain_ns = np.append(self._gain_ns, -NEVER)[self._at_ns.searchsorted(at_ns)]
        own_ns: Array = at_ns - np.minimum(gain_ns, next_gain_ns)
        return own_ns

    def on_host(self, at_ns: Array) -> Array:
        run = self._sync_ns.searchsorted(at_ns, "right") - 1
        own_ns: Array = at_ns - self._sync_gain_ns[run] - self._blocked_since(run, at_ns)
        return own_ns

    def next_sync_ns(self, at_ns: Array) -> Array:
        """The own time at which the host's next wait for the GPU ends."""
        own_ns: Array = np.append(self._sync_ns - self._sync_gain_ns, -NEVER)
        return own_ns.take(self._sync_ns.searchsorted(at_ns))

    def input_ns(self, rows: Array, start_ns: Array) -> Array:
        """When the work ended that was launched before a collective, and done when that began."""
        count = np.minimum(
            self._main_turn.searchsorted(self._turn[rows], "right"),
            self._main.start_ns.searchsorted(start_ns),
        )
        end_ns = np.append(self._busy.start_ns[0], self._main.end_ns)[count]
        return self.on_gpu(np.minimum(end_ns, start_ns))

    def _exposed_ns(self, until_ns: Array) -> Array:
        until_ns = np.minimum(until_ns, self._until_ns)
        exposed_ns: Array = self._busy.covered_ns(until_ns) - self._work.covered_ns(until_ns)
        return exposed_ns

    def _blocked_since(self, run: Array, until_ns: Array) -> Array:
        since_ns = self._blocked.covered_ns(self._sync_ns)[run]
        return np.maximum(self._blocked.covered_ns(until_ns) - since_ns, 0)


def _busiest_stream(window: Window, rows: Array) -> Array:
    if not len(rows):
        return rows
    streams = Groups(window.gpu.device[rows], window.gpu.stream[rows])
    busiest = int(streams.sum(window.gpu.dur_ns[rows]).argmax())
    return rows[streams.order[streams.starts[busiest] :][: streams.counts[busiest]]]


def _host_waits(window: Window, launched: _Spans, main: _Spans) -> tuple[_Spans, _Spans]:
    """Return the host's waits for the busiest stream to empty, and its other blocked calls.

    The spans run from launch to end: of all GPU events, and of those on that stream.

    A host that polls, or spins on memory, is silent from before a collective ends until the GPU
    is done, and then goes on.
    """
    host = window.host
    begun_ns = host.start_ns[host.role != int(Role.EVENT_QUERY)]
    silences = _Spans(begun_ns[:-1], begun_ns[1:]).only(where(np.diff(begun_ns) > _SILENCE_NS))
    after_ns = silences.end_ns - launched.reach_ns(silences.start_ns)
    is_prompt = np.abs(after_ns) < _WAKING_SHARE * (silences.end_ns - silences.start_ns)
    comm_ends_ns = np.sort(window.gpu.end_ns[window.gpu.work == int(Work.COMM)])
    before, by_end = (comm_ends_ns.searchsorted(at_ns + _PROMPT_NS) for at_ns in silences)
    silences = silences.only(is_prompt & (after_ns > -_PROMPT_NS) & (by_end > before))
    # A launch takes long when the queue is full.
    rows = where((host.role != int(Role.OTHER)) & (host.dur_ns > _PROMPT_NS))
    calls = _Spans(host.start_ns[rows], host.start_ns[rows] + host.dur_ns[rows])
    is_done = main.reach_ns(calls.end_ns) < calls.end_ns + _PROMPT_NS
    is_sync = np.isin(host.role[rows], _SYNCS) & is_done
    return calls.only(is_sync).plus(silences), calls.only(~is_sync)
