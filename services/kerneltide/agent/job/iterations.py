"""Works out the iterations of an unchanged training job from its optimizers' updates.

An iteration ends at the leading optimizer's first update after a backward pass. So accumulated
batches are one iteration, and so are several updates in a row, by one optimizer or by many. An
update that a `GradScaler` skips counts like any other. The first optimizer to update leads, until
another has gone on without it for a while.
"""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

from kerneltide.agent.job import backward, safe_point, torch_private
from kerneltide.agent.job.harmless import harmless
from kerneltide.agent.job.stamps import Stamps

#: This many iterations of another kind in a row mean that the job has changed its ways. Fewer
#: would take a GAN's critic for a new leader; more would hold back step times for longer.
_CHANGE_STEPS = 20
#: Allowed in a row until we have seen what is usual: an update for each tensor of a large model.
_FIRST_REPEATS = 2000
_Hook = Callable[[object, object, object], None]


class Iterations:
    """Calls `on_end(earlier_ends_ns, end_ns)` for an iteration that `stamps` has no room for.

    The earlier ends are of iterations that were not known to be such when they ended.
    """

    def __init__(self, stamps: Stamps, on_end: Callable[[list[int], int], None]) -> None:
        self._stamps, self._on_end = stamps, on_end
        #: When the first backward pass began or, without one, when PyTorch was imported.
        self.began_ns = time.perf_counter_ns()
        self._passes = backward.passes()
        self._passes.waiting.append(self._on_first_pass)
        self._passes.on_compiled_update = self._on_update
        self._leader: Callable[[], object] = type(None)
        #: The counts of backward passes when the first iteration ended, and the last.
        self._first_at_pass: int | None = None
        self._ended_at_pass = 0
        #: When the leader has updated again without a pass, at which count, and most in a row.
        self._repeats_ns: list[int] = []
        self._repeats_at_pass = self._most_repeats = 0
        #: The count at which it repeated so often that each update became an iteration.
        self._gradient_free_at_pass = -1
        #: For each other optimizer, its last pass and its updates since the leader's.
        self._followers: dict[int, tuple[int, list[int]]] = {}
        self._take_turns = False
        hook = self._hook()
        _watch_updates(hook)
        self._watch_scalers(hook)

    def finish(self) -> None:
        """Count what is still in doubt when the job ends."""
        self._passes.hand_in_compiled_update()
        ends_ns = [] if self._passes.count else self._repeats_ns
        if self._followers and not self._take_turns:
            longest = max((ends_ns for _, ends_ns in self._followers.values()), key=len)
            ends_ns = longest if len(longest) > 1 else ends_ns
        if len(ends_ns) > 1:
            self._repeats_ns = []
            self._end(ends_ns[:-1], ends_ns[-1])

    def forget(self) -> None:
        """Begin anew, in a forked child."""
        self.began_ns, self._first_at_pass = time.perf_counter_ns(), None
        self._ended_at_pass = self._passes.count
        self._passes.compiled_update = None
        self._repeats_ns, self._followers = [], {}
        self._stamps.ends_ns.clear()
        self._stamps.interrupt()

    def _hook(self) -> _Hook:
        private, passes, stamps = torch_private.load(), self._passes, self._stamps
        is_tracing, ends_ns, now_ns = private.is_tracing, stamps.ends_ns, time.perf_counter_ns

        def hook(optimizer: object, _args: object, _kwargs: object) -> None:
            if is_tracing():
                # The compiler replays this store after its graph. It needs no graph break, and
                # no guard on anything that changes.
                passes.compiled_update = optimizer
            elif (
                len(ends_ns) < stamps.room
                and passes.count != self._ended_at_pass
                and optimizer is self._leader()
            ):
                self._ended_at_pass = passes.count
                ends_ns.append(now_ns())
            else:
                private.untraced(self._on_update, optimizer)

        private.hide(hook)
        return hook

    def _watch_scalers(self, hook: _Hook) -> None:
        """A scaler skips the update when gradients overflow, but the iteration has taken place."""
        import torch

        private, passes = torch_private.load(), self._passes
        kind = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
        scaled_step, is_tracing = kind.step, private.is_tracing

        @functools.wraps(scaled_step)
        def step(scaler: object, optimizer: object, *args: Any, **kwargs: Any) -> Any:
            result = scaled_step(scaler, optimizer, *args, **kwargs)
            if is_tracing() or passes.count != self._ended_at_pass:
                hook(optimizer, None, None)
            return result

        private.hide(step)
        kind.step = step

    def _on_first_pass(self) -> None:
        if self._first_at_pass is None:
            self.began_ns = time.perf_counter_ns()

    def _on_update(self, optimizer: object) -> None:
        now_ns, leader, count = time.perf_counter_ns(), self._leader(), self._passes.count
        after_pass = count != self._ended_at_pass
        gradient_free = count == self._gradient_free_at_pass or not self._passes.watched
        if not (after_pass or gradient_free or leader is None or leader is optimizer):
            return
        with harmless("count a step"):
            self._passes.outermost_only |= safe_point.in_backward()
            if leader is None or (after_pass and self._first_at_pass is None):
                self._leader, leader = weakref.ref(optimizer), optimizer
            if leader is not optimizer:
                self._on_follower(optimizer, now_ns, gradient_free)
            elif after_pass or gradient_free:
                self._take_turns |= bool(self._followers)
                self._end([], now_ns)
            else:
                self._on_repeat(now_ns)

    def _on_repeat(self, now_ns: int) -> None:
        count = self._passes.count
        if count != self._repeats_at_pass:
            self._most_repeats = max(self._most_repeats, len(self._repeats_ns))
            self._repeats_ns, self._repeats_at_pass = [], count
        usual = _CHANGE_STEPS + 2 * self._most_repeats
        if len(self._repeats_ns) < (_FIRST_REPEATS if count == self._first_at_pass else usual):
            self._repeats_ns.append(now_ns)
        else:
            # As when the backward pass is replayed from a CUDA graph, or there is none.
            self._gradient_free_at_pass = count
            ends_ns, self._repeats_ns = self._repeats_ns, []
            self._end(ends_ns, now_ns)

    def _on_follower(self, optimizer: object, now_ns: int, gradient_free: bool) -> None:
        last_pass, ends_ns = self._followers.get(id(optimizer), (self._ended_at_pass, []))
        if last_pass == self._passes.count and not gradient_free:
            return
        self._stamps.interrupt()
        if len(ends_ns) < _CHANGE_STEPS - 1:
            self._followers[id(optimizer)] = (self._passes.count, [*ends_ns, now_ns])
        else:
            self._leader = weakref.ref(optimizer)
            self._end(ends_ns, now_ns)

    def _end(self, earlier_ends_ns: list[int], end_ns: int) -> None:
        self._ended_at_pass, self._followers = self._passes.count, {}
        if self._first_at_pass is None:
            self._first_at_pass = self._ended_at_pass
        self._on_end(earlier_ends_ns, end_ns)


def _watch_updates(hook: _Hook) -> None:
    """Done once, at import and so before anything is compiled, and never undone."""
    import torch

    if torch_private.version() >= (2, 3):
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(hook)
        return
    # Older versions have no such hook, or drop it for good when anything is compiled.
    initialise = torch.optim.Optimizer.__init__

    @functools.wraps(initialise)
    def watch_and_initialise(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        kind = type(optimizer)
        if not hasattr(kind.step, "kerneltide_watches"):
            kind.step = _then_hook(kind.step, hook)
        initialise(optimizer, *args, **kwargs)

    torch.optim.Optimizer.__init__ = watch_and_initialise


def _then_hook(step: Callable[..., Any], hook: _Hook) -> Callable[..., Any]:
    @functools.wraps(step)
    def watched(optimizer: object, *args: Any, **kwargs: Any) -> Any:
        result = step(optimizer, *args, **kwargs)
        hook(optimizer, None, None)
        return result

    watched.kerneltide_watches = True  # type: ignore[attr-defined]
    torch_private.load().hide(watched)
    return watched
