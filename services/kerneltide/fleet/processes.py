"""What the latest pulses say of each of a workload's processes, and whether it makes progress.

Progress is any of: a step, a collective that completes, bytes read or written beyond a trickle,
work by the compiler, or stacks that move between source files. Lengths of time come from the
process's own clock, so neither a backlog in the log nor another node's clock changes them.
"""

import re
from functools import lru_cache
from statistics import median
from typing import NamedTuple
from zlib import crc32

import msgspec

from kerneltide.events.pulse import FRAME_SEPARATOR, Pulse, RankPulse
from kerneltide.fleet.findings import Place
from kerneltide.fleet.stored import Group, Process
from kerneltide.slowdown.frames import read_frame

#: Limits on a workload's state.
MAX_PROCESSES, MAX_GROUPS = 32_768, 16
#: The time between a small job's pulses. No allowance is counted in shorter ones.
PULSE_MS = 5_000
#: A process that has missed this many pulses, in log time, is unheard.
_MISSED_PULSES = 6
#: A judgement: ten lines of a log each second are about a tenth of this, and no checkpoint or
#: download is so slow.
_TRICKLE_BYTES_PER_S = 10_000
#: The most intervals that one pulse adds to a quiet time, so that a jump of the clock is harmless.
_MAX_STRETCH = 4
#: Kernels are also built outside PyTorch's compiler, by a child process that the job waits for.
_BUILDS = re.compile(
    r"site-packages/(torch/utils/cpp_extension|triton/(compiler|backends)|\w+/jit/)"
)
#: A loop that only waits also passes through these.
_NO_WORK = ("stdlib", "tqdm", "loguru", "rich", "structlog", "absl", "psutil", "filelock")


class Totals(NamedTuple):
    """What a pulse adds to its process's totals."""

    time_ns: int = 0
    gc_ns: int = 0
    compile_ns: int = 0
    io_bytes: int = 0
    collectives: int = 0


