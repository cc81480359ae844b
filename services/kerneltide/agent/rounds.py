"""Gives a round id to trace files that have none, the same whoever publishes them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from kerneltide.agent.job.folder import short_hash
from kerneltide.events.capture import Capture
from kerneltide.readers.paths import RANK_MARK

_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
#: How far apart the clocks and profilers of one round's ranks may be.
_SLACK_NS = 60 * 10**9


def job_folder(path: PurePath) -> tuple[str, ...]:
    """The folder above the ranks' own, so that the runs of a sweep are not taken for one job."""
    parts = path.parent.parts
    own = [at for at, part in enumerate(parts) if RANK_MARK.search(part)]
    return parts[: own[-1]] if own else parts


def job_of(path: Path | str) -> str:
    """The same for all of a job's files, however their paths were spelled."""
    return str(PurePath(*job_folder(PurePath(os.path.abspath(path)))))


def first_step(capture: Capture) -> int | None:
    steps = (_STEP.fullmatch(name) for name in capture.cpu.strings)
    return min((int(step[1]) for step in steps if step), default=None)


@dataclass
class _Round:
    id: str
    step: int | None
    start_ns: int
    end_ns: int
    ranks: set[int] = field(default_factory=set)


class FolderRounds:
    """Groups the files of a job folder. A round is named after the content of its first file."""

    def __init__(self) -> None:
        self._rounds: dict[object, list[_Round]] = {}

    def assign(self, path: Path, capture: Capture) -> Capture:
        info, step = capture.info, first_step(capture)
        if info.round_id or info.source.rank < 0:
            return capture
        job = (job_of(path), info.source.workload, info.world_size)
        rounds = self._rounds.setdefault(job, [])

        def fits(other: _Round) -> bool:
            apart_ns = max(other.start_ns - info.end_ns, info.start_ns - other.end_ns)
            near = apart_ns <= 0 or (apart_ns < _SLACK_NS and step == other.step)
            # With one file for each rank no clock is needed, as in `analyze`.
            return (near or len(rounds) == 1) and info.source.rank not in other.ranks

        new = _Round(short_hash(info.content_hash), step, info.start_ns, info.end_ns)
        chosen = min(
            filter(fits, rounds),
            key=lambda other: (other.step != step, abs(other.start_ns - info.start_ns)),
            default=new,
        )
        if chosen is new:
            rounds.append(new)
        chosen.ranks.add(info.source.rank)
        return capture.with_info(round_id=chosen.id)


def with_watched_round(relative_path: PurePath, capture: Capture) -> Capture:
    """Name the round from one file alone, since its other ranks may be on other nodes."""
    info, step = capture.info, first_step(capture)
    if info.round_id or info.source.rank < 0:
        return capture
    when = f"step {step}" if step is not None else info.start_ns // _SLACK_NS
    folder = [part for part in job_folder(relative_path) if part != info.source.host]
    return capture.with_info(round_id=short_hash(folder, info.world_size, when))
