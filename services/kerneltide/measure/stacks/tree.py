"""Time by stack, as the tree that flame graphs and exports show."""

from collections.abc import Callable, Sequence

import numpy as np

from kerneltide.base.names import shown_kernel, stem
from kerneltide.columns.forests import among, subtree_sums
from kerneltide.columns.scans import groups, sum_by, where
from kerneltide.columns.table import Array, Int
from kerneltide.events.stacks import FrameKind, Stacks
from kerneltide.events.window import Window
from kerneltide.measure.stacks.frames import KERNEL, NO_STACK
from kerneltide.measure.stacks.owners import owners_of
from kerneltide.measure.stacks.spent import AMOUNTS, TIMES, Spent

#: In one summary. The real traces of the tests need under half as many.
MAX_NODES = 4_000
#: In a flame graph of any number of summaries.
MAX_SHOWN = 20_000
#: Holds the time of the roots that did not fit.
OTHER_STACKS = "(other stacks)"
#: A frame's text is cut to this many characters in a summary.
_MAX_CHARACTERS = 200


class StackTree(Stacks):
    """Each node's own amounts, without those of the nodes below it. `kind` may be `KERNEL`."""

    gpu_ns: Int
    critical_path_ns: Int
    idle_ns: Int
    host_ns: Int
    gpu_events: Int


def whole_tree(window: Window, spent: Spent) -> StackTree:
    """With every frame as it was recorded."""
    return _grown(window.stacks.table, spent.stack, spent, str)


def compute(window: Window, spent: Spent) -> StackTree:
    """With the instances of a module as one, and without the frames that only pass a call on."""
    stacks, owners = window.stacks.table, owners_of(window)
    place = owners.frame_of_stack
    kept = np.array([not frame.is_glue for frame in owners.frames], np.bool_)[place]
    parent, stack = among(stacks.parent, kept)
    shown = [frame.shown[:_MAX_CHARACTERS] for frame in owners.frames]
    brief = Stacks.of(shown, parent=parent, frame=place[kept], kind=stacks.kind[kept])
    tree = _grown(brief, stack.take(spent.stack), spent, lambda name: shown_kernel(stem(name)))
    return pruned(tree, MAX_NODES)


def merge(trees: Sequence[StackTree]) -> StackTree:
    trees = [tree for tree in trees if len(tree)]
    if len(trees) < 2:
        return StackTree.concat(trees)
    joined, sizes = StackTree.concat(trees), np.array(list(map(len, trees)))
    offsets = (sizes.cumsum() - sizes).repeat(sizes)
    return _distinct(
        joined.replace(parent=np.where(joined.parent < 0, -1, joined.parent + offsets))
    )


def renamed(tree: StackTree, rename: Callable[[str], str]) -> StackTree:
    """Nodes that become equal are added up."""
    return _distinct(StackTree.of(list(map(rename, tree.strings)), **tree.arrays()))


def pruned(tree: StackTree, max_nodes: int) -> StackTree:
    """Keep the largest nodes that have time. The others' amounts go to their callers."""
    weight_ns = subtree_sums(tree.parent, np.sum([getattr(tree, name) for name in TIMES], axis=0))
    weight_ns += subtree_sums(tree.parent, tree.gpu_events)
    kept = weight_ns > 0
    if kept.all() and len(tree) <= max_nodes:
        return tree
    # A parent weighs no less than its child and comes before it, so it is never left out first.
    kept[(-weight_ns).argsort(kind="stable")[max_nodes - 1 :]] = False
    parent, place = among(tree.parent, kept)
    size = len(parent) + 1
    sums = {name: sum_by(place[:-1], getattr(tree, name), size) for name in AMOUNTS}
    result = StackTree.of(
        [*tree.strings, OTHER_STACKS],
        parent=np.append(parent, -1),
        frame=np.append(tree.frame[kept], len(tree.strings)),
        kind=np.append(tree.kind[kept], FrameKind.ANNOTATION),
        **sums,
    )
    has_others = any(column[-1] for column in sums.values())
    return result.take(slice(size - (not has_others))).compact()


def _grown(stacks: Stacks, stack: Array, spent: Spent, shown: Callable[[str], str]) -> StackTree:
    """Hang each row of `spent` on its `stack`, or on a leaf below that if it names a kernel."""
    rows = where((spent.kernel > 0) | (spent.gpu_events > 0))
    used, kernel = groups(spent.kernel[rows])
    node = np.where(stack < 0, len(stacks), stack)
    parent = np.concatenate([stacks.parent, [-1], node[rows]])
    node[rows] = np.arange(len(parent) - len(rows), len(parent))
    first = len(stacks.strings)
    kernels = [shown(name) or "(unnamed)" for name in spent.text(used)]
    tree = StackTree.of(
        [*stacks.strings, NO_STACK, *kernels],
        parent=parent,
        frame=np.concatenate([stacks.frame, [first], first + 1 + kernel]),
        kind=np.concatenate([stacks.kind, [FrameKind.ANNOTATION], np.full(len(rows), KERNEL)]),
        **{name: sum_by(node, getattr(spent, name), len(parent)) for name in AMOUNTS},
    )
    return _distinct(pruned(tree, len(tree) + 1))


def _distinct(tree: StackTree) -> StackTree:
    stacks, row = Stacks.interned(tree.strings, tree.parent, tree.frame, tree.kind)
    sums = {name: sum_by(row, getattr(tree, name), len(stacks)) for name in AMOUNTS}
    return StackTree(strings=stacks.strings, **stacks.arrays(), **sums)
