"""A document as an Excel workbook: the sheets as plain tables, and an overview with charts."""

import io
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import xlsxwriter

from kerneltide.base.plain import printable
from kerneltide.measure.section import Cell, Name, Section
from kerneltide.reports.document import COLORS, Chart, Document

_MAX_ROWS, _MAX_COLUMNS = 1_048_575, 16_384
# Excel counts a cell's 32,767 characters in UTF-16 units.
_MAX_CHARACTERS = 16_383
_ROW_PIXELS = 20
_OVERVIEW_CHARACTERS = 140
_CHART_DATA = "Chart_Data"
_STATUS_COLORS = {"slower": ("slower", "new", "Worse"), "faster": ("faster", "vanished", "Better")}


def to_xlsx(document: Document) -> bytes:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        # With a fixed date, equal input gives equal files.
        book.set_properties({"created": datetime(2000, 1, 1)})
        writer = _Writer(book)
        # Programs read the first sheet; people land on the active one.
        writer.table(document.sections[0])
        writer.overview(document)
        for sheet in document.sections[1:]:
            writer.table(sheet)
        writer.chart_data(document.charts)
    return buffer.getvalue()


class _Writer:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._head = book.add_format({"bold": True, "bottom": 1, "bg_color": "#e8edf4"})
        self._figures = {n: book.add_format({"num_format": "#,##0." + "0" * n}) for n in (1, 3)}
        # Marked as text, a name such as =cmd() stays text even after its cell is edited.
        self._quoted = book.add_format({"quote_prefix": True})
        self._tones = {t: book.add_format({"font_color": COLORS[t]}) for t in _STATUS_COLORS}

    def table(self, sheet: Section) -> None:
        page = self._book.add_worksheet(sheet.name)
        columns, rows = sheet.columns[:_MAX_COLUMNS], sheet.rows[:_MAX_ROWS]
        for at, column in enumerate(columns):
            self._write(page, 0, at, column.head, self._head)
            texts = [len(cell) for row in rows[:200] if isinstance(cell := row[at], str)]
            widest = 70 if isinstance(column, Name) else 40
            page.set_column(at, at, min(max(9, len(str(column.head)) + 2, *texts), widest) + 2)
            figure = self._figures[column.decimals]
            for number, row in enumerate(rows, 1):
                cell = row[at]
                style = figure if isinstance(cell, float) else None
                style = self._tone(cell) if column.head == "status" else style
                self._write(page, number, at, cell, style)
        page.freeze_panes(1, 0)
        if rows:
            page.autofilter(0, 0, len(rows), len(columns) - 1)

    def overview(self, document: Document) -> None:
        page = self._book.add_worksheet("Overview")
        page.activate()
        page.hide_gridlines(2)
        page.set_column(0, 0, _OVERVIEW_CHARACTERS)
        self._write(page, 0, 0, document.title, self._book.add_format({"bold": 1, "size": 16}))
        cut = [
            f"Sheet {sheet.name} is larger than Excel allows and was cut; JSON has all of it."
            for sheet in document.sections
            if len(sheet.rows) > _MAX_ROWS or len(sheet.columns) > _MAX_COLUMNS
        ]
        row = 1
        for texts, look in (
            *(
                part
                for first, *rest in document.paragraphs
                for part in (([first], {"bold": bool(rest)}), (rest, {"indent": 1}))
            ),
            ([*document.warnings, *cut], {"bg_color": "#fff5dc"}),
            (document.notes, {"font_color": "#5d6878"}),
        ):
            style = self._book.add_format({"text_wrap": True, "valign": "top", **look})
            for text in texts:
                page.set_row_pixels(
                    row, _ROW_PIXELS * min(1 + len(text) // _OVERVIEW_CHARACTERS, 9)
                )
                self._write(page, row, 0, text, style)
                row += 1
        first_row = 0
        for chart in document.charts:
            rows = len(chart.categories) + 7
            page.insert_chart(row + 1, 0, self._chart(chart, first_row, rows * _ROW_PIXELS))
            row += rows + 1
            first_row += len(chart.categories) + 2
        # LibreOffice takes a lone column to fit a page however wide it is, and cuts it off.
        page.set_column(1, 1, 1)
        page.print_area(0, 0, row, 1)
        page.fit_to_pages(1, 1)

    def chart_data(self, charts: Sequence[Chart]) -> None:
        page, row = self._book.add_worksheet(_CHART_DATA), 0
        page.set_column(0, 0, 60)
        for chart in charts:
            lines = zip(chart.categories, *chart.series.values(), strict=True)
            for line in [(chart.title, *chart.series), *lines, ()]:
                for at, cell in enumerate(line):
                    self._write(page, row, at, cell, None)
                row += 1

    def _chart(self, chart: Chart, first_row: int, height_pixels: int) -> Any:
        drawn = self._book.add_chart({"type": "bar", "subtype": "stacked"})
        top, bottom = first_row + 1, first_row + len(chart.categories)
        for at, name in enumerate(chart.series, 1):
            drawn.add_series(
                {
                    "name": name,
                    "categories": [_CHART_DATA, top, 0, bottom, 0],
                    "values": [_CHART_DATA, top, at, bottom, at],
                    "fill": {"color": COLORS[name]},
                    "gap": 40,
                }
            )
        drawn.set_title({"name": chart.title, "name_font": {"size": 12}})
        drawn.set_y_axis({"reverse": True, "label_position": "low", "interval_unit": 1})
        grid = {"visible": True, "line": {"color": "#e2e6ec"}}
        drawn.set_x_axis({"num_format": 'General" ms"', "major_gridlines": grid} | _zero_end(chart))
        drawn.set_legend({"position": "bottom", "none": len(chart.series) == 1})
        drawn.set_size({"width": 7 * _OVERVIEW_CHARACTERS, "height": height_pixels})
        return drawn

    def _tone(self, cell: Cell) -> Any:
        return next((self._tones[t] for t, words in _STATUS_COLORS.items() if cell in words), None)

    def _write(self, page: Any, row: int, column: int, cell: Cell, style: Any) -> None:
        if isinstance(cell, bool):
            page.write_boolean(row, column, cell, style)
        elif isinstance(cell, int | float):
            page.write_number(row, column, cell, style)
        elif cell:
            text = printable(cell[:_MAX_CHARACTERS]).encode(errors="backslashreplace").decode()
            text = text[:_MAX_CHARACTERS]
            # XlsxWriter would take text between these tags for its own markup.
            text += " " * (text.startswith("<r>") and text.endswith("</r>"))
            page.write_string(
                row, column, text, style or (self._quoted if text[0] in "=+-@" else None)
            )


def _zero_end(chart: Chart) -> dict[str, int]:
    """Left to itself, a spreadsheet starts the axis near the shortest bar, which magnifies gaps."""
    values = [value for series in chart.series.values() for value in series]
    if min(values, default=0) >= 0:
        return {"min": 0}
    return {"max": 0} if max(values) <= 0 else {}
