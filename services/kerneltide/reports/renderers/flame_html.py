"""The page's flame graph inside a document's HTML, which has no script otherwise."""

import base64
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import msgspec

from kerneltide.reports.document import Flame
from kerneltide.reports.page import assets

_SHOW = b"""
const dark = matchMedia("(prefers-color-scheme: dark)");
(dark.onchange = () => {
  document.documentElement.dataset.theme = dark.matches ? "dark" : "light";
  redrawAll();
})();
for (const place of document.querySelectorAll("[data-flame]")) {
  const { flame, label } = place.dataset;
  const bytes = Uint8Array.from(atob(flame), (character) => character.charCodeAt(0));
  const data = JSON.parse(new TextDecoder().decode(bytes));
  put(place, flameGraph({ id: label, label, tree: Array.isArray(data) ? flameTree(data) : data }));
}
"""
_STYLE = """
[hidden] { display: none } .muted { color: var(--dim) } .flame { display: grid }
.flame :is(input, button) { padding: 4px 10px; font: inherit }
ul.legend { display: flex; gap: 16px; margin: 0; padding: 0; list-style: none }
"""


class Embedded(NamedTuple):
    style: str
    sections: str
    #: What the content security policy must allow.
    script_source: str


def embedded(flames: Sequence[Flame]) -> Embedded:
    if not flames:
        return Embedded("", "", "'none'")
    script = assets.joined("js", "dom", "format", "parts", "flame-model", "flame") + _SHOW
    return Embedded(
        assets.joined("css", "theme", "timeline").decode() + _STYLE,
        "".join(map(_section, flames)) + f"<script>{script.decode()}</script>",
        assets.hash_source(script),
    )


def _section(flame: Flame) -> str:
    """In base64, no name from a trace can be taken for markup."""
    data, title = base64.b64encode(msgspec.json.encode(flame.data)).decode(), escape(flame.title)
    place = f'<div data-label="{title}" data-flame="{data}"></div>'
    return f"<section><h2>{title}</h2>{place}</section>"
