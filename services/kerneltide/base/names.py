"""Kernel names as reports show them, and how to tell which kernel such a name stands for.

A name that is cut ends in "#" and a digest of the whole. Labels and alerts (fleet/names.py) keep
the words that were released, and have the same digest, unless they stand for several kernels.
"""

import hashlib
import re
from functools import lru_cache

#: With its digest, a name then fits beside a table's figures in 120 columns.
_CHARACTERS = 60
_cached = lru_cache(16_384)

_TRITON_COUNTER = re.compile(r"^(triton_\w*?)_\d+(?:_\d[\dcde]*)?(\.kd)?$")
_DIGEST = re.compile(r"#([0-9a-f]{6})$")
_SIGNATURE = re.compile(r"<|::|\w\(")
#: Namespaces, the return type and casts such as "(int)128".
_NOISE = re.compile(r"(?:\(anonymous namespace\)|<unnamed>|\b\w+)::|\bvoid |\([\w: ]+\)(?=-?\d)")
#: The length of an identifier, and not the value of a literal or the width of a float.
_MANGLED_PART = re.compile(r"(?<!L[a-z])(?<!DF)(?<!\d)(\d{1,3})(?=[A-Za-z])")
_WORD = re.compile(r"\w+")
#: PyTorch's generic kernels, and CUTLASS's, say what they do only in a template argument.
_GENERIC = re.compile(r"\w*?(elementwise|reduce|multi_tensor_apply)_kernel\w*|Kernel2?|kentry")
_WRAPPER = re.compile(
    r"gpu_kernel\w*|[AB]?(?:Unary|Binary)Functor|ReduceOp|func_wrapper_t|TensorList\w*"
    r"|\w*(?:Half|Float\d+\w*)|float|double|bool|unsigned|int|long|char|true|false|\d\w*"
)
#: The tile, which is what tells one library's matrix kernels apart.
_TILE = re.compile(r"[A-Za-z]*\d+x\d+(?:x\d+)?")


@_cached
def stem(kernel: str) -> str:
    """Drop a Triton kernel's compile counter, which changes from one run to the next."""
    return _TRITON_COUNTER.sub(r"\1", kernel)


@_cached
def digest(name: str) -> str:
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=3).hexdigest()


@_cached
def shown_kernel(name: str) -> str:
    """Cut a kernel's name to the part that tells it apart. It depends on no other name."""
    if len(name) <= _CHARACTERS + 7 and not _SIGNATURE.search(name):
        return name
    # What tells kernels apart comes early, and a damaged name can be very long.
    text = _NOISE.sub("", _demangled(name[:1024]) if name.startswith("_Z") else name[:1024])
    head, bracket, rest = re.sub(r"(?s)(?<=[\w>])\(.*", "", text).partition("<")
    words = _WORD.findall(rest)
    doing = next((word for word in words if not _WRAPPER.fullmatch(word)), None)
    if doing and (generic := _GENERIC.fullmatch(head)):
        head = f"{generic[1]}:{doing}" if generic[1] else doing
    elif bracket and len(head) < _CHARACTERS - 8:
        # Settings, such as sizes and types, and not the long names of the classes that hold them.
        settings = ",".join(word for word in words if len(word) <= 8)
        room = _CHARACTERS - len(head) - 2
        settings = settings if len(settings) <= room else settings[:room].rpartition(",")[0] + "…"
        head += f"<{settings}>" if settings else ""
    return f"{_cut(head or text)}#{digest(name)}"


def _demangled(name: str) -> str:
    """Pick out the identifiers, each of which follows its length, as "function<arguments"."""
    parts: list[str] = []
    at = opened = 0
    while found := _MANGLED_PART.search(name, at):
        if not opened and parts and name[at] in "IE":
            opened = len(parts)
        at = found.end() + int(found[1])
        parts.append(name[found.end() : at])
    opened = opened or len(parts)
    return f"{parts[opened - 1]}<{','.join(parts[opened:])}" if parts else name


def _cut(words: str) -> str:
    """Leave out the middle, and keep the tile or else the end, where Triton has its number."""
    if len(words) <= _CHARACTERS:
        return words
    tile = _TILE.search(words)
    if tile and len(words := words[: tile.end()]) <= _CHARACTERS:
        return words
    return f"{words[: _CHARACTERS - 21]}…{words[-20:]}"


def stands_for(text: str, name: str) -> bool:
    """Tell whether `text` is this kernel's or operator's name, whole or as any view cuts it."""
    if marked := _DIGEST.search(text):
        return text == name or marked[1] in (digest(name), digest(stem(name)))
    head, cut, tail = text.partition("…")
    is_cut = bool(cut) and name.startswith(head) and name.endswith(tail)
    return is_cut or text in (name, stem(name))
