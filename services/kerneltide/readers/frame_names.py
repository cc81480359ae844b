"""Spells Python's frames the same in every run, and without the folders of the job's machine."""

import re
from collections.abc import Sequence

from kerneltide.events.stacks import FrameKind
from kerneltide.readers import limits

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_INSTALLED = re.compile(r"(?s).*(?:(?:^|/)(?:site|dist)-packages|/lib(?:64)?/python\d[\d.]*t?)/")
#: Generated code names its source in mid-text, as in "<eval_with_key>.3 from /a/b.py:7 in f".
_OUTSIDE = re.compile(r"""(?<![^\s<'"(=])(?:[A-Za-z]:|file:|~\w*|\.\.)?/""")
_SCRIPT = re.compile(r"(/.+/)[^/]+\(\d+\): <module>")


def spelled(names: Sequence[str]) -> list[str]:
    """`names` are in order of appearance, so the first script among them is the job's own."""
    names = [name[: 16 * limits.MAX_FRAME_TEXT].replace("\\", "/") for name in names]
    scripts = (_SCRIPT.fullmatch(name) for name in names if not _INSTALLED.match(name))
    folder = next((script[1] for script in scripts if script), "")
    return [_short(_relative(_ADDRESS.sub("", name), folder)) for name in names]


def kind_of(name: str) -> FrameKind:
    if name.startswith("nn.Module: "):
        return FrameKind.MODULE
    return FrameKind.BUILTIN if name.startswith("<built-in ") else FrameKind.FUNCTION


def _relative(name: str, job_folder: str) -> str:
    """A file that is neither installed nor in the job's folder keeps only its own name."""
    outside = _OUTSIDE.search(name)
    before, path = (name[: outside.start()], name[outside.start() :]) if outside else ("", name)
    if installed := _INSTALLED.match(path):
        return before + _relative(path[installed.end() :].lstrip("/"), job_folder)
    if not outside:
        return name
    if job_folder and path.startswith(job_folder):
        return before + _relative(path.removeprefix(job_folder), "")
    return before + path.rpartition("/")[2]


def _short(name: str) -> str:
    """The end names the function."""
    return name if len(name) <= limits.MAX_FRAME_TEXT else "..." + name[3 - limits.MAX_FRAME_TEXT :]
