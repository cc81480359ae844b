"""Puts the beats of a node's ranks together as pulses, and speaks for processes that cannot."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kerneltide.agent.beats import Beat, read_beat
from kerneltide.agent.job.folder import BEAT, ENTRY, LOCK, Folder, new_name
from kerneltide.agent.job.pauses import is_paused
from kerneltide.agent.spool import Spool, pack_pulse
from kerneltide.agent.watched_process import WatchedProcess
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.events.capture import Source
from kerneltide.events.pulse import Ending, Pulse, RankPulse, StackTimes
from kerneltide.wire.parts import MAX_MESSAGE_BYTES

#: Ranks beat at the same moment. A pulse waits this long for one that is late.
GATHER_S = 1.0
#: A process is silent once its beat is this late, which a busy node alone does not make it.
SILENT_S = 5.0
_LAST = ".last"
#: How long a process may take to exit after its last beat, and a launcher's word on it is kept.
_EXIT_S = 60.0
#: How many beats are held in memory, where many have waited for a shipper.
_MAX_READ = 1000
_logger = logging.getLogger(__name__)


@dataclass
class _Run:
    last: Beat
    process: WatchedProcess
    waiting: list[Beat] = field(default_factory=list)
    #: By `time.monotonic`: since when a beat has waited, and when the last was added.
    waiting_s: float = 0.0
    added_s: float = 0.0
    gone: bool = False
    #: Set once nothing more will be said of it.
    done: bool = False

    def add(self, beat: Beat) -> None:
        self.added_s = time.monotonic()
        self.waiting_s = self.waiting_s if self.waiting else self.added_s
        self.waiting.append(beat)

    def speak(self, end_ns: int, **changed: Any) -> None:
        """Repeat its last totals, under the same number and with a later end."""
        last = self.last.pulse
        times = {"start_ns": last.end_ns, "end_ns": max(end_ns, last.end_ns + 1)}
        self.add(Beat(replace(last, **times, step_times=None, cut_short={}, **changed)))


class Pulses:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        #: By the folder that holds its lock, and its name.
        self._runs: dict[tuple[Path, str], _Run] = {}
        self._folders: Sequence[Folder] = ()
        self._follow([spool.folder])

    @property
    def processes(self) -> int:
        return len(self._runs)

    @property
    def busy(self) -> bool:
        """Whether there is a process whose end has not been told."""
        return bool(self._runs)

    def close(self) -> None:
        for run in self._runs.values():
            run.process.close()

    def poll(
        self,
        paused_until_ms: Mapping[str, int],
        *,
        hurry: bool = False,
        folders: Sequence[Folder] | None = None,
    ) -> None:
        """Spool the pulses that are ready. With `hurry`, nothing is left for a later call.

        The jobs write to `folders`, or else to the spool's own.
        """
        self._follow(self._folders if folders is None else folders)
        # Asked first: a process writes its last beat before it lets go.
        for run in self._runs.values():
            run.gone = run.process.is_gone()
        while self._read_beats():
            self._spool_ready(paused_until_ms, hurry=True)
        for run in self._runs.values():
            if run.last.pulse.ending:
                self._watch_exit(run, hurry)
            elif run.gone:
                self._tell_end(run, hurry)
            else:
                self._tell_silence(run)
        self._spool_ready(paused_until_ms, hurry=hurry)
        for live, name in [key for key, run in self._runs.items() if run.done and not run.waiting]:
            run = self._runs.pop((live, name))
            run.process.close()
            for own in (name + _LAST, name + LOCK, run.last.status_name or name):
                with contextlib.suppress(OSError):
                    (live / own).unlink()
        for path in (path for f in self._folders for path in f.files(f.live, ".status")):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _EXIT_S:
                    path.unlink()

    def _follow(self, folders: Sequence[Folder]) -> None:
        known = {folder.path for folder in self._folders}
        self._folders = folders
        for folder in (folder for folder in folders if folder.path not in known):
            # These were being watched by a shipper before us.
            for path in folder.files(folder.live, _LAST):
                try:
                    self._run_of(read_beat(path), folder.live)
                except InputError:
                    path.unlink(missing_ok=True)

    def _read_beats(self) -> bool:
        """Return whether there are more."""
        held = {beat.path for run in self._runs.values() for beat in run.waiting}
        found = ((path, f.live) for f in self._folders for path in f.files(f.inbox, BEAT + ENTRY))
        paths = sorted((pair for pair in found if pair[0] not in held), key=lambda p: p[0].name)
        for path, live in paths[:_MAX_READ]:
            try:
                beat = read_beat(path)
            except InputError as error:
                _logger.warning("dropped %s", error)
                self._spool.count_drop(Source().workload, "bad_file")
                path.unlink(missing_ok=True)
                continue
            run = self._run_of(beat, live)
            run.add(beat)
            # By their names they are in order, unless the clock has been set back.
            run.waiting.sort(key=lambda one: one.pulse.number)
            run.last = max(beat, run.last, key=lambda one: one.pulse.number)
            run.process.heard_s = time.monotonic()
        return len(paths) > _MAX_READ

    def _run_of(self, beat: Beat, live: Path) -> _Run:
        name = beat.pulse.run
        if (live, name) not in self._runs:
            process = WatchedProcess(live / (name + LOCK), live / (beat.status_name or name))
            self._runs[live, name] = _Run(beat, process)
            process.is_gone()
        return self._runs[live, name]

    def _watch_exit(self, run: _Run, hurry: bool) -> None:
        """A process cannot see each status that it exits with, and takes those for a clean end."""
        said = run.last.pulse.ending
        if run.done or not (said and said.how == "clean" and run.last.exiting):
            run.done = True
        elif run.gone and (found := run.process.ending(said.time_ns, hurry=hurry)):
            if found.how == "status":
                run.speak(found.time_ns, ending=found)
            run.done = True
        else:
            run.done = time.monotonic() - run.added_s > _EXIT_S

    def _tell_end(self, run: _Run, hurry: bool) -> None:
        last = run.last.pulse
        if not run.done and (found := run.process.ending(last.end_ns, hurry=hurry)):
            stack = () if found.how == "clean" else last.stack
            run.speak(found.time_ns, ending=replace(found, stack=stack))
            run.done = True

    def _tell_silence(self, run: _Run) -> None:
        last, process, now_s = run.last.pulse, run.process, time.monotonic()
        interval_s = last.interval_ns / 1e9
        if now_s - process.heard_s > interval_s + SILENT_S and now_s - run.added_s >= interval_s:
            io_bytes = last.io_bytes + process.io_since_heard_bytes()
            run.speak(time.time_ns(), silent=process.silence(), io_bytes=io_bytes)

    def _spool_ready(self, paused_until_ms: Mapping[str, int], *, hurry: bool) -> None:
        nodes: dict[tuple[str, str], list[_Run]] = defaultdict(list)
        for run in self._runs.values():
            nodes[run.last.pulse.source.workload, run.last.pulse.source.host].append(run)
        for (workload, _), runs in nodes.items():
            waiting = [run for run in runs if run.waiting]
            complete = all(run.waiting or run.gone or run.last.pulse.ending for run in runs)
            urgent = any(run.waiting[-1].pulse.ending for run in waiting)
            late = any(time.monotonic() - run.waiting_s > GATHER_S for run in waiting)
            if not (hurry or complete or urgent or late):
                continue
            waiting.sort(key=lambda run: run.last.pulse.source)
            for row in zip_longest(*(run.waiting for run in waiting)):
                self._put([beat for beat in row if beat], is_paused(paused_until_ms, workload))
            for run in waiting:
                run.waiting = []

    def _put(self, beats: list[Beat], paused: bool) -> None:
        workload = beats[0].pulse.source.workload
        try:
            for packed in _packed([_as_paused(beat) if paused else beat for beat in beats]):
                self._spool.put(packed, new_name() + BEAT)
        except KerneltideError as error:
            _logger.warning("dropped a pulse: %s", error)
            self._spool.count_drop(workload, "step_times_dropped")
        for beat in beats:
            # These go to the ledger, so that they survive even if the queue drops this pulse.
            for reason, count in beat.dropped_captures:
                self._spool.count_drop(workload, reason, count)
            if beat.path:
                try:
                    beat.path.replace(Folder(beat.path.parents[1]).live / (beat.pulse.run + _LAST))
                except OSError:
                    beat.path.unlink(missing_ok=True)


def _as_paused(beat: Beat) -> Beat:
    """Leave out all that could raise a critical alert, also if the process has not heard yet."""
    ending = beat.pulse.ending
    if ending and ending.how != "clean":
        ending = Ending(how="unknown", time_ns=ending.time_ns)
    pulse = replace(
        beat.pulse, not_captured="paused", silent="", stack=(), groups=(), ending=ending
    )
    return Beat(pulse)


def _packed(beats: list[Beat]) -> Iterator[bytes]:
    """One pulse, unless that is too large for a message. A single beat always fits."""
    ranks: tuple[RankPulse, ...] = tuple(beat.pulse for beat in beats)
    rows = [(process, *row) for process, beat in enumerate(beats) for row in beat.stacks]
    columns = zip(("process", "stack", "slow", "time_ns"), zip(*rows, strict=True), strict=False)
    source = ranks[0].source
    pulse = Pulse(
        workload=source.workload,
        host=source.host,
        time_ns=time.time_ns(),
        ranks=ranks,
        stacks=StackTimes.of(**dict(columns)),
    )
    packed = pack_pulse(pulse)
    if len(packed) <= MAX_MESSAGE_BYTES or len(beats) == 1:
        yield packed
    else:
        yield from _packed(beats[: len(beats) // 2])
        yield from _packed(beats[len(beats) // 2 :])
