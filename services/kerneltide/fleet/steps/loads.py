"""Chooses the baseline that a workload's steps are compared with, and gives it their captures."""

import math

from kerneltide.events.capture import CaptureInfo, Device
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.names import label
from kerneltide.fleet.steps import levels, shapes
from kerneltide.fleet.stored_steps import Lead, Load, StepRound, Steps
from kerneltide.slowdown.captured import Captured, captured_of, waiting_ns
from kerneltide.slowdown.explanation import StepProfile

#: Limits on a workload's state. The load that has been unused for longest gives way.
MAX_LOADS, _MAX_LABELS, _MAX_CHANGES = 48, 32, 16
#: After this many captures, a load's shapes have shown how much they vary.
_SETTLED_CAPTURES = 3


def takes_lead(lead: Lead | None, host: str, rank: int, now_ms: int) -> bool:
    """Ranks run in lockstep, so any would do. The lowest is chosen, and of replicas the first."""
    if lead is None or lead.until_ms < now_ms or rank < lead.rank:
        return True
    return rank == lead.rank and (host == lead.host or not lead.ongoing)


def load_for(
    steps: Steps, from_pulses: bool, world_size: int, devices: tuple[Device, ...], bucket: str = ""
) -> Load:
    """The one of that sort that was used last, or a new one. It becomes the last in the list."""
    model = label(devices[0].model) if devices else ""
    load = Load(from_pulses, max(world_size, 1), model, bucket)
    return _use(steps, next(reversed(_alike(steps, load)), load))


def _alike(steps: Steps, load: Load) -> list[Load]:
    sort = load.from_pulses, load.world_size, load.model, load.bucket
    return [o for o in steps.loads if (o.from_pulses, o.world_size, o.model, o.bucket) == sort]


def _use(steps: Steps, load: Load) -> Load:
    if not steps.loads or steps.loads[-1] is not load:
        steps.loads = [*(other for other in steps.loads if other is not load), load][-MAX_LOADS:]
    return load


def pulsed_load(steps: Steps) -> Load | None:
    """The present load, if the workload's steps come in pulses."""
    is_pulsed = steps.lead and steps.lead.run and steps.loads and steps.loads[-1].from_pulses
    return steps.loads[-1] if is_pulsed else None


def check_shapes(load: Load, seen: shapes.Shapes, start_ns: int, config: DriftConfig) -> bool:
    """Tell whether a capture has this load's shapes. If so it confirms them, and is learnt from."""
    if not shapes.is_same_work(load.shapes, seen):
        return False
    load.confirmed_ns = start_ns
    if not load.slow and load.captures < config.baseline_captures:
        shapes.learn(load.shapes, seen)
        load.captures += 1
    return True


def load_with_shapes(
    steps: Steps, load: Load, seen: shapes.Shapes, step_ns: float, config: DriftConfig
) -> Load:
    """Return the load for shapes that `load` has not had, at steps of this length."""
    change = abs(math.log(step_ns / load.usual_ns)) if load.usual_ns else 0
    if load.captures >= _SETTLED_CAPTURES or change >= math.log(config.step_ratio) / 2:
        levels.forget_slowdown(load)
        known = (o for o in _alike(steps, load) if shapes.is_same_work(o.shapes, seen))
        new = Load(load.from_pulses, load.world_size, load.model, load.bucket, last_ms=load.last_ms)
        load = _use(steps, next(known, new))
        load.fresh = 0
    if load.captures < config.baseline_captures:
        shapes.learn(load.shapes, seen)
        load.captures += 1
    return load


def is_new_round(held: StepRound | None, info: CaptureInfo) -> bool:
    if held is None or held.round_id != info.round_id:
        return True
    capture_id, *source = held.first
    is_again = source == [info.source.host, info.source.rank] and capture_id != info.id
    return not info.round_id and (is_again or info.start_ns > held.end_ns)


def offer(held: StepRound, summary: Summary, buckets: list[str | None]) -> bool:
    """Make a rank's window the round's, if it waited least so far. None stands for all buckets."""
    wait_ns, rank = waiting_ns(summary), summary.capture.source.rank
    held.most_wait_ns = max(held.most_wait_ns, wait_ns)
    if 0 <= held.least_wait_ns <= wait_ns:
        return False
    held.rank, held.least_wait_ns = rank, wait_ns
    held.captured = {bucket or "": captured_of(summary, bucket) for bucket in buckets}
    return True


def wants_captures(load: Load, config: DriftConfig) -> bool:
    return bool(load.slow) or load.before_rounds < config.baseline_captures


def file_round(held: StepRound, load: Load, config: DriftConfig) -> None:
    """Add a round to what is known of slow steps or of normal ones, once that is clear."""
    if load.bucket not in held.captured:
        return
    if load.slow:
        load.after = with_round(load, held)
    elif load.before_rounds < config.baseline_captures:
        load.before, load.before_rounds = _added(load.before, held, load), load.before_rounds + 1


def with_round(load: Load, held: StepRound | None) -> StepProfile:
    """What is known of the slow steps, including a round that may still be coming in."""
    if held and not held.filed and held.start_ns >= load.after_ns and load.bucket in held.captured:
        return _added(load.after, held, load)
    return load.after


def _added(profile: StepProfile, held: StepRound, load: Load) -> StepProfile:
    captured = Captured()
    captured.add(profile.captured)
    captured.add(held.captured[load.bucket])
    return StepProfile(captured, profile.sampled, held.rank, held.most_wait_ns - held.least_wait_ns)


def note_labels(steps: Steps, labels: dict[str, str], time_ns: int) -> None:
    new = {label(key): label(labels[key]) for key in sorted(labels)[:_MAX_LABELS]}
    if new != steps.labels:
        for key in sorted({*new, *steps.labels}) if steps.loads else ():
            if (old := steps.labels.get(key, "none")) != new.get(key, "none"):
                steps.changes.append((time_ns, key, old, new.get(key, "none")))
        steps.labels, steps.changes = new, steps.changes[-_MAX_CHANGES:]


def changed_at(steps: Steps, load: Load, onset_ns: int) -> str:
    """The labels that have changed since the last three blocks before an onset began."""
    earlier = [block.start_ns for block in load.recent if block.start_ns < onset_ns]
    since_ns = min(earlier[-3:], default=onset_ns)
    return "; ".join(
        f"{key}: {old} -> {new}" for at, key, old, new in steps.changes if at > since_ns
    )
