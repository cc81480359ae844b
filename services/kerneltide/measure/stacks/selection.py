"""Finds the GPU events that were launched within a module or a function."""

from collections.abc import Callable

import numpy as np

from kerneltide.columns.forests import among
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.events.words import marked
from kerneltide.measure.stacks.frames import without_line
from kerneltide.measure.stacks.owners import owners_of


def named(window: Window, name: str) -> Array:
    """Mark the stacks with a frame of this very name, and have one more entry for no stack.

    A function goes by any of `Block.forward (model.py:7)`, `Block.forward` and `forward`.
    """
    owners = owners_of(window)
    frames = [name in (frame.name, frame.shown) and bool(frame.file) for frame in owners.frames]
    _, within = among(window.stacks.table.parent, np.array(frames, np.bool_)[owners.frame_of_stack])
    spelled = name.removeprefix("nn.Module: ")

    def is_it(owner: str) -> bool:
        return spelled in (owner, without_line(owner), owner.partition(" (")[0])

    return np.logical_or(within >= 0, found(window, is_it))


def found(window: Window, test: Callable[[str], object]) -> Array:
    """Likewise, for the modules and the job's own functions whose names pass the test."""
    owners = owners_of(window)
    passes = marked(owners.strings, lambda name: name and test(name))
    levels = owners.modules, owners.instances, owners.functions
    within: Array = np.logical_or.reduce(
        [among(each.parent, passes[each.name])[1].take(each.of_stack) >= 0 for each in levels]
    )
    return within
