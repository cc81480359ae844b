"""Notices each backward pass just before it begins.

That tells one iteration from the next, and it is a safe point that every training job has, even
one whose optimizer is compiled or steps inside the pass.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kerneltide.agent.job import torch_private
from kerneltide.agent.job.harmless import harmless


class BackwardPasses:
    def __init__(self) -> None:
        self.count = 0
        #: Set once an optimizer has stepped inside a pass. Passes inside another, as activation
        #: checkpointing makes, are then left out. Asking costs microseconds, so others are spared.
        self.outermost_only = False
        #: Each is called once, before the next pass.
        self.waiting: list[Callable[[], None]] = []
        #: Compiled code leaves its optimizer here, since it cannot call us.
        self.compiled_update: object = None
        self.on_compiled_update: Callable[[object], None] = lambda _: None
        private = torch_private.load()
        graph_task_id, run_backward = private.graph_task_id, private.run_backward

        def before_backward(_engine: object) -> Any:
            if not (self.outermost_only or self.waiting or self.compiled_update is not None):
                self.count += 1
            elif graph_task_id() == -1:
                if self.waiting or self.compiled_update is not None:
                    private.untraced(self._serve)
                self.count += 1
            return run_backward

        private.hide(before_backward)
        #: False if this PyTorch does not let us see them.
        self.watched = private.before_backward(before_backward)

    def hand_in_compiled_update(self) -> None:
        optimizer, self.compiled_update = self.compiled_update, None
        if optimizer is not None:
            self.on_compiled_update(optimizer)

    def _serve(self) -> None:
        with harmless("count a step"):
            waiting, self.waiting = self.waiting, []
            for callback in waiting:
                callback()
            self.hand_in_compiled_update()


@functools.cache
def passes() -> BackwardPasses:
    return BackwardPasses()
