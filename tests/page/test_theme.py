"""Text stays readable in both themes."""

import re

import pytest

from kerneltide.reports.page import assets

BACKGROUNDS = ("page", "card", "sunken", "warn-soft")
PAIRS = [
    *((ink, paper) for ink in ("text", "muted", "accent", "bad") for paper in BACKGROUNDS),
    *((tone, f"{tone}-soft") for tone in ("accent", "bad", "warn", "good", "simulated")),
    *(("text", f"event-{kind}") for kind in ("op", "annotation", "call", "launch", "wait")),
    *(("text", f"flame-{change}") for change in ("slower", "same", "faster")),
    *(("on-gpu", kind) for kind in ("computation", "comm", "memcpy")),
    ("on-accent", "accent"),
    ("muted", "grid"),
]


def luminance(colour):
    channels = [value / 255 for value in bytes.fromhex(colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("theme", [0, 1], ids=["light", "dark"])
def test_contrast_meets_wcag_aa(theme):
    block = re.findall(r":root[^{]*\{([^}]*)\}", assets.style().decode())[theme]
    levels = {name: luminance(c) + 0.05 for name, c in re.findall(r"--([\w-]+): #(\w{6})", block)}
    ratios = {(a, b): max(levels[a] / levels[b], levels[b] / levels[a]) for a, b in PAIRS}
    assert {pair: ratio for pair, ratio in ratios.items() if ratio < 4.5} == {}
