"""A document as one HTML file, with nothing to fetch, and no script but a flame graph's."""

from collections.abc import Sequence
from html import escape

from kerneltide.base.plain import printable, shortened
from kerneltide.measure.section import Cell, Column, Name, Section
from kerneltide.reports.document import COLORS, Chart, Document
from kerneltide.reports.renderers.flame_html import embedded
from kerneltide.reports.renderers.text_formats import in_reading_order

_OPEN_ROWS = 15
_MAX_ROWS = 2_000
_NAME_CHARACTERS = 1_000
_TONES = {"slower": "bad", "new": "bad", "faster": "good", "vanished": "good", "best": "good"}
_GATE_TONES = {"FAIL ": "bad", "PASS ": "good"}

_STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --text: #1c2330;
  --dim: #5d6878; --line: #e2e6ec; --bad: #b3263a; --good: #17734f; --warn: #fff5dc }
@media (prefers-color-scheme: dark) { :root { --page: #12161c; --card: #1b212a; --text: #e4e8ee;
  --dim: #9aa5b4; --line: #2d3642; --bad: #ff8c9a; --good: #5fd3a3; --warn: #3a3018 } }
body { margin: 0 auto; max-width: 1200px; padding: 24px 16px; background: var(--page);
  color: var(--text); font: 14px/1.5 system-ui, sans-serif }
h1 { font-size: 24px; margin: 0 0 12px; overflow-wrap: anywhere }
h2 { font-size: 15px; margin: 0 0 8px }
section { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 18px; margin-bottom: 14px; overflow-x: auto }
section p { margin: 3px 0; overflow-wrap: anywhere }
.findings { font-size: 16px } .warnings { background: var(--warn) }
.notes, th, summary, .legend { color: var(--dim) }
.bad { color: var(--bad); font-weight: 600 } .good { color: var(--good); font-weight: 600 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 4px 8px; border-bottom: 1px solid var(--line); text-align: right }
td { white-space: nowrap } th { font-weight: 600; font-size: 12px; vertical-align: bottom }
.text, .name { text-align: left }
td.name { width: 50%; min-width: 200px; max-width: 0; overflow: hidden; text-overflow: ellipsis;
  font: 12px ui-monospace, monospace }
td.name + td.name { width: 25% }
summary { cursor: pointer; padding: 6px 8px }
section:has(details:not([open])) .more { display: none }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px;
  border-radius: 2px }
.legend span { margin-right: 16px }
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr max-content; gap: 4px 12px;
  margin-top: 8px; align-items: center; font-size: 13px; font-variant-numeric: tabular-nums }
.bars span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; text-align: right }
.track { position: relative; height: 18px } .track i { position: absolute; height: 100% }
.track b { position: absolute; top: -2px; bottom: -2px; border-left: 1px solid var(--dim) }
"""


def to_html(document: Document) -> bytes:
    flame = embedded(document.flames)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline';"
        f' script-src {flame.script_source}">',
        f"<title>{_text(document.title)}</title><style>{flame.style}{_STYLE}</style></head><body>",
        f"<h1>{_text(document.title)}</h1>",
        _sentences("findings", document.headlines),
        _sentences("warnings", document.warnings),
        *map(_chart, document.charts),
        flame.sections,
        *map(_table, in_reading_order(document)),
        _sentences("notes", document.notes),
        "</body></html>\n",
    ]
    return "\n".join(parts).encode(errors="backslashreplace")


def _text(text: str) -> str:
    return escape(printable(text))


def _sentences(kind: str, texts: Sequence[str]) -> str:
    lines = "".join(f'<p class="{_GATE_TONES.get(t[:5], "")}">{_text(t)}</p>' for t in texts)
    return f'<section class="{kind}">{lines}</section>' if texts else ""


def _chart(chart: Chart) -> str:
    bars = list(zip(*chart.series.values(), strict=True))
    low_ms, high_ms = min(0, *map(sum, bars)), max(0, *map(sum, bars))
    scale = 100 / ((high_ms - low_ms) or 1)
    lines = []
    for category, values in zip(chart.categories, bars, strict=True):
        at_ms, blocks = min(sum(values), 0) - low_ms, []
        for name, value in zip(chart.series, values, strict=True):
            place = f"left:{at_ms * scale:.2f}%;width:{abs(value) * scale:.2f}%"
            style = f"{place};background:{COLORS[name]}"
            blocks += [f'<i style="{style}" title="{name}: {value:,.3f} ms"></i>'] * bool(value)
            at_ms += abs(value)
        blocks.append(f'<b style="left:{-low_ms * scale:.2f}%"></b>')
        lines.append(
            f'<span title="{_text(category)}">{_text(category)}</span>'
            f'<div class="track">{"".join(blocks)}</div><span>{sum(values):,.3f} ms</span>'
        )
    keys = [f'<span><i style="background:{COLORS[n]}"></i>{n}</span>' for n in chart.series]
    legend = f'<div class="legend">{"".join(keys)}</div>' if len(keys) > 1 else ""
    bars_html = f'<div class="bars">{"".join(lines)}</div>'
    return f"<section><h2>{_text(chart.title)}</h2>{legend}{bars_html}</section>"


def _table(sheet: Section) -> str:
    kinds = ["text" if isinstance(cell, str) else "" for cell in sheet.rows[0]]
    heads = zip(kinds, (column.head for column in sheet.columns), strict=True)
    lines = ["<tr>" + "".join(f'<th class="{k}">{_text(str(c))}</th>' for k, c in heads) + "</tr>"]
    rows = sheet.rows[:_MAX_ROWS]
    for at, row in enumerate(rows):
        cells = "".join(map(_cell, sheet.columns, row))
        lines.append(f'<tr class="{"more" * (at >= _OPEN_ROWS)}">{cells}</tr>')
    amount = "All" if len(rows) == len(sheet.rows) else f"The first {len(rows):,} of"
    more = f"<details><summary>{amount} {len(sheet.rows):,} rows</summary></details>"
    table = f"<table>{''.join(lines)}</table>{more * (len(rows) > _OPEN_ROWS)}"
    return f"<section><h2>{_text(sheet.title)}</h2>{table}</section>"


def _cell(column: Column, cell: Cell) -> str:
    text = escape(shortened(column.spelled(cell), _NAME_CHARACTERS))
    if isinstance(column, Name):
        return f'<td class="name" title="{text}">{text}</td>'
    if not isinstance(cell, str):
        return f"<td>{text}</td>"
    tone = _TONES.get(cell, "") if column.head == "status" else ""
    return f'<td class="text {tone}">{text}</td>'
