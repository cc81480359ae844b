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

from kerneltide.columns.groups import Groups, distinct, lookup
from kerneltide.columns.scans import NEVER, expand_ranges, running_max, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import Role, Work
from kerneltide.events.window import Window
from kerneltide.events.words import marked

# These are judgements. Larger values take more coincidences for waits; smaller ones miss
# waits on a slow host.
#: An event follows from another if it comes this soon after it, or this long before by the clocks.
_PROMPT_NS = 50_000
#: A stream can take this long between two queued kernels, with or without a collective.
_STREAM_GAP_NS = 10_000
#: A host that begins nothing for this long may be waiting. Shorter pauses are Python's own.
_SILENCE_NS = 200_000
#: It was waiting if it goes on within this share of the pause after the GPU is done.
_WAKING_SHARE = 0.1
_SYNCS = [Role.STREAM_SYNC, Role.DEVICE_SYNC, Role.EVENT_SYNC, Role.BLOCKING_COPY]
_IS_SYNC = np.isin(np.arange(256), _SYNCS)


class _Spans(NamedTuple):
    """Intervals in order of start."""

    start_ns: Array
    end_ns: Array

    def only(self, chosen: Array) -> "_Spans":
        return _Spans(self.start_ns[chosen], self.end_ns[chosen])

    def plus(self, other: "_Spans") -> "_Spans":
        if not len(other.start_ns):
            return self
        both = _Spans(*map(np.concatenate, zip(self, other, strict=True)))
        return both.only(both.start_ns.argsort(kind="stable"))


class _Union:
    """The time that some spans cover, prepared for many questions."""

    def __init__(self, spans: _Spans) -> None:
        # Each array has one more entry in front, for the time before the first span.
        self._start_ns = spans.start_ns
        self._reach_ns = np.maximum.accumulate(np.concatenate(([NEVER], spans.end_ns)))
        new_ns = self._reach_ns[1:] - np.maximum(spans.start_ns, self._reach_ns[:-1])
        self._total_ns = np.concatenate(([0], new_ns.cumsum()))

    def reach_ns(self, at_ns: Array) -> Array:
        """The latest end of the spans that had started by each of these times."""
        return self._reach_ns.take(self._start_ns.searchsorted(at_ns, "right"))

    def covered_ns(self, until_ns: Array) -> Array:
        """Its length up to each of these times."""
        if not len(self._start_ns):
            return np.zeros(len(until_ns), np.int64)
        count = self._start_ns.searchsorted(until_ns, "right")
        covered: Array = self._total_ns[count] - np.maximum(self._reach_ns[count] - until_ns, 0)
        return covered


