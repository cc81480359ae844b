"""Reads the frames of a stack as PyTorch spells them."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from kerneltide.events.stacks import FrameKind

#: Stands in for the stack of time that has none.
NO_STACK = "(no stack)"
#: The kind of a GPU event at the end of a stack.
KERNEL = max(FrameKind) + 1

_FUNCTION = re.compile(r"(.*)\((-?\d+)\): (.*)", re.DOTALL)
_MODULE = re.compile(r"(?:nn\.Module: )?((.*?)(?:_\d+)?)", re.DOTALL)
_OPTIMIZER = re.compile(r"Optimizer\.\w+#(.+)\.\w+")
_LINE = re.compile(r":-?\d+\)$")
_INSTALLED = re.compile(r".*(?:site|dist)-packages/|.*lib/python\d[\d.t]*/")
_PLUMBING = {"torch", "kerneltide", *sys.stdlib_module_names} - {
    # Modules of Python's that run no model, and whose names jobs give to their own files.
    *("code", "main", "parser", "profile", "test", "trace", "token", "tokenize", "select")
}
#: Frames of these files only pass a call on, several times for each module.
_GLUE = ("torch/nn/modules/module.py", "torch/utils/_contextlib.py", "torch/_ops.py")


class Frame(NamedTuple):
    #: "forward (model.py:12)" for a function, a module's class, or else the text as it was.
    shown: str
    #: A module's class, and its instance such as "Linear_3". An optimizer counts as a module.
    module: str = ""
    instance: str = ""
    #: A function's.
    name: str = ""
    file: str = ""
    line: int = 0

    @property
    def is_own_code(self) -> bool:
        """True of a function that is not PyTorch's, Python's or the agent's."""
        package = self.file.partition("/")[0].removesuffix(".py")
        return bool(self.file) and package not in _PLUMBING and not package.startswith("<frozen ")

    @property
    def is_glue(self) -> bool:
        return self.file in _GLUE


@lru_cache(16_384)
def frame_of(kind: int, text: str) -> Frame:
    if kind == FrameKind.FUNCTION and (found := _FUNCTION.fullmatch(text)):
        file, line, name = _INSTALLED.sub("", found[1]), int(found[2][:10]), found[3]
        return Frame(f"{name} ({file}:{line})", name=name, file=file, line=line)
    if kind == FrameKind.MODULE and (found := _MODULE.fullmatch(text)):
        return Frame(found[2], module=found[2], instance=found[1])
    if kind == FrameKind.ANNOTATION and (found := _OPTIMIZER.fullmatch(text)):
        optimizer = f"{found[1]} (optimizer)"
        return Frame(text, module=optimizer, instance=optimizer)
    return Frame(text)


def without_line(shown: str) -> str:
    """What two versions of a program have in common, since an edit moves the lines below it."""
    return _LINE.sub(")", shown)
