"""Simulated jobs that send what their agents would: pulses, and a real trace in rotation."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from benchmarks.series import Noise, Series
from kerneltide.agent.control import ControlFeed
from kerneltide.agent.job import rotation
from kerneltide.agent.job.settings import default_pulse_s
from kerneltide.agent.publish import publish_capture
from kerneltide.demo.pulses import FORWARD, SAVE_SHARD, PulseJob
from kerneltide.events.capture import Capture, Device, Source
from kerneltide.events.control import FollowUp
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.log.protocol import Log, Producer
from kerneltide.wire.codec import encode

NODE, ROTATION_S = 8, 2_400
#: A rank of a Hugging Face Trainer job sends about as many stacks in a pulse, and as deep ones.
_STACKS = [
    (*FORWARD, *(f"forward (site-packages/models/layer{n}.py:{at * n})" for n in range(15)))
    for at in range(30)
]


def _stretched(trace: Capture, ratio: float) -> Capture:
    """Starts move too. Kernels that only grew would overlap, as with dependent launch."""
    first_ns = trace.info.start_ns

    def later(events):
        start_ns = first_ns + ((events.start_ns - first_ns) * ratio).astype(np.int64)
        return events.replace(start_ns=start_ns, dur_ns=(events.dur_ns * ratio).astype(np.int64))

    info = replace(trace.info, end_ns=first_ns + round((trace.info.end_ns - first_ns) * ratio))
    return Capture(info, later(trace.cpu), later(trace.gpu))


class Job:
    def __init__(self, name: str, ranks: int, trace: Capture, gap_s: float, delay_s: float) -> None:
        """Its first round comes after `delay_s`."""
        self.name, self.ranks, self.gap_s, self._trace = name, ranks, gap_s, trace
        pulse_s = default_pulse_s(ranks)
        self._node = PulseJob(name, NODE, step_s=1.0, pulse_s=pulse_s, now_ns=time.time_ns())
        self._random = np.random.default_rng(ranks)
        self.round_s, self.rounds, self.turn = time.time() + delay_s, 0, None
        self.followed: tuple[int, ...] = ()
        #: Faults, by rank; and whether the job is to end, and has.
        self.slow = self.hung = -1
        self.ending = self.ended = False

    def pulses(self) -> Iterator[Pulse]:
        """Those that are due."""
        pulse_s = self._node.pulse_s
        if self.ended or self._node.now_ns + pulse_s * 1e9 > time.time_ns():
            return
        self.ended = self.ending
        if self.ended:
            (node,) = self._node.end()
        elif self.hung >= 0:
            (node,) = self._node.hang(pulse_s, late={})
        else:
            (node,) = self._node.run(pulse_s, lambda step: [(stack, 0.001) for stack in _STACKS])
        for first in range(0, self.ranks, NODE):
            own = node.only(list(range(min(NODE, self.ranks - first))))
            ranks = tuple(self._as_rank(each, first + at) for at, each in enumerate(own.ranks))
            # The hung rank's samples would show it waiting, as the other ranks' do.
            stacks = own.stacks.take(own.stacks.process + first != self.hung)
            yield replace(own, host=ranks[0].source.host, ranks=ranks, stacks=stacks)

    def _as_rank(self, own, rank: int):
        own = replace(
            own, source=self._source(rank), run=f"{own.run}/{rank}", world_size=self.ranks
        )
        if rank != self.hung:
            return own
        groups = tuple(replace(group, entered=group.completed) for group in own.groups)
        return replace(own, groups=groups, stack=SAVE_SHARD)

    def _source(self, rank: int) -> Source:
        return Source(self.name, f"{self.name}-{rank // NODE}", rank, 1000 + rank % NODE)

    def due(self) -> list[Callable[[], Capture]]:
        """The captures of a round, if it is time for one."""
        if self.round_s > time.time() or self.hung >= 0 or self.ending:
            return []
        self.round_s, self.rounds = self.round_s + self.gap_s, self.rounds + 1
        turn = self.turn = rotation.next_turn(self.turn, self.ranks, NODE, 360, ROTATION_S)
        ranks = range(self.ranks)
        chosen = [r for r in ranks if not turn or turn.includes(r, self.ranks, self.followed)]
        end_ns = time.time_ns()
        return [lambda rank=rank: self._capture(rank, end_ns) for rank in chosen]

    def _capture(self, rank: int, end_ns: int) -> Capture:
        trace = _stretched(self._trace, 1.2) if rank == self.slow else self._trace
        shift_ns = end_ns - trace.info.end_ns
        factors = self._random.lognormal(0, 0.01, len(trace.gpu.strings))[trace.gpu.name]
        dur_ns = (trace.gpu.dur_ns * factors).astype(np.int64)
        gpu = trace.gpu.replace(start_ns=trace.gpu.start_ns + shift_ns, dur_ns=dur_ns)
        cpu = trace.cpu.replace(start_ns=trace.cpu.start_ns + shift_ns)
        info = replace(
            self._info(trace.info, rank, f"live-{self.rounds}", end_ns), with_stacks=False
        )
        return Capture(info, cpu.replace(frames=np.full_like(cpu.frames, -1)), gpu)

    def _info(self, info, rank: int, round_id: str, end_ns: int):
        source, device = self._source(rank), info.devices[0]
        return replace(
            info,
            source=source,
            world_size=self.ranks,
            devices=(Device(device.index, device.model, f"GPU-{source.host}-{rank}"),),
            round_id=round_id,
            content_hash=round_id,
            start_ns=end_ns - (info.end_ns - info.start_ns),
            end_ns=end_ns,
            ongoing=True,
            simulated=True,
            turn_ms=2_160_000 * (self.ranks > rotation.SMALL_JOB),
        )

    def past(self, base: Summary, turns: int, noise: Noise) -> Iterator[Summary]:
        """Summaries of every rank's earlier turns, which fill its baseline."""
        series, now_ns = Series(base, noise=noise), time.time_ns()
        for turn in range(turns):
            end_ns = now_ns - (turns - turn) * ROTATION_S * 10**9
            for rank in range(self.ranks):
                info = self._info(base.capture, rank, f"past-{turn}", end_ns)
                noisy = series.capture(0).kernels
                times = {"t0_ns": info.start_ns, "t1_ns": info.start_ns + 60 * 10**9}
                yield replace(
                    base, capture=replace(info, with_stacks=False), kernels=noisy, **times
                )


