"""The ranked list of what to fix, added up over windows and put into words."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from kerneltide.base.plain import shortened
from kerneltide.measure.advice.registry import RULES
from kerneltide.measure.advice.rule import WORTH_FIXING, Case, Found, Rule
from kerneltide.measure.advice.rules.communication import COMMUNICATION
from kerneltide.measure.advice.table import Advice
from kerneltide.measure.savings import lone_comm_warning
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import Duration, Name, Section, Share
from kerneltide.measure.timeline import TIMELINE
from kerneltide.measure.totals import totals

_OWNERS_NAMED = 3
_OWNER_WIDTH = 160
#: An owner with less of an item's time is not named, and one with all but this has no share shown.
_MINOR = 0.05
#: From this share on, the list speaks of computation that the rules could not judge, and does not
#: call a GPU that is idle or communicating so long well used. Owners must have this much together.
_MUCH = 0.2


class Item(msgspec.Struct, frozen=True):
    rule: str
    title: str
    saved_ns: int
    #: Of the time, where 1 is all of it.
    saved_share: float
    evidence: str
    #: Empty if the trace has neither Python stacks nor annotations there.
    owner: str
    remedy: str
    #: The events that the rule found, their time, and what the fix would leave of it.
    count: int
    time_ns: int
    after_ns: int


def merge(tables: Sequence[Advice]) -> list[Item]:
    """A rule of a newer version has no words here, and is passed over."""
    table = Advice.concat(tables)
    span_ns, items = int(table.span_ns.sum()), []
    for rule in RULES:
        if span_ns and rule.name in table.strings:
            own = table.take(table.rule == table.strings.index(rule.name))
            if own.saved_ns.sum() >= rule.least_share * span_ns and own.count.any():
                items.append(_item(rule, own, span_ns))
    return sorted(items, key=lambda item: -item.saved_ns)


def _item(rule: Rule, own: Advice, span_ns: int) -> Item:
    cases = totals(
        [own.take(own.time_ns + own.count > 0)], Case, by=["subject", "owner", "function"]
    )
    sums = (own.time_ns, own.after_ns, own.count, own.size_bytes, own.host_ns)
    found = Found(cases, *(int(column.sum()) for column in sums))
    (evidence, remedy), saved_ns = rule.words(found), int(own.saved_ns.sum())
    said = evidence, _owners(found), remedy
    figures = found.count, found.time_ns, found.after_ns
    return Item(rule.name, rule.title, saved_ns, saved_ns / span_ns, *said, *figures)


def _owners(found: Found) -> str:
    """The modules with most of the time, each with the function that has most of its own."""
    functions: dict[str, Counter[str]] = {}
    for case in found.cases:
        if case.owner:
            functions.setdefault(case.owner, Counter())[case.function] += case.time_ns
    if sum(map(Counter.total, functions.values())) < _MUCH * found.time_ns:
        return ""
    texts = []
    for owner in sorted(functions, key=lambda name: -functions[name].total())[:_OWNERS_NAMED]:
        part = functions[owner].total() / max(found.time_ns, 1)
        ((function, _),) = functions[owner].most_common(1)
        # A module's own method is named after it.
        place = function if f"{function}.".startswith(f"{owner}.") else f"{owner}, in {function}"
        place = shortened(place if function else owner, _OWNER_WIDTH)
        if part >= _MINOR:
            texts.append(f"{part:.0%} " * (part < 1 - _MINOR) + place)
    return "; ".join(texts)


def remarks(scope: Scope) -> list[str]:
    """How to read the list, or why it is empty, and what the rules could not see."""
    table, items = Advice.concat(scope.parts(ADVICE.part)), scope[ADVICE]
    if not table.span_ns.any():
        return []
    least = f"{WORTH_FIXING:.0%} or more"
    if not scope.gpus:
        found = "" if items else f", and no stall of {least} was found"
        return [f"Without GPU events only the input pipeline is checked{found}."]
    texts, timeline = [], scope[TIMELINE]
    unseen = int(table.unseen_ns.sum()) / max(int(table.computation_ns.sum()), 1)
    if len(items) > 1:
        texts.append("Each gain is for that fix alone. They overlap, so they do not add up.")
    elif not items and timeline.computation_ns < (1 - _MUCH) * timeline.total_ns:
        texts.append(f"No rule has a fix that gains {least}. The findings say where the time goes.")
    elif not items and unseen >= 0.5:
        texts.append("This trace cannot tell. Record shapes, and for graphs give --graph-capture.")
    elif not items:
        texts.append(f"Nothing is worth fixing: no rule has a fix that gains {least}.")
    if any(item.rule == COMMUNICATION.name for item in items) and lone_comm_warning(scope):
        texts.append("Without the other ranks' traces, waiting for them counts as communication.")
    if unseen >= _MUCH:
        texts.append(
            f"{unseen:.0%} of the computation has no recorded operator or shapes, so it was not"
            " checked for attention, fusion or slow GEMMs."
        )
    return texts


def section(scope: Scope) -> Section:
    texts = [Name("problem"), Name("evidence"), Name("code"), Name("remedy")]
    rows = [
        (i.saved_ns, i.saved_share, i.title, i.evidence, i.owner, i.remedy) for i in scope[ADVICE]
    ]
    return Section(
        "What to fix", [Duration("gain"), Share("gain"), *texts], rows, notes=remarks(scope)
    )


ADVICE = Measure("advice", Advice, None, merge, section)
