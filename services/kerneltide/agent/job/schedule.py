"""Plans when to capture: the rounds that the budget allows, and what people ask for."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kerneltide.agent.job import identity, rotation, torch_private
from kerneltide.agent.job.agreement import Decision, Vote, alone
from kerneltide.agent.job.budget import LEAD_NS, Budget
from kerneltide.agent.job.courier import Courier
from kerneltide.agent.job.rotation import Turn
from kerneltide.agent.job.settings import MAX_STEPS, Settings

#: The first steps compile and warm caches. The later ones show what a step usually takes.
WARM_UP_STEPS = 10
MAX_TRIES = 3
_MAX_PATIENCE_S = 10.0
_MAX_PLANS = 8
#: Early, so that owners are soon known, but not the first, whose host times people look at.
_FIRST_WITH_STACKS = 2


class Plan(NamedTuple):
    start: int
    token: str
    steps: int
    #: When a request expires; 0 for a round of the schedule.
    expires_ms: int = 0
    tries: int = 0
    #: Whether to record Python stacks.
    stacks: bool = False
    #: If not all ranks take part.
    turn: Turn | None = None


class Schedule:
    """A position is a step number, or for timed captures the time in milliseconds.

    The courier's thread only adds plans, and the job's thread alone takes them.
    """

    def __init__(
        self,
        settings: Settings,
        courier: Courier,
        step: Callable[[], int],
        on_plan: Callable[[], None],
    ) -> None:
        self._settings, self._timed = settings, settings.seconds > 0
        self._courier, self._step, self._on_plan = courier, step, on_plan
        self.budget = Budget(settings.budget, int(settings.min_interval_s * 1e9))
        self._plans: list[Plan] = []
        self._rounds = self._charged_cpu_ns = 0
        #: The position after which to vote on the next round.
        self._vote_after: int | None = 0 if self._timed else WARM_UP_STEPS
        #: Whether that round comes soon, to be paid for afterwards, as the first one does.
        self._soon = True
        self._last_turn: Turn | None = None
        #: When the last round was decided.
        self._decided_s: float | None = None
        #: The ranks that the simulator wants to see again, and until when.
        self._followed: tuple[list[int], int] = [], 0
        #: The steps during which other ranks are captured, and so slow this one too.
        self.others_steps = range(0)

    def position(self) -> int:
        return time.time_ns() // 10**6 if self._timed else self._step()

    def next_start(self) -> float:
        return min(list(self._plans)).start if self._plans else math.inf

    def next_event(self) -> float:
        """The position of the next start or vote."""
        return min(self.next_start(), math.inf if self._vote_after is None else self._vote_after)

    def is_due(self) -> bool:
        return self._courier.pause != "unknown" and self.next_start() <= self.position()

    def take(self) -> Plan | None:
        """Return the plan that is due, unless it has expired."""
        plan = min(list(self._plans))
        self._plans.remove(plan)
        return None if 0 < plan.expires_ms < time.time() * 1000 else plan

    def vote_if_due(self) -> None:
        if self._vote_after is None or self.position() < self._vote_after:
            return
        # Ranks hear at different times whether they are paused, and must then start together.
        if self._courier.pause == "unknown" and identity.process_group():
            return
        self._vote_after = None
        self._rounds += 1
        steps, every = self._settings.steps, self._settings.stacks_every
        # A timed capture starts inside a tap, whose frames the tracer would never see return.
        stacks = every > 0 and not self._timed and (self._rounds - _FIRST_WITH_STACKS) % every == 0

        def plan(decided: Decision) -> None:
            turn = Turn(*decided.terms) if decided.terms else None
            self._last_turn, self._decided_s = turn, time.monotonic()
            self._add(Plan(decided.start, decided.token, steps, stacks=stacks, turn=turn))

        vote = self._vote(f"round-{self._rounds}", LEAD_NS if self._soon else self._gap_ns())
        vote.terms = self._turn
        self._courier.vote(vote, plan)

    def sits_out(self, plan: Plan) -> bool:
        """Whether the round is other ranks' turn."""
        if not (plan.turn and (group := identity.process_group())):
            return False
        ranks, until_ms = self._followed
        followed = ranks if until_ms > time.time() * 1000 else []
        if plan.turn.includes(group.get_rank(), group.get_world_size(), followed):
            return False
        self.others_steps = range(0) if self._timed else range(plan.start, plan.start + plan.steps)
        return True

    def _turn(self, start: int, world_size: int) -> tuple[int, ...]:
        """The gap is the longer of the coming one and the last, which held any evaluations."""
        if world_size <= rotation.SMALL_JOB or not (group := identity.process_group()):
            return ()
        ahead_s = (start - self.position()) * (1e-3 if self._timed else self.budget.step_ns / 1e9)
        last_s = time.monotonic() - self._decided_s if self._decided_s else 0.0
        gap_s = max(ahead_s, last_s, self._settings.min_interval_s)
        groups = (each.ranks for each in torch_private.process_groups(group))
        block, cycle_s = rotation.block_size(groups, world_size), self._settings.rotation_s
        return rotation.next_turn(self._last_turn, world_size, block, gap_s, cycle_s) or ()

    def after(self, plan: Plan, steps_left: int, *, soon: bool = False) -> None:
        """Vote a step after a round is over on all ranks, when all have paid for it."""
        if not plan.expires_ms:
            self._soon = soon
            self.budget.spreading |= plan.stacks
            self._vote_after = 0 if self._timed else self._step() + steps_left + 1

    def try_again(self, plan: Plan) -> None:
        """Somebody waits for a request, whereas the schedule has a next round."""
        if plan.expires_ms and plan.tries < MAX_TRIES:
            self._add(plan._replace(start=self.position() + (1000 if self._timed else 1)))

    def accept(self, request: dict[str, Any]) -> None:
        def plan(decided: Decision) -> None:
            steps = min(max(request["steps"], 1), MAX_STEPS)
            turn = None
            if request["rank"] == rotation.SAMPLE and (last := self._last_turn):
                turn = last._replace(first=0, length=math.ceil(rotation.SAMPLE_RANKS / last.block))
            self._add(Plan(decided.start, request["id"], steps, request["expires_ms"], turn=turn))

        if "follow" in request:
            self._followed = request["follow"], request["expires_ms"]
            return
        if len(self._plans) >= _MAX_PLANS:
            return
        if request["rank"] < 0 and identity.process_group():
            # Other nodes' shippers may see the request a moment later than ours.
            self._courier.vote(self._vote(request["id"], 2 * LEAD_NS), plan)
        else:
            plan(alone(self._vote(request["id"], 0)))

    def _add(self, plan: Plan) -> None:
        self._plans.append(plan)
        self._on_plan()

    def _gap_ns(self) -> int:
        cpu_ns = self._courier.cpu_ns
        self.budget.charge(cpu_ns - self._charged_cpu_ns)
        self._charged_cpu_ns = cpu_ns
        return self.budget.take_gap_ns()

    def _vote(self, name: str, gap_ns: int) -> Vote:
        step_ns = self.budget.step_ns
        ahead = gap_ns // 10**6 if self._timed else max(math.ceil(gap_ns / step_ns), 2)
        patience_s = min(gap_ns / 2e9, _MAX_PATIENCE_S)
        return Vote(name, self.position() + ahead, time.monotonic() + patience_s)
