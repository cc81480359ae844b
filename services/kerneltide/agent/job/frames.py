"""Spells a thread's stack as pulses carry it: functions, relative paths and lines, and no more.

    augment (data/transforms.py:88)                                  the job's own code
    _next_data (site-packages/torch/utils/data/dataloader.py:741)    an installed package
    dumps (stdlib/json/__init__.py:231)                              Python's own library
    [item]                                                           a built-in that may wait

A path starts at the module's top package, so it says nothing of where that is installed.
"""

from __future__ import annotations

import dis
import functools
import os
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

from kerneltide.agent.job import torch_private

#: A deeper stack keeps its outermost frames, its innermost, and the job's own between them.
MAX_FRAMES = 64
_OUTER_FRAMES, _INNER_FRAMES = 8, 40
#: Only a runaway recursion is deeper. Its outer frames are not looked at.
_MAX_WALK = 512
_MAX_TEXT = 160
_MAX_KNOWN = 20_000
LEFT_OUT = "[frames left out]"
#: Built-ins in which a host waits for its device. They have no frame, so we add one.
_WAITS = frozenset({"item", "cpu", "tolist", "numpy", "synchronize", "wait", "nonzero"})
#: The agent's functions that stand between the job and a call of its own.
_WRAPPERS = {
    "automatic": ("execute_and_attach",),
    "iterations": ("step", "watched", "watch_and_initialise"),
    "profiler": ("noticed",),
    "safe_point": ("capture_begin", "capture_end"),
}
STDLIB = os.path.dirname(os.__file__) + os.sep


class Frame(NamedTuple):
    text: str
    module: str
    #: "job", "library", "compiler", "agent", or "wrapper" for one that is left out of stacks.
    kind: str


_known: dict[tuple[str, str, int], Frame] = {}


def stack_of(frame: FrameType | None) -> list[Frame]:
    """From the outermost frame. Another thread's frames may be read while it does not run."""
    stack: list[Frame] = []
    if frame and not _WAITS.isdisjoint(frame.f_code.co_names):
        stack += _waits_in(frame.f_code).get(frame.f_lasti, ())
    for _ in range(_MAX_WALK):
        if frame is None:
            break
        code, line = frame.f_code, frame.f_lineno
        stack.append(_known.get((code.co_filename, code.co_name, line)) or described(frame, line))
        frame = frame.f_back
    stack.reverse()
    return stack


def spelled(stack: Sequence[Frame]) -> list[str]:
    shown = [frame for frame in stack if frame.kind != "wrapper"]
    if len(shown) <= MAX_FRAMES:
        return [frame.text for frame in shown]
    own = [frame for frame in shown[_OUTER_FRAMES:-_INNER_FRAMES] if frame.kind == "job"]
    room = MAX_FRAMES - _OUTER_FRAMES - _INNER_FRAMES - 1
    outer = [frame.text for frame in shown[:_OUTER_FRAMES]]
    return [*outer, LEFT_OUT, *(frame.text for frame in own[-room:] + shown[-_INNER_FRAMES:])]


def described(frame: FrameType, line: int) -> Frame:
    code, names = frame.f_code, frame.f_globals
    module, package = _text(names.get("__name__")), _text(names.get("__package__"))
    path = _relative(code.co_filename, package)
    origin = _origin(code.co_filename, module, package)
    kind = "library" if origin else "job"
    if module.startswith("kerneltide."):
        wraps = code.co_name in _WRAPPERS.get(module.rpartition(".")[2], ())
        origin, kind = "site-packages/", "wrapper" if wraps else "agent"
    elif module.startswith(torch_private.BUILDING_MODULES):
        kind = "compiler"
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    text = f"{printable(name, _MAX_TEXT // 2)} ({origin}{printable(path[-_MAX_TEXT:])}:{line or 0})"
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[code.co_filename, code.co_name, line] = found = Frame(text, module, kind)
    return found


def printable(text: str, length: int = _MAX_TEXT) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:length])


def _text(value: object) -> str:
    return value if type(value) is str else ""


def _relative(filename: str, package: str) -> str:
    if filename.startswith("<frozen "):
        return filename[len("<frozen ") : -1].replace(".", "/") + ".py"
    *folders, name = filename.split(os.sep)
    parts = package.split(".")
    if package and folders[-len(parts) :] == parts:
        return "/".join([*parts, name])
    for installed in ("site-packages", "dist-packages"):
        if installed in folders:
            return filename.rpartition(installed + os.sep)[2]
    return name


def _origin(filename: str, module: str, package: str) -> str:
    """A job that was itself installed, and is run with `python -m`, is still the job."""
    if "site-packages" in filename or "dist-packages" in filename:
        main = _text(getattr(sys.modules.get("__main__"), "__package__", "")).partition(".")[0]
        return "" if main and main == package.partition(".")[0] else "site-packages/"
    if filename.startswith((STDLIB, "<frozen ")):
        return "stdlib/"
    # Code that PyTorch generates, and a PyTorch that runs from its source folder.
    return "site-packages/" if module.partition(".")[0] == "torch" else ""


@functools.lru_cache(256)
def _waits_in(code: CodeType) -> dict[int, tuple[Frame]]:
    """By offset, the instructions that call one of `_WAITS`."""
    listed = list(dis.get_instructions(code))
    names = {
        offset: _callee(listed, at)
        for at, one in enumerate(listed[:-1])
        if one.opname.startswith(("CALL", "PRECALL"))
        # During a call, some versions of Python point into the caches behind its instruction.
        for offset in range(one.offset, listed[at + 1].offset, 2)
    }
    return {at: (Frame(f"[{n}]", "", "library"),) for at, n in names.items() if n in _WAITS}


def _callee(listed: list[dis.Instruction], at: int) -> str:
    """Step back over the instructions that push a call's arguments, to the attribute called."""
    call = listed[at]
    left = (call.arg or 0) + call.opname.endswith("_KW")
    at -= listed[at - 1].opname == "PRECALL"
    for position in range(at - 1, -1, -1):
        one = listed[position]
        if left <= 0 and one.opname != "PUSH_NULL":
            return str(one.argval) if one.opname in ("LOAD_ATTR", "LOAD_METHOD") else ""
        left -= dis.stack_effect(one.opcode, one.arg) if left > 0 else 0
    return ""
