"""The price of a GPU hour, by model. Imports no NumPy."""

import math
import re
from collections.abc import Iterable, Mapping

from kerneltide.base.errors import InputError

_WORD = re.compile(r"[^\W_]+")


def price_of(model: str, prices: Mapping[str, float]) -> float | None:
    """A name fits a model that has all its words, in any case. The name with the most wins."""
    has = _words(model)
    fitting = [name for name in reversed(list(prices)) if _words(name) <= has]
    return prices[max(fitting, key=lambda name: len(_words(name)))] if fitting else None


def parse_prices(texts: Iterable[str]) -> dict[str, float]:
    prices = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        try:
            prices[name.strip()] = float(number.strip(" $€£"))
        except ValueError:
            raise InputError(
                f"--price takes MODEL=PRICE, such as H100=2.50, not {text!r}"
            ) from None
    return prices


def check_prices(prices: Mapping[str, float]) -> None:
    for name, price in prices.items():
        if not _words(name):
            raise InputError(f"a price needs a model's name, as in H100=2.50, and not {name!r}")
        if not 0 <= price < math.inf:
            raise InputError(f"the price of {name} must be 0 or more, not {price}")


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
