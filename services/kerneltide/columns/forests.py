"""Steps on a forest that is one array: each node's parent, or -1. A parent precedes its children.

Most of them jump: in each round a node's pointer moves on to its target's target, so a forest of
depth n takes log n rounds.
"""

import numpy as np

from kerneltide.columns.scans import run_starts, where
from kerneltide.columns.table import Array

#: The longest path that `distinct_paths` keeps whole. The corpus has none over 130.
MAX_DEPTH = 256
_ROUNDS = MAX_DEPTH.bit_length() - 1
#: Odd, with its bits well spread: 2**64 over the golden ratio.
_SPREAD = 0x9E3779B97F4A7C15


def distinct_paths(parent: Array, label: Array) -> tuple[Array, Array, Array]:
    """Merge the nodes whose paths from the root have the same labels.

    Return the first node of each merged one, the merged forest, and each node's place in it.
    A node below `MAX_DEPTH` moves up to that depth, so a path keeps its outer and its last label.
    """
    if (hashes := _path_hashes(parent, label)) is None:
        above = nearest(parent, depths(parent) < MAX_DEPTH - 1)
        return distinct_paths(np.where(parent >= 0, above.take(parent), -1), label)
    order = hashes.argsort()
    is_new = run_starts(hashes.take(order))
    firsts = np.minimum.reduceat(order, where(is_new))
    by_first = firsts.argsort()
    renumbered = np.empty(len(firsts), np.int32)
    renumbered[by_first] = np.arange(len(firsts))
    place = np.full(len(parent) + 1, -1, np.int32)
    place[order] = renumbered.take(is_new.cumsum() - 1)
    firsts = firsts.take(by_first)
    return firsts, place.take(parent.take(firsts)), place[:-1]


def _path_hashes(parent: Array, label: Array) -> Array | None:
    """A polynomial of each path's scrambled labels, in 64 bits. None if a path is too long."""
    hashes = np.zeros(len(parent) + 1, np.uint64)
    np.add(label, 1, out=hashes[:-1], casting="unsafe")
    for _ in range(2):
        hashes *= _SPREAD
        hashes ^= hashes >> 32
    jump, factor = _with_end(parent), _SPREAD
    for _ in range(_ROUNDS):
        if jump.item(jump.argmax()) < 0:
            break
        hashes += hashes.take(jump) * factor
        jump, factor = jump.take(jump), factor * factor % 2**64
    return hashes[:-1] if jump.item(jump.argmax()) < 0 else None


def depths(parent: Array) -> Array:
    """A root has depth 0."""
    jump = _with_end(parent)
    depth = (jump >= 0).astype(np.int64)
    while jump.item(jump.argmax()) >= 0:
        depth += depth.take(jump)
        jump = jump.take(jump)
    return depth[:-1]


def nearest(parent: Array, is_marked: Array) -> Array:
    """For each node, the nearest marked one among itself and its ancestors, or -1."""
    jump = _with_end(np.where(is_marked, np.arange(len(parent)), parent))
    while np.count_nonzero((further := jump.take(jump)) != jump):
        jump = further
    return jump[:-1]


def with_ancestors(parent: Array, nodes: Array) -> Array:
    """Mark the nodes, of which any may be -1, and all above them."""
    is_unmarked = np.ones(len(parent) + 1, np.bool_)
    is_unmarked[nodes] = is_unmarked[-1] = False
    nodes = where(~is_unmarked[:-1])
    while len(nodes):
        nodes = parent.take(nodes)
        nodes = nodes[is_unmarked.take(nodes)]
        is_unmarked[nodes] = False
    return ~is_unmarked[:-1]


def common_ancestors(parent: Array, ones: Array, others: Array) -> Array:
    """For each pair of nodes, the deepest that is at or above both, or -1."""
    found, later = np.minimum(ones, others), np.maximum(ones, others)
    pairs = where((found != later) & (found >= 0))
    earlier, later = found.take(pairs), later.take(pairs)
    while len(pairs):
        above = parent.take(later)
        earlier, later = np.minimum(earlier, above), np.maximum(earlier, above)
        found[pairs] = earlier
        apart = where((earlier != later) & (earlier >= 0))
        pairs, earlier, later = pairs.take(apart), earlier.take(apart), later.take(apart)
    return found


def _with_end(parent: Array) -> Array:
    """Add a last entry, so that -1 indexes a node that is its own parent."""
    return np.concatenate((parent, (-1,)), dtype=np.intp)


def subtree_sums(parent: Array, values: Array) -> Array:
    """Add to each node's value those of all nodes below it."""
    sums, jump = values.astype(np.int64), _with_end(parent)
    while len(nodes := where(jump >= 0)):
        np.add.at(sums, jump.take(nodes), sums.take(nodes))
        jump = jump.take(jump)
    return sums


def outermost(parent: Array, label: Array) -> Array:
    """Mark the nodes that have no ancestor with the same label."""
    is_first = np.ones(len(parent), np.bool_)
    nodes = where(parent >= 0)
    above = parent.take(nodes)
    while len(nodes):
        same = label.take(above) == label.take(nodes)
        is_first[nodes[same]] = False
        above = parent.take(above)
        going = where(~same & (above >= 0))
        nodes, above = nodes.take(going), above.take(going)
    return is_first


def among(parent: Array, is_marked: Array) -> tuple[Array, Array]:
    """Keep only the marked nodes. Return their parents, and what `nearest` gives, both as places
    among them. The second has a last entry of -1, so that -1 can index it.
    """
    place = _with_end(is_marked.cumsum() - 1).take(_with_end(nearest(parent, is_marked)))
    return place.take(parent[is_marked]), place
