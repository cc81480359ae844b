"""Prints a query's answer as a table, as CSV or as JSON."""

import csv
import json
import math
from decimal import Decimal
from itertools import islice
from typing import Any, TextIO

from kerneltide.base.plain import printable, shortened
from kerneltide.reports.renderers.text_formats import inert
from kerneltide.tables.sql import Answer

#: A table for people is laid out in memory. CSV and JSON have every row.
MAX_TEXT_ROWS = 1_000
_NARROWEST = 24


def write_text(answer: Answer, out: TextIO, width: int) -> None:
    """Numbers are right-aligned. The widest texts are cut until the table fits."""
    rows = list(islice(answer.rows, MAX_TEXT_ROWS))
    lines = [[printable(_text(cell, "NULL")) for cell in row] for row in (answer.names, *rows)]
    places = range(len(answer.names))
    is_number = [any(isinstance(row[at], int | float | Decimal) for row in rows) for at in places]
    widths = [max(len(line[at]) for line in lines) for at in places]
    most = min(max(widths, default=0), width)
    while most > _NARROWEST and sum(min(each, most) + 2 for each in widths) - 2 > width:
        most -= 1
    widths = [
        each if whole else min(each, most) for each, whole in zip(widths, is_number, strict=True)
    ]
    for line in lines if answer.names else ():
        cells = (
            cell.rjust(room) if right else shortened(cell, room).ljust(room)
            for cell, room, right in zip(line, widths, is_number, strict=True)
        )
        print("  ".join(cells).rstrip(), file=out)
    if next(answer.rows, None) is not None:
        print(f"The first {MAX_TEXT_ROWS:,} rows; --format csv and json have all.", file=out)


def write_csv(answer: Answer, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(inert, answer.names))
    for row in answer.rows:
        writer.writerow(
            cell if isinstance(cell, int | float | Decimal) else inert(_text(cell, ""))
            for cell in row
        )


def write_json(answer: Answer, out: TextIO) -> None:
    """A list of objects, one on each line. A name that repeats gets a number."""
    names: dict[str, None] = {}
    for position, name in enumerate(answer.names, 1):
        names[f"{name}_{position}" if name in names else name] = None
    separator = "[\n"
    for row in answer.rows:
        out.write(separator + json.dumps(dict(zip(names, map(_plain, row), strict=False))))
        separator = ",\n"
    out.write("[]\n" if separator == "[\n" else "\n]\n")


def _text(cell: object, null: str) -> str:
    if isinstance(cell, list | tuple | dict):
        return json.dumps(_plain(cell), ensure_ascii=False)
    return null if cell is None else str(cell)


def _plain(cell: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(cell, Decimal):
        return int(cell) if cell == int(cell) else float(cell)
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    return cell if cell is None or isinstance(cell, int | str) else str(cell)
