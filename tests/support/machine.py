"""An event-by-event model of hosts and GPUs, which gives the simulator known answers.

It shares no code with the simulator: threads and streams are coroutines on one clock. A program
is a generator function that takes a `Thread` and uses `yield from` on its methods. Times are in
microseconds here, and the recorded captures are labelled simulated.
"""

import heapq
import itertools
import random
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from kerneltide.events.capture import CaptureInfo, Source, seal
from kerneltide.events.raw import Collective, CpuEvents, CpuKind, GpuEvents, GpuKind

EPOCH_NS = 1_750_000_000_000_000_000
LAUNCH_CALL, STREAM_GAP, SYNC_CALL, SYNC_RETURN = 5, 1.5, 2, 4


@dataclass
class Change:
    """Factors: on kernels by name, on kernels by operator, on host time, and on transfers."""

    kernels: dict = field(default_factory=dict)
    ops: dict = field(default_factory=dict)
    host: float = 1
    comm: float = 1


class Signal:
    def __init__(self, world):
        self.world, self.fired, self.waiting = world, False, []

    def fire(self):
        self.fired = True
        for process in self.waiting:
            self.world.resume(process, 0)


class World:
    """One run. `records` says whether waits name their streams, as `cuda_sync` records do."""

    def __init__(
        self, change=None, *, records=True, queue_depth=1024, jitter=0.2, launch_latency=4
    ):
        self.change, self.records = change or Change(), records
        self.queue_depth, self.jitter, self.launch_latency = queue_depth, jitter, launch_latency
        self.now, self.agenda, self.tickets = 0.0, [], itertools.count()
        self.arrivals = defaultdict(list)
        self.hosts = []

    def resume(self, process, delay):
        heapq.heappush(self.agenda, (self.now + delay, next(self.tickets), process))

    def run(self, program, ranks=1):
        self.hosts = [Host(self, rank) for rank in range(ranks)]
        for host in self.hosts:
            self.resume(program(Thread(host, "main")), 0)
        while self.agenda:
            self.now, _, process = heapq.heappop(self.agenda)
            wanted = next(process, None)
            if isinstance(wanted, Signal) and not wanted.fired:
                wanted.waiting.append(process)
            elif wanted is not None:
                self.resume(process, 0 if isinstance(wanted, Signal) else wanted)
        assert all(w.done.fired for h in self.hosts for s in h.streams.values() for w in s)
        return self


@dataclass
class Work:
    done: Signal
    after: list
    row: dict


class Host:
    def __init__(self, world, rank):
        self.world, self.rank = world, rank
        self.cpu, self.gpu = [], []
        self.streams, self.pending_waits = defaultdict(list), defaultdict(list)
        self.correlations, self.collectives = itertools.count(100), defaultdict(itertools.count)

    def span_ns(self, device=0):
        rows = [row for row in self.gpu if row["device"] == device]
        return round(1000 * (max(r["end"] for r in rows) - min(r["start"] for r in rows)))

    def capture(self, *, clock_us=0, gpu_skew_us=0, gpu_drift=0, since_us=0):
        """What a profiler that started at `since_us` would have recorded."""
        cpu = _table(CpuEvents, self.cpu, clock_us, since_us)
        gpu = _table(GpuEvents, self.gpu, clock_us + gpu_skew_us, since_us, 1 + gpu_drift)
        source = Source(rank=self.rank)
        info = CaptureInfo(source=source, world_size=len(self.world.hosts), simulated=True)
        return seal(info, cpu, gpu)


def _table(table, rows, clock_us, since_us, rate=1):
    rows = [row for row in rows if row["start"] >= since_us]
    start_ns, end_ns = (
        [round(1000 * (rate * r[k] + clock_us)) for r in rows] for k in ("start", "end")
    )
    columns = {
        name: [row.get(name, "" if spec.text else spec.fill) for row in rows]
        for name, spec in table.columns().items()
    }
    columns["start_ns"] = [EPOCH_NS + time_ns for time_ns in start_ns]
    columns["dur_ns"] = [end - start for start, end in zip(start_ns, end_ns, strict=True)]
    return table.of(**columns)


