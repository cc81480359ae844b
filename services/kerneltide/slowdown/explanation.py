"""Explains why steps take longer, by causes that add up to the change.

A host waits wherever it synchronises, so stacks alone would blame `.item()` for a slow kernel.
The difference of the critical paths therefore comes first. Only what that leaves to the host is
split by the difference of the stacks, or without stacks by operators and annotations. Ranks wait
for each other too, so both differences are those of the rank that waits least.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kerneltide.events.causes import Cause, StackChange
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.ranks.rounds import group_rounds
from kerneltide.slowdown import host_part
from kerneltide.slowdown.captured import Captured, captured_of, waiting_ns
from kerneltide.slowdown.frames import Activity
from kerneltide.slowdown.gpu_part import LEAST_SHARE, Paths, gpu_causes, operator_causes
from kerneltide.slowdown.host_part import NEW_SHARE, Suspect
from kerneltide.slowdown.lines import Row, added_ns, line_of
from kerneltide.slowdown.sampled import Sampled

#: A limit on the stacks of an explanation: those that take or took the most time.
MAX_STACK_CHANGES = 60


class StepProfile(msgspec.Struct):
    """Where a step's time goes. Either half may be empty."""

    captured: Captured = msgspec.field(default_factory=Captured)
    sampled: Sampled = msgspec.field(default_factory=Sampled)
    #: In the latest round: the rank that waited least, and how much longer another did per step.
    last_rank: int = -1
    last_rank_lead_ns: int = 0


class Explanation(NamedTuple):
    #: The worst first, except that the remainder comes last. Empty unless steps take longer.
    causes: tuple[Cause, ...]
    stacks: tuple[StackChange, ...]
    #: The ranks that the others wait for; empty if all are slower.
    late_ranks: tuple[int, ...]


