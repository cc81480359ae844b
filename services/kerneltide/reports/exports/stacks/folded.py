"""Folded stacks: a line for each stack, with its frames between semicolons and then its time."""

from collections import Counter
from typing import IO

from kerneltide.base.plain import printable
from kerneltide.columns.table import Array
from kerneltide.measure.stacks.tree import StackTree


def write_folded(out: IO[bytes], tree: StackTree, time_ns: Array) -> None:
    """`time_ns` is each node's own."""
    words = [printable(text).replace(";", ",").strip() or "?" for text in tree.strings]
    frames = [words[frame] for frame in tree.frame.tolist()]
    lines: Counter[str] = Counter()
    for node in time_ns.nonzero()[0].tolist():
        lines[";".join([frames[row] for row in tree.rows_to(node)])] += time_ns.item(node)
    for line in sorted(lines):
        out.write(f"{line} {lines[line]}\n".encode(errors="backslashreplace"))