class Thread:
    """A stream is an id on GPU 0, or a pair of a GPU and an id."""

    def __init__(self, host, name):
        self.host, self.world, self.name, self.rank = host, host.world, name, host.rank
        # Drawn in program order, so that a changed run meets the same noise.
        self.random = random.Random(f"{host.rank} {name}")
        self.ops = []

    def noisy(self, time):
        return time * (1 + self.world.jitter * self.random.uniform(-1, 1))

    def think(self, time):
        yield self.noisy(time) * self.world.change.host

    @contextmanager
    def span(self, name, kind=CpuKind.OP, **more):
        row = {"name": name, "kind": kind, "thread": self.name, "start": self.world.now, **more}
        self.host.cpu.append(row)
        self.ops.append(name)
        yield row
        self.ops.pop()
        row["end"] = self.world.now

    def annotate(self, name):
        return self.span(name, CpuKind.ANNOTATION)

    def call(self, name, **record):
        record = record if self.world.records else {}
        return self.span(name, CpuKind.API, correlation=next(self.host.correlations), **record)

    def op(self, name, kernel, time, stream=7, think=10):
        with self.span(name):
            yield from self.think(think)
            yield from self.launch([(kernel, time)], stream)
            yield from self.think(1)
        yield from self.think(1)

    def launch(self, kernels, stream=7, api="cudaLaunchKernel", **more):
        queue = self.host.streams[_lane(stream)]
        with self.call(api) as call:
            yield from self.think(LAUNCH_CALL)
            if len(queue) >= self.world.queue_depth:
                yield from self._wait_for(queue[-self.world.queue_depth :][:1], 1)
            else:
                self.noisy(0)
            for name, time in kernels:
                self._enqueue(stream, name, time, call["correlation"], **more)

    def graph(self, kernels, stream=7):
        yield from self.launch(kernels, stream, "cudaGraphLaunch")

    def all_reduce(self, time, stream=20, among=None):
        """Issued as PyTorch does: behind the current stream. Returns an event at its end."""
        group = "-".join(map(str, among)) if among else "0"
        about = Collective("allreduce", group, len(among or self.world.hosts)).to_text()
        sequence = next(self.host.collectives[group])
        with self.span("record_param_comms"):
            yield from self.wait_event((yield from self.record(7)), stream)
            kernel = [("ncclDevKernel_AllReduce", time)]
            yield from self.launch(kernel, stream, collective=about, sequence=sequence)
            return (yield from self.record(stream))

    def copy_to_host(self, time, stream=7):
        with self.call("cudaMemcpy") as call:
            self._enqueue(stream, "Memcpy DtoH", time, call["correlation"], kind=GpuKind.MEMCPY)
            yield from self._wait_for(self.host.streams[_lane(stream)][-1:])

    def record(self, stream):
        with self.call("cudaEventRecord") as call:
            yield from self.think(1)
        record = {"wait_stream": _lane(stream)[1], "wait_correlation": call["correlation"]}
        lane = _lane(stream)
        return self.host.streams[lane][-1:] + self.host.pending_waits[lane], record

    def wait_event(self, event, stream):
        device, number = _lane(stream)
        with self.call("cudaStreamWaitEvent", device=device, stream=number, **event[1]):
            yield from self.think(1)
        self.host.pending_waits[device, number] += event[0]

    def sync_event(self, event):
        yield from self._sync("cudaEventSynchronize", event[0], **event[1])

    def sync_stream(self, stream=7):
        device, number = _lane(stream)
        last = self.host.streams[device, number][-1:]
        yield from self._sync("cudaStreamSynchronize", last, device=device, stream=number)

    def sync_device(self, device=0, api="cudaDeviceSynchronize", then=0):
        lasts = [w for (gpu, _), s in self.host.streams.items() if gpu == device for w in s[-1:]]
        yield from self._sync(api, lasts, then, device=device)

    def poll(self, works, period, look="cudaEventQuery", **record):
        """Look at `works` again and again until they are done."""
        # The number of looks depends on the change, so they draw no noise.
        while True:
            with self.span(look) if "::" in look else self.call(look, **record):
                yield 1
            if all(work.done.fired for work in works):
                return
            yield period

    def spin(self, works):
        """Wait for `works` by reading pinned memory, which leaves no record."""
        yield from self._wait_for(works, 2)

    def hand_off(self, name, program):
        """Run `program` on another thread and sleep until it is done, as `backward` does."""
        other = Thread(self.host, name)
        other.random = self.random
        yield from self.think(30)
        yield from program(other)
        yield from self.think(30)

    def spawn(self, name, program):
        self.world.resume(program(Thread(self.host, name)), 0)

    def _sync(self, api, works, then=0, **record):
        with self.call(api, **record):
            yield from self.think(SYNC_CALL)
            yield from self._wait_for(works)
            yield from self.think(then)

    def _wait_for(self, works, latency=SYNC_RETURN):
        latency = self.noisy(latency)
        for work in works:
            yield work.done
        yield max([0, *(work.row["end"] + latency - self.world.now for work in works)])

    def _enqueue(self, stream, name, time, correlation, **more):
        change, (device, number) = self.world.change, _lane(stream)
        time *= change.kernels.get(name, 1) * (change.comm if "collective" in more else 1)
        for op in set(self.ops):
            time *= change.ops.get(op, 1)
        queue = self.host.streams[device, number]
        row = {"name": name, "device": device, "stream": number, "correlation": correlation, **more}
        work = Work(Signal(self.world), queue[-1:] + self.host.pending_waits[device, number], row)
        self.host.pending_waits[device, number] = []
        queue.append(work)
        self.host.gpu.append(row)
        process = self._execute(work, time, self.noisy(STREAM_GAP))
        self.world.resume(process, self.world.launch_latency + self.noisy(1) - 1)

    def _execute(self, work, time, gap):
        world = self.world
        for earlier in work.after:
            yield earlier.done
        yield max([0, *(earlier.row["end"] + gap - world.now for earlier in work.after)])
        work.row["start"] = world.now
        if "collective" in work.row:
            arrived = world.arrivals[work.row["collective"], work.row["sequence"]]
            arrived.append(Signal(world))
            if len(arrived) == Collective.from_text(work.row["collective"]).group_size:
                arrived[0].fire()
            yield arrived[0]
        yield time
        work.row["end"] = world.now
        work.done.fire()


def _lane(stream):
    return stream if isinstance(stream, tuple) else (0, stream)