def profile_of(summaries: Iterable[Summary], pulses: Iterable[Pulse] = ()) -> StepProfile:
    """Add up one side of a comparison."""
    profile, windows = StepProfile(), defaultdict(list)
    for summary in summaries:
        windows[summary.capture.id].append(summary)
    captures = [own for own in windows.values() if own[0].capture.events]
    rounds = group_rounds([own[0].capture for own in captures])
    together = {at for ranks in rounds for at in ranks}
    for ranks in [*rounds, *([at] for at in range(len(captures)) if at not in together)]:
        waits_ns = {at: sum(map(waiting_ns, captures[at])) // len(captures[at]) for at in ranks}
        last = min(waits_ns, key=waits_ns.__getitem__)
        for summary in captures[last]:
            profile.captured.add(captured_of(summary))
        if len(ranks) > 1:
            profile.last_rank = captures[last][0].capture.source.rank
            profile.last_rank_lead_ns = max(waits_ns.values()) - waits_ns[last]
    for pulse in pulses:
        profile.sampled.add(pulse, suspect=profile.last_rank)
    return profile


def explain(
    before: StepProfile, after: StepProfile, step_ns: tuple[float, float] | None = None
) -> Explanation:
    """`step_ns` is the time of a step before and after, which the causes then add up to.

    By default it is the mean of the pulses' steps, or if either side has none, of the captures'.
    """
    before_ns, after_ns = step_ns or _mean_steps_ns(before, after)
    change_ns = round(after_ns - before_ns)
    has_paths = before.captured.steps and after.captured.steps
    paths = Paths(before.captured, after.captured) if has_paths else None
    late, rows = [], []
    if change_ns > 0:
        late = host_part.late_ranks(before.sampled, after.sampled, before_ns, after_ns)
        gain_ns = after.last_rank_lead_ns - before.last_rank_lead_ns
        if not late and paths and paths.after.gpu and gain_ns >= change_ns / 2:
            late = [after.last_rank]
    if after.sampled.stacks and (before.sampled.stacks or not before_ns):
        rows = host_part.stack_rows(before.sampled, after.sampled, before_ns, after_ns, late)
    if change_ns <= 0:
        return Explanation((), _changes(rows), ())
    on_gpu = after.sampled.on_gpu or bool(after.captured.gpu)
    causes = gpu_causes(paths, change_ns) if paths and (on_gpu or not rows) else []
    left_ns = change_ns - sum(cause.added_ns for cause in causes)
    if rows and on_gpu:
        causes += _gpu_jobs_host(rows, paths, change_ns, left_ns)
    elif rows:
        causes += _cpu_job(rows, paths, change_ns, 1 if late else len(after.sampled.ranks))
    elif paths:
        causes += _without_stacks(paths, change_ns, left_ns)
    causes = [cause for cause in causes if cause.added_ns >= max(change_ns / 100, 1)]
    causes.sort(key=lambda cause: (-cause.added_ns, cause.name))
    if rest_ns := change_ns - sum(cause.added_ns for cause in causes):
        causes.append(Cause("unexplained", "unexplained", rest_ns))
    return Explanation(tuple(causes), _changes(rows), tuple(late))


def _mean_steps_ns(before: StepProfile, after: StepProfile) -> tuple[float, float]:
    sampled, captured = (before.sampled, after.sampled), (before.captured, after.captured)
    if all(side.steps for side in sampled):
        return sampled[0].wall_ns / sampled[0].steps, sampled[1].wall_ns / sampled[1].steps
    if all(side.steps for side in captured):
        return captured[0].step_ns / captured[0].steps, captured[1].step_ns / captured[1].steps
    return 0, 0


def _without_stacks(paths: Paths, change_ns: int, left_ns: int) -> list[Cause]:
    if left_ns < LEAST_SHARE * change_ns:
        return []
    causes = []
    if (operator := paths.new_sync()) is not None:
        # It costs at most the GPU work that the host's own used to overlap.
        sync_ns = int(min(left_ns, sum(map(paths.own_ns, paths.before.gpu))))
        causes = [
            Cause("sync", "a new synchronisation" + f" in {operator}" * bool(operator), sync_ns)
        ]
        left_ns -= sync_ns
    part_ns = min(left_ns, paths.path_gain_ns("host"))
    return causes + (operator_causes(paths, part_ns) if part_ns >= LEAST_SHARE * change_ns else [])


def _gpu_jobs_host(
    rows: list[Row], paths: Paths | None, change_ns: int, left_ns: int
) -> list[Cause]:
    if left_ns < LEAST_SHARE * change_ns:
        return []
    suspects = host_part.working(rows, change_ns, Activity.BACKWARD)
    if paths is None:
        # Any launch waits when the GPU's queue is full. Only a capture tells that from work.
        return host_part.filled([s for s in suspects if _is_surely_work(s)], left_ns)
    if paths.new_sync() is not None:
        return _with_sync(rows, suspects, paths, change_ns, left_ns)
    if left_ns < change_ns and paths.path_gain_ns("host") < LEAST_SHARE * change_ns:
        return []
    causes = host_part.filled(suspects, left_ns)
    # A line that waits for the GPU's part would otherwise pick up what is left over.
    return [cause for cause in causes if cause.added_ns >= LEAST_SHARE * change_ns]


def _is_surely_work(suspect: Suspect) -> bool:
    return suspect.kind != "host" or suspect.line.new_share >= NEW_SHARE


def _with_sync(
    rows: list[Row], suspects: list[Suspect], paths: Paths, change_ns: int, left_ns: int
) -> list[Cause]:
    """The wait moves to the new line from wherever it was, so that line gains the most."""
    work = sorted(filter(_is_surely_work, suspects), key=lambda suspect: suspect.line.added_ns)
    waits = host_part.doing(rows, Activity.GPU)
    waits = [row for row in waits if row.after_ns - row.before_ns >= LEAST_SHARE * change_ns]
    if not waits and not work:
        return _without_stacks(paths, change_ns, left_ns)
    # Some calls that wait have no mark, such as `float(loss)`.
    line = line_of(waits) if waits else work.pop().line
    causes = host_part.filled(work, left_ns)
    left_ns -= sum(cause.added_ns for cause in causes)
    return [*causes, Cause("sync", f"a new synchronisation in {line.name}", left_ns, line.stack)]


def _cpu_job(rows: list[Row], paths: Paths | None, change_ns: int, ranks: int) -> list[Cause]:
    """Samples see all of such a job, except how much of a backward pass is waiting."""
    waited_ns = added_ns(host_part.doing(rows, Activity.RANKS, Activity.BACKWARD))
    if ranks > 1 and waited_ns >= change_ns / 2:
        # Ranks that are late in turn each lose the time of all, in waiting for the others.
        own_ns = max(change_ns / ranks, change_ns * LEAST_SHARE / 2)
        in_turn = [s for s in host_part.working(rows, own_ns, Activity.GPU) if _is_surely_work(s)]
        if (total_ns := sum(suspect.line.added_ns for suspect in in_turn)) >= own_ns / 2:
            scale = min(total_ns + waited_ns, total_ns * ranks, change_ns) / total_ns
            return [suspect.cause(suspect.line.added_ns * scale) for suspect in in_turn]
    words = "waiting for other ranks in {}"
    suspects = host_part.waiting(rows, change_ns, Activity.RANKS, "communication", words)
    also = [Activity.GPU, Activity.BACKWARD]
    if paths and paths.path_gain_ns("communication") >= change_ns / 2:
        suspects += host_part.waiting(rows, change_ns, also.pop(), "communication", words)
    return host_part.filled(suspects + host_part.working(rows, change_ns, *also), change_ns)


def _changes(rows: list[Row]) -> tuple[StackChange, ...]:
    kept = sorted(rows, key=lambda row: -max(row.before_ns, row.after_ns))[:MAX_STACK_CHANGES]
    return tuple(StackChange(r.stack.frames, round(r.before_ns), round(r.after_ns)) for r in kept)
