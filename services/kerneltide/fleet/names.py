"""Names as labels and alerts show them: short, stable and printable."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kerneltide.base.names import digest, stem
from kerneltide.base.wording import ranges

OTHER = "other"
#: The longest label, and the words of a short name, which with its hash must fit a table's column.
#: Both are part of the released series' names, so they cannot change.
LABEL_CHARACTERS, _SHORT_CHARACTERS = 128, 56
_cached = lru_cache(16_384)

_ARGUMENTS = re.compile(r"[<(].*", re.DOTALL)
_NAMESPACES = re.compile(r"^.*(::| )(?=\w)")
_CUTLASS = re.compile(r"(?:void )?cutlass::Kernel2?<(cutlass_\w+)>")
_FUNCTOR = re.compile(r"\w*(?:Functor|_kernel_cuda|_kernel_impl|KernelImpl|Ops?\b)\w*")


@_cached
def short_kernel(kernel: str) -> str:
    """Name a kernel in a few words. It depends on no other name, so it never changes."""
    name = stem(kernel)
    if len(name) <= _SHORT_CHARACTERS and "<" not in name:
        return short_operator(name)
    plain = name.replace("(anonymous namespace)::", "")
    head = _ARGUMENTS.sub("", plain)
    words = _NAMESPACES.sub("", head)
    # PyTorch's generic kernels say what they do only in a template argument.
    if functor := _FUNCTOR.search(plain[len(head) : len(head) + 512]):
        words = f"{words.removeprefix('vectorized_').removesuffix('_kernel')}:{functor[0]}"
    elif wrapped := _CUTLASS.match(plain):
        words = wrapped[1]
    return _marked(words[:_SHORT_CHARACTERS], name)


@_cached
def short_operator(name: str) -> str:
    return _marked(name, name) if name == OTHER else label(name)


def short_name(kind: str, name: str) -> str:
    return short_kernel(name) if kind == "kernel" else short_operator(name)


@_cached
def label(text: str) -> str:
    """Bound a label's value. Different texts stay different."""
    if len(text) <= LABEL_CHARACTERS and text.isprintable():
        return text
    return _marked(text[: LABEL_CHARACTERS - 7], text)


def _marked(words: str, whole: str) -> str:
    return f"{printable(words)}#{digest(whole)}"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def rank_ranges(ranks: Iterable[int]) -> str:
    """Write ranks as "0-3,7", leaving out unknown ones."""
    return ranges((rank for rank in ranks if rank >= 0), ",")
