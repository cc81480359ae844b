"""Stacks as a table: each row is one frame, with the row of the stack that called it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

import numpy as np

from kerneltide.columns.forests import distinct_paths
from kerneltide.columns.table import Array, Code, Row, Table, Text


class FrameKind(IntEnum):
    #: As "torch/nn/modules/linear.py(124): forward". The number is the line of its `def`.
    FUNCTION = 0
    #: As "<built-in method mul of Tensor object>".
    BUILTIN = 1
    #: As "nn.Module: Linear_3", or a name scope of JAX or TensorFlow.
    MODULE = 2
    ANNOTATION = 3
    OPERATOR = 4
    #: Stands between the stack of a forward operator and its work in the backward pass.
    BACKWARD = 5


BACKWARD_FRAME = "[backward]"
#: The backward node that stores a parameter's gradient, and in which DDP reduces gradients.
ACCUMULATE = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"


class Stacks(Table):
    """No two rows are the same stack, and a stack has at most `forests.MAX_DEPTH` frames."""

    #: An earlier row, or -1 for an outermost frame.
    parent: Row
    frame: Text
    #: A `FrameKind`.
    kind: Code

    @classmethod
    def interned(
        cls, strings: Sequence[str], parent: Array, frame: Array, kind: Array
    ) -> tuple[Self, Array]:
        """Make a table of a forest whose parents precede their children, and give each node's row.

        `frame` indexes `strings`, which may be in any order and may repeat.
        """
        named = cls.of(strings, frame=frame)
        label = named.frame.astype(np.int64) << 8 | kind
        firsts, above, rows = distinct_paths(parent, label)
        own_kind = kind.take(firsts).astype(np.uint8)
        return named.take(firsts).replace(parent=above, kind=own_kind).compact(), rows

    def rows_to(self, row: int) -> list[int]:
        """The rows of a stack's frames, outermost first; none for -1."""
        rows = []
        while row >= 0:
            rows.append(row)
            row = self.parent.item(row)
        return rows[::-1]

    def path(self, row: int) -> list[str]:
        return [self.strings[self.frame.item(each)] for each in self.rows_to(row)]
