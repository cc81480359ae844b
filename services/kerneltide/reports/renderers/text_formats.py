"""A document for a terminal, and as Markdown, CSV and JSON."""

import csv
import io
import json
import re
import textwrap

import msgspec

from kerneltide.analysis.compare.workbooks import COMBINED, SAMPLE_KERNELS
from kerneltide.base.plain import printable, shortened
from kerneltide.reports.document import NAME_COLUMNS, Cell, Document, Sheet, shown
from kerneltide.reports.renderers import terminal

JSON_VERSION = 1
_MARKDOWN_ROWS = 25
_MARKDOWN_NAME = 120
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # noqa: RUF001
# A spreadsheet that splits on semicolons would start a cell after one.
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[\s\"]*[=+\-@])")


def in_reading_order(document: Document) -> list[Sheet]:
    """The sheets that people read, those that a terminal shows first."""
    titled = [sheet for sheet in document.sheets if sheet.title and sheet.rows]
    return sorted(titled, key=lambda sheet: not sheet.brief)


def to_terminal(document: Document, width: int, top: int) -> str:
    def wrapped(texts: list[str], mark: str) -> list[str]:
        return [
            textwrap.fill(
                printable(text),
                max(width, 40),
                initial_indent=f"  {mark}",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            for text in texts
        ]

    lines = [printable(document.title), *wrapped(document.findings, "")]
    lines += wrapped(document.warnings, "! ")
    for sheet in document.sheets:
        if sheet.brief:
            lines += _terminal_table(sheet, width, top)
    return "\n".join(lines + [""] * bool(document.notes) + wrapped(document.notes, ""))


def _terminal_table(sheet: Sheet, width: int, top: int) -> list[str]:
    records = sheet.records()[: top if sheet.ranked else None]
    figures = [column for column in sheet.brief[:-1] if column not in NAME_COLUMNS]
    names = sheet.brief[len(figures) :]
    rows = [
        [*(shown(c, record[c]) or "-" for c in figures), " ".join(str(record[c]) for c in names)]
        for record in records
    ]
    heads = [*map(printable, figures), " and ".join(names)]
    part = f" ({len(rows)} of {len(sheet.rows):,})" if len(rows) < len(sheet.rows) else ""
    return terminal.section(sheet.title + part, terminal.table(heads, rows, width))


def to_markdown(document: Document) -> bytes:
    lines = [f"# {_escaped(document.title)}", ""]
    lines += [f"- {_escaped(text)}" for text in document.findings]
    lines += [f"- **Warning:** {_escaped(text)}" for text in document.warnings]
    for sheet in in_reading_order(document):
        rows = sheet.rows[: _MARKDOWN_ROWS if sheet.ranked else None]
        rule = [":--" if isinstance(cell, str) else "--:" for cell in rows[0]]
        cells = [
            [shortened(shown(*pair), _MARKDOWN_NAME) for pair in zip(sheet.columns, r, strict=True)]
            for r in rows
        ]
        head, *body = ([_escaped(str(cell)) for cell in row] for row in (sheet.columns, *cells))
        lines += ["", f"## {sheet.title}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        if len(rows) < len(sheet.rows):
            lines += ["", f"The first {len(rows)} of {len(sheet.rows):,} rows."]
    for note in document.notes:
        lines += ["", _escaped(note)]
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")


def _escaped(text: str) -> str:
    text = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_csv(document: Document) -> bytes:
    """One long table, whose first column says which sheet a row is from."""
    wanted = [s for s in document.sheets if s.title or s.name in ("Summary", COMBINED)]
    records = [{"sheet": s.name, **r} for s in wanted if s.name != "Ranks" for r in s.records()]
    sentences = (document.title, *document.findings, *document.warnings, *document.notes)
    records += [{"sheet": "Notes", "note": text} for text in sentences]
    columns = list(dict.fromkeys(column for record in records for column in record))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(record.get(column)) for column in columns] for record in records)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(cell: Cell) -> Cell:
    """Keep a spreadsheet from taking text for a formula."""
    if not isinstance(cell, str):
        return cell
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", printable(cell))
    return f"'{text}" if _FORMULA.match(text) else text


def to_json(document: Document) -> bytes:
    whole = {
        "kind": document.kind,
        "version": JSON_VERSION,
        **document.facts,
        "title": document.title,
        "findings": document.findings,
        "warnings": document.warnings,
        "notes": document.notes,
        "sheets": {s.name: s.records() for s in document.sheets if s.name != SAMPLE_KERNELS},
    }
    text = json.dumps(msgspec.to_builtins(whole), indent=2, allow_nan=False)
    return f"{text}\n".encode()
