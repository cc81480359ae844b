"""Reads the parameters of the page's API, and refuses bad ones."""

import math
import re
from collections.abc import Mapping
from typing import cast, get_args

from kerneltide.serve.page_log import Refusal
from kerneltide.simulator.what_if import MAX_FACTOR, Rule, Target

Query = Mapping[str, str]


def literal_rule(query: Query) -> Rule:
    """Take a whole or short name, and no pattern: one could keep the service busy for ever."""
    target, name = text_of(query, "target"), query.get("name", "")
    if target not in get_args(Target):
        raise Refusal(400, f"The target must be one of {', '.join(get_args(Target))}.")
    if not name and target in ("kernel", "op"):
        raise Refusal(400, "The parameter 'name' is missing.")
    try:
        factor = float(text_of(query, "factor"))
    except ValueError:
        factor = math.nan
    if not 0 <= factor <= MAX_FACTOR:
        raise Refusal(400, f"The factor must be a number from 0 to {MAX_FACTOR}.")
    pattern = re.compile(rf"\A{re.escape(name)}\Z") if name else None
    return Rule(cast(Target, target), pattern, factor, repr(name) if name else "The change", name)


def text_of(query: Query, name: str) -> str:
    if not query.get(name):
        raise Refusal(400, f"The parameter {name!r} is missing.")
    return query[name]


def integer_of(query: Query, name: str) -> int | None:
    if name not in query:
        return None
    if not re.fullmatch(r"-?[0-9]{1,18}", query[name]):
        raise Refusal(400, f"The parameter {name!r} must be a whole number.")
    return int(query[name])
