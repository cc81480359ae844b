"""Larger inputs, made from a real trace and kept in the cache."""

import re
from pathlib import Path

from isal import igzip

from benchmarks.measuring import CACHE
from kerneltide.base.atomic import atomic_output
from kerneltide.readers.files import read_file

_NUMBERED = re.compile(rb'("ts": |"correlation": |"External id": |"id": |ProfilerStep#)(\d+)')
_RANK = re.compile(rb'("distributedInfo":\s*\{[^{}]*?"rank":\s*)\d+')


def repeated(trace: Path, times: int) -> Path:
    """The trace's events `times` over, each copy after the last and with ids of its own."""
    path = CACHE / f"{trace.name.partition('.')[0]}-x{times}" / "trace.json.gz"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    text = igzip.decompress(trace.read_bytes())
    start = text.index(b"[", text.index(b'"traceEvents"')) + 1
    stop = text.index(b"]", text.rindex(b'"ph"'))
    pieces = _NUMBERED.split(text[start:stop])
    keys, numbers = pieces[1::3], list(map(int, pieces[2::3]))
    (capture,) = read_file(trace).captures
    length_us = (capture.info.end_ns - capture.info.start_ns) // 1000 + 1000
    steps = {b'"ts": ': length_us, b"ProfilerStep#": 1}
    with atomic_output(path) as file, igzip.open(file, "wb") as out:
        out.write(text[:start])
        for copy in range(times):
            pieces[2::3] = (
                b"%d" % (number and number + copy * steps.get(key, 10**7))
                for key, number in zip(keys, numbers, strict=True)
            )
            out.write((b"," if copy else b"") + b"".join(pieces))
        out.write(text[stop:])
    return path


def as_job(trace: Path, ranks: int) -> Path:
    """A folder in which each rank has a copy of the trace."""
    folder = CACHE / f"{trace.name.partition('.')[0]}-{ranks}-ranks"
    folder.mkdir(parents=True, exist_ok=True)
    text = igzip.decompress(trace.read_bytes())
    for rank in range(ranks):
        if not (path := folder / f"rank{rank}.json.gz").exists():
            with atomic_output(path) as file:
                file.write(igzip.compress(_RANK.sub(rb"\g<1>%d" % rank, text, count=1)))
    return folder


def uncompressed_bytes(path: Path) -> int:
    with igzip.open(path) as file:
        return sum(map(len, iter(lambda: file.read(2**24), b"")))
