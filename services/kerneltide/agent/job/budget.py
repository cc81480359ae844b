"""Works out what captures cost a job, and how long to wait so as to stay inside the budget."""

from __future__ import annotations

import math
from collections import deque

#: Costs are estimates, so the schedule aims at this share of the budget.
HEADROOM = 0.7
#: What a step pays for the agent outside its clock: the call, and the cache lines it displaces.
UNSEEN_STEP_NS = 25_000
#: Time for the ranks to agree on a start.
LEAD_NS = 1_500_000_000
#: The job's slowdown while a timed capture records, for want of steps to measure it on.
ASSUMED_SLOWDOWN = 0.5
# Beyond this a profiled step was slow for a reason of its own, such as a checkpoint.
_MAX_SLOWDOWN = 4
#: A capture with stacks is paid for in gaps that grow by this much each. After one much longer gap
#: the source would count as gone, which it does once three captures are missing.
_GAP_GROWTH = 1.5


class Budget:
    """Has no clock: it is told what happened, and says how long to wait."""

    def __init__(self, share: float, min_interval_ns: int) -> None:
        self._share = share
        self._min_interval_ns = min_interval_ns
        self._plain_steps_ns: deque[int] = deque(maxlen=101)
        self._debt_ns = self._gap_ns = 0
        #: Set after a capture with stacks, until its cost is paid.
        self.spreading = False

    @property
    def step_ns(self) -> int:
        """The usual length of a step that is not profiled."""
        recent = sorted(self._plain_steps_ns)
        return max(recent[len(recent) // 2], 1) if recent else LEAD_NS

    @property
    def long_step_ns(self) -> int:
        """Nine in ten steps that are not profiled take no longer."""
        recent = sorted(self._plain_steps_ns)
        return recent[len(recent) * 9 // 10] if recent else LEAD_NS

    def saw_plain_step(self, wall_ns: int) -> None:
        self._plain_steps_ns.append(wall_ns)

    def charge(self, cost_ns: int) -> None:
        self._debt_ns += cost_ns

    def charge_steps(self, steps: int, wall_ns: int, paused_ns: int) -> None:
        """Charge for `steps` that took `wall_ns`, of which the agent held the job `paused_ns`."""
        usual_ns = steps * self.step_ns
        slower_ns = wall_ns - paused_ns - usual_ns
        self.charge(paused_ns + min(max(slower_ns, 0), _MAX_SLOWDOWN * usual_ns))

    def charge_timed(self, recorded_ns: int, paused_ns: int) -> None:
        self.charge(paused_ns + int(recorded_ns * ASSUMED_SLOWDOWN))

    def take_gap_ns(self) -> int:
        """Return the wait that pays for all charged since the last call."""
        debt_ns, self._debt_ns = self._debt_ns, 0
        # Very short steps leave the caches warm, and pay far less than the usual.
        unseen = min(UNSEEN_STEP_NS / self.step_ns, self._share / 4)
        rate = self._share * HEADROOM - unseen
        gap_ns = max(math.ceil(debt_ns / rate), self._min_interval_ns, LEAD_NS)
        self.spreading &= gap_ns > _GAP_GROWTH * self._gap_ns > 0
        if self.spreading:
            gap_ns = math.ceil(_GAP_GROWTH * self._gap_ns)
            self._debt_ns = debt_ns - int(gap_ns * rate)
        self._gap_ns = gap_ns
        return gap_ns