def _pauses(work: _Spans, over_ns: int = 0) -> _Spans:
    """The stretches before, between and after some spans that are longer than `over_ns`."""
    since_ns = np.maximum.accumulate(np.concatenate(([NEVER // 2], work.end_ns)))
    until_ns = np.concatenate((work.start_ns, [-NEVER // 2]))
    return _Spans(since_ns, until_ns).only(where(until_ns - since_ns > over_ns))


def _exposed(comm: _Spans, pauses: _Spans) -> _Union:
    """The time that lies in both."""
    busy = _pauses(_pauses(comm))
    firsts = pauses.end_ns.searchsorted(busy.start_ns)
    pause, own = expand_ranges(firsts, pauses.start_ns.searchsorted(busy.end_ns))
    start_ns = np.maximum(pauses.start_ns[pause], busy.start_ns[own])
    return _Union(_Spans(start_ns, np.minimum(pauses.end_ns[pause], busy.end_ns[own])))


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
    comm = _Spans(table.start_ns, table.start_ns + table.dur_ns)
    exposed = _exposed(comm, _pauses(work, _SILENCE_NS))
    # The backend's threads may begin a collective long after the call that asked for it.
    calls = is_op & marked(host.strings, lambda name: name.startswith("c10d::"))[host.name]
    asked_ns = host.start_ns[calls] if calls.sum() == len(table) else comm.start_ns
    asked_ns = np.minimum(asked_ns, comm.start_ns)
    return _filled(table, *(ns - exposed.covered_ns(ns) for ns in (asked_ns, comm.end_ns)))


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
        is_comm, was_comm = (table.work == int(Work.COMM) for table in (gpu, running))
        comm = events.only(where(is_comm)).plus(earlier.only(was_comm))
        if not window.last:
            # What runs after the window's end is the next window's to count.
            comm = comm._replace(end_ns=np.minimum(comm.end_ns, window.t1_ns))
        work = where(~is_comm)
        pauses = _pauses(events.only(work).plus(earlier.only(~was_comm)), _STREAM_GAP_NS)
        self._exposed = _exposed(comm, pauses)
        self._first_ns = events.start_ns[0]
        linked = gpu.launch >= 0
        self.launch_ns = np.where(linked, lookup(window.host.start_ns, gpu.launch, 0), gpu.start_ns)
        main = _busiest_stream(window, work)
        self._main = events.only(main)
        main_launch_ns = np.maximum.accumulate(self.launch_ns[main])
        syncs, blocked = _long_calls(window, _Spans(main_launch_ns, self._main.end_ns))
        syncs = syncs.plus(_silent_waits(window, _Spans(self.launch_ns, events.end_ns), comm))
        self._blocked = _Union(blocked)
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
        self._mark_exposed_ns = self._exposed.covered_ns(at_ns)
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
        self.idle = _Union(gaps.only(where(is_prompt & (gaps.end_ns > gaps.start_ns))))

    def on_gpu(self, at_ns: Array) -> Array:
        before = self._at_ns.searchsorted(at_ns, "right") - 1
        gain_ns = (
            self._gain_ns[before] + self._exposed.covered_ns(at_ns) - self._mark_exposed_ns[before]
        )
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
        end_ns = np.append(self._first_ns, self._main.end_ns)[count]
        return self.on_gpu(np.minimum(end_ns, start_ns))

    def _blocked_since(self, run: Array, until_ns: Array) -> Array:
        since_ns = self._blocked.covered_ns(self._sync_ns)[run]
        blocked_ns: Array = np.maximum(self._blocked.covered_ns(until_ns) - since_ns, 0)
        return blocked_ns


def _busiest_stream(window: Window, rows: Array) -> Array:
    device, stream = window.gpu.device[rows], window.gpu.stream[rows]
    if len(distinct(device)) < 2 and len(distinct(stream)) < 2:
        return rows
    streams = Groups(device, stream)
    busiest = int(streams.sum(window.gpu.dur_ns[rows]).argmax())
    return rows[streams.order[streams.starts[busiest] :][: streams.counts[busiest]]]


def _long_calls(window: Window, main: _Spans) -> tuple[_Spans, _Spans]:
    """Return the calls that wait for the busiest stream to empty, and the other blocked ones.

    `main` runs from launch to end of that stream's events. A launch blocks when the queue is full.
    """
    host = window.host
    rows = where((host.dur_ns > _PROMPT_NS) & (host.role != int(Role.OTHER)))
    calls = _Spans(host.start_ns[rows], host.start_ns[rows] + host.dur_ns[rows])
    is_done = _Union(main).reach_ns(calls.end_ns) < calls.end_ns + _PROMPT_NS
    is_sync = _IS_SYNC[host.role[rows]] & is_done
    return calls.only(is_sync), calls.only(~is_sync)


def _silent_waits(window: Window, launched: _Spans, comm: _Spans) -> _Spans:
    """Find where the host polls, or spins on memory: it begins nothing from before a collective
    ends until the GPU is done, and then goes on. `launched` runs from launch to end of each event.
    """
    host = window.host
    begun_ns = host.start_ns[host.role != int(Role.EVENT_QUERY)]
    silences = _Spans(begun_ns[:-1], begun_ns[1:])
    silences = silences.only(where(silences.end_ns - silences.start_ns > _SILENCE_NS))
    ends_ns = np.sort(comm.end_ns)
    before, by_end = (ends_ns.searchsorted(at_ns + _PROMPT_NS) for at_ns in silences)
    silences = silences.only(by_end > before)
    pending = _Union(launched.only(launched.start_ns.argsort(kind="stable")))
    after_ns = silences.end_ns - pending.reach_ns(silences.start_ns)
    is_prompt = np.abs(after_ns) < _WAKING_SHARE * (silences.end_ns - silences.start_ns)
    return silences.only(is_prompt & (after_ns > -_PROMPT_NS))
