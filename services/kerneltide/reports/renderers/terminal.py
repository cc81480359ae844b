"""A document for a terminal of a given width."""

import textwrap
from collections.abc import Sequence

from kerneltide.base.names import shown_kernel
from kerneltide.base.plain import printable, shortened
from kerneltide.measure.section import Cell, Column, Kernel, Name, Section
from kerneltide.reports.document import Document

_INDENT, _ITEM = "  ", "     "
_NARROWEST_NAME = 30
_NARROWEST_SENTENCE = 40
#: The end of a kernel's name has its digest, or its number.
_KERNEL_END = 7


def to_terminal(document: Document, width: int, top: int) -> str:
    def wrapped(texts: Sequence[str], first: str = "  ", later: str = "    ") -> list[str]:
        wrapper = textwrap.TextWrapper(
            max(width, _NARROWEST_SENTENCE),
            first,
            later,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [wrapper.fill(printable(text)) for text in texts]

    is_analysis = document.kind == "analysis"
    lines = [printable(document.title)] if document.title else []
    if lead := document.lead:
        lines.append(lead.title)
        for number, item in enumerate(lead.items, 1):
            headline, finding, evidence, *rest = item.lines
            details = list(filter(None, [f"{finding} {evidence}".strip(), *rest]))
            lines += wrapped([headline], f"{number:>3}. ", _ITEM) + wrapped(details, _ITEM, _ITEM)
        lines += wrapped(lead.notes, later=_INDENT) + [""] * bool(document.other_findings)
    findings = document.other_findings
    lines += wrapped(findings, "* ", "  ") if is_analysis else wrapped(findings)
    lines += wrapped(document.warnings, "  ! ")
    for section in document.sections:
        shown = min(len(section.rows), top) if section.ranked else len(section.rows)
        body = _table(section, shown, width) + wrapped(section.remarks, later=_INDENT)
        is_cut = shown < len(section.rows) and not is_analysis
        title = printable(section.title) + f" ({shown} of {len(section.rows):,})" * is_cut
        lines += ["", title, *body] if body and (section.brief is None or section.brief) else []
    if document.notes:
        lines += ["", *["About these figures"] * is_analysis, *wrapped(document.notes)]
    return "\n".join(lines)


def _table(section: Section, rows: int, width: int) -> list[str]:
    """Figures are right-aligned. Names, or else the last column, follow them and are cut to fit."""
    columns = dict(enumerate(section.columns))
    places = {column.head: at for at, column in columns.items()}
    shown = list(columns) if section.brief is None else [places[head] for head in section.brief]
    if not (rows and shown):
        return []
    names = [at for at in shown if isinstance(columns[at], Name)] or shown[-1:]
    figures = [at for at in shown if at not in names]
    lines = [[printable(str(columns[at].head)) for at in figures]]
    texts = [" and ".join(str(columns[at].head) for at in names)]
    for row in section.rows[:rows]:
        lines.append([printable(columns[at].spelled(row[at])) or "-" for at in figures])
        texts.append(" ".join(_name(columns[at], row[at]) for at in names))
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    room = max(width - len(_INDENT) - sum(w + 2 for w in widths), _NARROWEST_NAME)
    kept = _KERNEL_END if isinstance(columns[names[-1]], Kernel) else 0
    return [
        _INDENT + "  ".join([*map(str.rjust, line, widths), _fitted(text, room, kept)]).rstrip()
        for line, text in zip(lines, texts, strict=True)
    ]


def _name(column: Column, cell: Cell) -> str:
    return (
        shown_kernel(column.spelled(cell)) if isinstance(column, Kernel) else column.spelled(cell)
    )


def _fitted(text: str, room: int, kept: int) -> str:
    """Cut a text to fit, and keep its last `kept` characters."""
    if len(text) <= room or not kept:
        return shortened(text, room)
    return shortened(text[:-kept], room - kept) + printable(text[-kept:])
