"""Names the module and the function that a stack belongs to."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.forests import among, nearest
from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NO_ROWS, groups, sum_by, where
from kerneltide.columns.table import Array, Table, Text
from kerneltide.events.stacks import ACCUMULATE, Stacks
from kerneltide.events.window import Window
from kerneltide.measure.stacks.frames import KERNEL, Frame, frame_of

GRADIENTS = "gradient collectives"


class Owned(Table):
    """Who owns each of some rows. A name is empty where there is none."""

    #: The class of the innermost module, and its instance. An optimizer counts as a module.
    module: Text
    instance: Text
    #: The innermost function that is not PyTorch's or Python's.
    function: Text
    #: The best single name: the module around that function, else `module`, else `function`.
    #: So the work of a `Linear` goes to the block that holds it.
    owner: Text


class Level(NamedTuple):
    """The stacks with only the frames of one sort left, such as modules."""

    parent: Array
    #: In `Owners.strings`.
    name: Array
    #: By stack, with one more entry for no stack: its innermost frame here, or -1.
    of_stack: Array

    @property
    def name_of_stack(self) -> Array:
        return np.append(self.name, np.int32(0)).take(self.of_stack)


class Owners:
    def __init__(self, stacks: Stacks) -> None:
        used, self.frame_of_stack = groups(stacks.frame.astype(np.int64) * KERNEL + stacks.kind)
        codes, kinds = np.divmod(used, KERNEL)
        #: The distinct frames, which `frame_of_stack` indexes.
        self.frames = frames = list(map(frame_of, kinds.tolist(), stacks.text(codes)))
        place, parent = self.frame_of_stack, stacks.parent
        _name_gradient_collectives(parent, place, frames)
        is_module = np.array([bool(frame.module) for frame in frames], np.bool_)[place]
        is_function = np.array([frame.is_own_code for frame in frames], np.bool_)[place]

        # A file has many functions named "forward", so each goes by the module that calls it.
        nodes = where(is_function)
        caller = lookup(nearest(parent, is_module | is_function), parent[nodes], -1)
        is_method = np.array([frame.name == "forward" for frame in frames], np.bool_)[place[nodes]]
        is_method &= (caller >= 0) & is_module[caller]
        pairs, pair = groups((place[caller] + 1) * is_method * len(frames) + place[nodes])
        functions = [
            (f"{frames[module - 1].module}." if module else "") + frames[function].shown
            for module, function in (divmod(both, len(frames)) for both in pairs.tolist())
        ]

        self.strings, (_, classes, instances, names) = merged(
            [""], [f.module for f in frames], [f.instance for f in frames], functions
        )
        above, innermost = among(parent, is_module)
        self.modules = Level(above, classes[place[is_module]], innermost)
        self.instances = Level(above, instances[place[is_module]], innermost)
        above, innermost = among(parent, is_function)
        self.functions = Level(above, names[pair], innermost)
        self._function_stacks = np.append(nodes, -1)

    @cached_property
    def by_stack(self) -> Owned:
        """With one more row, for no stack."""
        module, function = self.modules.name_of_stack, self.functions.name_of_stack
        owner = module.take(self._function_stacks.take(self.functions.of_stack))
        owner = np.where(owner > 0, owner, np.where(module > 0, module, function))
        instance = self.instances.name_of_stack
        return Owned(
            strings=self.strings, module=module, instance=instance, function=function, owner=owner
        )


def _name_gradient_collectives(parent: Array, place: Array, frames: list[Frame]) -> None:
    """They belong to no one layer, so they get frames that count as a module of their own."""
    accumulates = [at for at, frame in enumerate(frames) if frame.shown == ACCUMULATE]
    inside = where((parent >= 0) & np.isin(place[parent], accumulates)) if accumulates else NO_ROWS
    for at in sorted(set(place[inside].tolist())):
        if frames[at].shown.startswith("c10d::"):
            place[inside[place[inside] == at]] = len(frames)
            frames.append(frames[at]._replace(module=GRADIENTS, instance=GRADIENTS))


class WindowOwners(Owners):
    def __init__(self, window: Window) -> None:
        stacks = window.stacks
        super().__init__(stacks.table)
        self._gpu_stacks, self._host_stacks = stacks.gpu, stacks.host

    @cached_property
    def gpu(self) -> Owned:
        """By row of the window's `gpu`."""
        return self.by_stack.take(self._gpu_stacks)

    @cached_property
    def host(self) -> Owned:
        return self.by_stack.take(self._host_stacks)


def owners_of(window: Window) -> WindowOwners:
    """Worked out once for each window."""
    held = vars(window)
    if "owners" not in held:
        held["owners"] = WindowOwners(window)
    owners: WindowOwners = held["owners"]
    return owners


def main_owners(
    owned: Owned, rows: Array, weights_ns: Array, count: int = 3
) -> list[tuple[str, int]]:
    """The owners of the most weight among `rows`, largest first. Each row has one weight."""
    sums_ns = sum_by(owned.owner[rows], weights_ns, len(owned.strings))
    sums_ns[0] = 0
    leading = (-sums_ns).argsort(kind="stable")[:count].tolist()
    return [(owned.strings[code], int(sums_ns[code])) for code in leading if sums_ns[code] > 0]
