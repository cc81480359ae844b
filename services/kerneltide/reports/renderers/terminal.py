"""Lays out headings and tables for a terminal of a given width."""

from collections.abc import Iterable, Sequence

from kerneltide.base.plain import shortened

_INDENT = "  "
_NARROWEST_NAME = 30


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], width: int) -> list[str]:
    """Figures are right-aligned; the last column is text, and is cut to fit."""
    lines = [heads, *rows]
    if len(lines) == 1:
        return []
    widths = [max(len(line[column]) for line in lines) for column in range(len(heads) - 1)]
    room = max(width - len(_INDENT) - sum(w + 2 for w in widths), _NARROWEST_NAME)
    return [
        _INDENT + "  ".join([*map(str.rjust, line, widths), shortened(line[-1], room)]).rstrip()
        for line in lines
    ]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", title, *lines] if lines else []


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"
