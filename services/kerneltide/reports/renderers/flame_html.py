"""The page's flame graph inside a document's HTML, which has no script otherwise."""

import base64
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
const place = document.getElementById("flame");
const bytes = Uint8Array.from(atob(place.dataset.tree), (character) => character.charCodeAt(0));
const tree = JSON.parse(new TextDecoder().decode(bytes));
put(place, flameGraph({ id: "flame", label: place.dataset.label, tree }));
"""
_STYLE = """
[hidden] { display: none } .muted { color: var(--dim) } .flame { display: grid }
.flame :is(input, button) { padding: 4px 10px; font: inherit }
ul.legend { display: flex; gap: 16px; margin: 0; padding: 0; list-style: none }
"""


class Embedded(NamedTuple):
    style: str
    section: str
    #: What the content security policy must allow.
    script_source: str


def embedded(flame: Flame) -> Embedded:
    script = assets.joined("js", "dom", "format", "parts", "flame-model", "flame") + _SHOW
    # In base64, no name from a trace can be taken for markup.
    tree, title = base64.b64encode(msgspec.json.encode(flame.tree)).decode(), escape(flame.title)
    return Embedded(
        assets.joined("css", "theme", "timeline").decode() + _STYLE,
        f'<section><h2>{title}</h2><div id="flame" data-label="{title}" data-tree="{tree}"></div>'
        f"<script>{script.decode()}</script></section>",
        assets.hash_source(script),
    )