class Agents:
    """Sends for all jobs, and follows the control topic for them."""

    def __init__(self, log: Log, producer: Producer, jobs: list[Job]) -> None:
        self.jobs, self.pulses, self.captures = jobs, 0, 0
        self._log, self._producer = log, producer
        self._waiting: deque[Callable[[], Capture]] = deque()

    def run(self, seconds: float, until: Callable[[], object] = bool, every_s: float = 15) -> bool:
        """Send for so long. `until` is called now and then, and ends that if it is true."""
        end_s, look_s = time.time() + seconds, time.time() + every_s
        with closing(ControlFeed(self._log)) as feed:
            while time.time() < end_s:
                for request, _ in feed.poll(0 if self._waiting else 0.25):
                    for job in self.jobs if isinstance(request, FollowUp) else ():
                        job.followed = (
                            request.ranks if job.name == request.workload else job.followed
                        )
                self._send()
                if time.time() >= look_s:
                    look_s += every_s
                    if until():
                        return True
        return False

    def _send(self) -> None:
        for job in self.jobs:
            self._waiting += job.due()
            for pulse in job.pulses():
                self._producer.send("cpu", encode(pulse), key=pulse.key)
                self.pulses += 1
        for _ in range(min(len(self._waiting), 20)):
            publish_capture(self._producer, self._waiting.popleft()())
            self.captures += 1
        self._producer.flush()