class Processes(msgspec.Struct):
    by_run: dict[str, Process] = {}
    #: Log times: of the latest pulse, the first after a gap, and the latest that told of a step
    #: or of any progress.
    heard_ms: int = 0
    resumed_ms: int = 0
    step_ms: int = 0
    progress_ms: int = 0
    pulse_ms: int = PULSE_MS

    @property
    def patience_ms(self) -> int:
        return _MISSED_PULSES * self.pulse_ms

    def note(self, pulse: Pulse, now_ms: int) -> list[Totals]:
        self.pulse_ms = max(PULSE_MS, *(own.interval_ns // 10**6 for own in pulse.ranks))
        if self.heard_ms and now_ms - self.heard_ms > self.patience_ms:
            self.resumed_ms = now_ms
        self.heard_ms, added = now_ms, []
        for own, files in zip(pulse.ranks, _files_by_rank(pulse), strict=True):
            if own.run not in self.by_run:
                if len(self.by_run) >= MAX_PROCESSES:
                    continue
                self.by_run[own.run] = _first_seen(pulse.host, own, now_ms)
            process = self.by_run[own.run]
            added.append(_advance(process, own, files, now_ms))
            self.step_ms = max(self.step_ms, process.step_ms)
            self.progress_ms = self.progress_ms if process.quiet_ns else now_ms
        return added

    def of(self, pulse: Pulse) -> list[tuple[RankPulse, Process]]:
        return [(own, self.by_run[own.run]) for own in pulse.ranks if own.run in self.by_run]

    def running(self) -> list[Process]:
        since_ms = self.heard_ms - self.patience_ms
        return [p for p in self.by_run.values() if not p.ended and p.heard_ms >= since_ms]

    def forget(self, before_ms: int, *, keep_peers: bool) -> None:
        """Drop those last heard before then, and those whose rank has a later process.

        With `keep_peers`, the ranks of a distributed job stay, as others may be waiting for them.
        """
        latest = {(p.world_size, p.rank): p.first_ms for p in self.by_run.values()}
        for run, process in list(self.by_run.items()):
            is_peer = process.world_size > 1
            replaced = process.heard_ms < latest[process.world_size, process.rank]
            expired = process.heard_ms < before_ms and (replaced or not (keep_peers and is_peer))
            if expired or (process.ended and (replaced or not is_peer)):
                del self.by_run[run]


def place_of(process: Process) -> Place:
    return Place(process.rank, process.host)


def _first_seen(host: str, own: RankPulse, now_ms: int) -> Process:
    process = Process(host, own.source.rank, now_ms, own.began_ns, own.start_ns)
    if own.number:
        # Its totals reach back to before this stage knew of it.
        _keep_totals(process, own)
    return process


def _advance(process: Process, own: RankPulse, files: set[int], now_ms: int) -> Totals:
    added = Totals(
        time_ns=max(own.end_ns - max(process.end_ns, own.start_ns), 0),
        gc_ns=max(own.gc_ns - process.gc_ns, 0),
        compile_ns=max(own.compile_ns - process.compile_ns, 0),
        io_bytes=max(own.io_bytes - process.io_bytes, 0),
        collectives=max(sum(group.completed for group in own.groups) - process.collectives, 0),
    )
    interval_ns = max(own.interval_ns, PULSE_MS * 10**6)
    stretch_ns = min(max(own.end_ns - process.end_ns, 0), _MAX_STRETCH * interval_ns)
    stepped = own.steps > process.steps
    process.quiet_ns += stretch_ns
    process.quiet_bytes += added.io_bytes
    if stepped:
        process.step_ms, process.gap_ns = now_ms, 0
        _note_step_time(process, own)
    busy = process.quiet_bytes * 10**9 > _TRICKLE_BYTES_PER_S * process.quiet_ns
    moved = not own.silent and bool(files - {process.files})
    compiles = added.compile_ns or (not (stepped or own.silent) and _builds(own.stack))
    if stepped or busy or moved or compiles or added.collectives:
        process.gap_ns = 0 if stepped else max(process.gap_ns, process.quiet_ns)
        process.quiet_ns = process.quiet_bytes = 0
    if own.stack:
        process.files = _files(FRAME_SEPARATOR.join(own.stack))
    process.stack = () if stepped else own.stack or process.stack
    process.groups = tuple(
        Group(group.group, group.entered, group.completed, group.name)
        for group in sorted(own.groups, key=lambda g: g.entered <= g.completed)[:MAX_GROUPS]
    )
    process.heard_ms, process.end_ns = now_ms, own.end_ns
    process.since_step_ns = max(own.end_ns - (own.last_step_ns or own.began_ns), 0)
    process.world_size, process.serving = own.world_size, own.serving
    process.silent, process.paused = own.silent, own.not_captured == "paused"
    process.ended = own.ending.how if own.ending else ""
    process.used_bytes = own.host_bytes, own.device_bytes
    process.limit_bytes = own.host_limit_bytes, own.device_limit_bytes
    _keep_totals(process, own)
    return added


def _builds(stack: tuple[str, ...]) -> bool:
    return any("stdlib/subprocess.py" in f for f in stack) and any(map(_BUILDS.search, stack))


def _keep_totals(process: Process, own: RankPulse) -> None:
    process.steps, process.io_bytes = own.steps, own.io_bytes
    process.gc_ns, process.compile_ns = own.gc_ns, own.compile_ns
    process.collectives = sum(group.completed for group in own.groups)


def _note_step_time(process: Process, own: RankPulse) -> None:
    """A lone step may be a pause, so it moves the usual time by a third at most."""
    if walls_ns := own.step_times.wall_ns if own.step_times else ():
        middle_ns, usual_ns = round(median(walls_ns)), process.usual_step_ns
        if usual_ns and len(walls_ns) < 3:
            middle_ns = (2 * usual_ns + min(middle_ns, 2 * usual_ns)) // 3
        process.usual_step_ns = middle_ns


def _files_by_rank(pulse: Pulse) -> list[set[int]]:
    """The different sets of source files that each rank's stacks ran through."""
    found = [
        {_files(FRAME_SEPARATOR.join(own.stack))} if own.stack else set() for own in pulse.ranks
    ]
    # A rank that has just made a step needs no other evidence.
    paused = {at for at, own in enumerate(pulse.ranks) if own.last_step_ns < own.start_ns}
    if paused:
        stacks = pulse.stacks
        for at, stack in zip(stacks.process.tolist(), stacks.text(stacks.stack), strict=True):
            if at in paused and stack:
                found[at].add(_files(stack))
    return found


@lru_cache(8_192)
def _files(stack: str) -> int:
    frames = map(read_frame, stack.split(FRAME_SEPARATOR))
    files = {frame.file for frame in frames if frame.package not in _NO_WORK}
    return crc32("\n".join(sorted(files)).encode(errors="replace"))
