"""A tree of stacks as `flameGraph` in flame.js takes it."""

from typing import Any

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.stacks import FrameKind
from kerneltide.measure.scope import Scope
from kerneltide.measure.stacks.frames import KERNEL
from kerneltide.measure.stacks.spent import TIMES
from kerneltide.measure.stacks.stored import tree_of
from kerneltide.measure.stacks.tree import MAX_SHOWN, StackTree, pruned

#: The order of `STACK_KINDS` in stacks.js.
_KINDS: list[list[int]] = [
    [FrameKind.FUNCTION, FrameKind.BUILTIN],
    [FrameKind.MODULE],
    [FrameKind.ANNOTATION],
    [FrameKind.BACKWARD],
    [FrameKind.OPERATOR],
    [KERNEL],
]


def flame_tree(tree: StackTree, **columns: Array) -> dict[str, Any]:
    kind = np.zeros(KERNEL + 1, np.int64)
    for place, kinds in enumerate(_KINDS):
        kind[kinds] = place
    columns |= {"name": tree.frame, "parent": tree.parent, "kind": kind[tree.kind]}
    return {"names": tree.strings, **{name: column.tolist() for name, column in columns.items()}}


def stacks_view(scope: Scope) -> dict[str, Any] | None:
    """With a column for each sort of time that there is. None if no capture has stacks."""
    if not (traced := sum(capture.info.with_stacks for capture in scope.captures)):
        return None
    tree = pruned(tree_of(scope), MAX_SHOWN)
    times = {name: column for name in TIMES if (column := getattr(tree, name)).any()}
    return flame_tree(tree, **times) | {"captures": traced} if times else None
