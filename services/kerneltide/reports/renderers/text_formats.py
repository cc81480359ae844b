"""A document as Markdown, CSV and JSON."""

import csv
import io
import json
import re

import msgspec

from kerneltide.analysis.compare.workbooks import COMBINED, SAMPLE_KERNELS
from kerneltide.base.plain import printable, shortened
from kerneltide.measure.section import Cell, Section
from kerneltide.reports.document import Document

JSON_VERSION = 1
_MARKDOWN_ROWS = 25
_MARKDOWN_NAME = 120
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # noqa: RUF001
# A spreadsheet that splits on semicolons would start a cell after one.
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[\s\"]*[=+\-@])")


def in_reading_order(document: Document) -> list[Section]:
    """The sheets that people read, those that a terminal shows first."""
    titled = [sheet for sheet in document.sections if sheet.title and sheet.rows]
    return sorted(titled, key=lambda sheet: not sheet.brief)


def to_markdown(document: Document) -> bytes:
    lines = [f"# {_escaped(document.title)}", ""]
    lines += [f"- {_escaped(text)}" for text in document.headlines]
    lines += [f"- **Warning:** {_escaped(text)}" for text in document.warnings]
    for sheet in in_reading_order(document):
        rows = sheet.rows[: _MARKDOWN_ROWS if sheet.ranked else None]
        columns, heads = sheet.columns, [str(column.head) for column in sheet.columns]
        rule = [":--" if isinstance(cell, str) else "--:" for cell in rows[0]]
        cells = [
            [shortened(c.spelled(cell), _MARKDOWN_NAME) for c, cell in zip(columns, r, strict=True)]
            for r in rows
        ]
        head, *body = ([_escaped(cell) for cell in row] for row in (heads, *cells))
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
    wanted = [s for s in document.sections if s.title or s.name in ("Summary", COMBINED)]
    records = [{"sheet": s.name, **r} for s in wanted if s.name != "Ranks" for r in s.records()]
    sentences = (document.title, *document.headlines, *document.warnings, *document.notes)
    records += [{"sheet": "Notes", "note": text} for text in sentences]
    columns = list(dict.fromkeys(column for record in records for column in record))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(inert, columns))
    writer.writerows([inert(record.get(column)) for column in columns] for record in records)
    return text.getvalue().encode(errors="backslashreplace")


def inert(cell: Cell) -> Cell:
    """Keep a spreadsheet from taking text for a formula."""
    if not isinstance(cell, str):
        return cell
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", printable(cell))
    return f"'{text}" if _FORMULA.match(text) else text


def to_json(document: Document) -> bytes:
    # A sheet is left out where the facts hold the same, under its name.
    sheets = [s for s in document.sections if s.name.lower() not in document.facts]
    whole = {
        "kind": document.kind,
        "version": JSON_VERSION,
        **document.facts,
        "title": document.title,
        "findings": document.findings,
        "warnings": document.warnings,
        "notes": document.notes,
        "sheets": {s.name: s.records() for s in sheets if s.name != SAMPLE_KERNELS},
    }
    text = json.dumps(msgspec.to_builtins(whole), indent=2, allow_nan=False)
    return f"{text}\n".encode()
