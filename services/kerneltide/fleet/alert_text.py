"""What an incident's alert says. It follows the evidence, while the alert's labels stay fixed."""

from collections.abc import Sequence

from kerneltide.base.wording import counted, utc_text
from kerneltide.fleet.findings import FAILURES, SYMPTOMS, Finding, Place
from kerneltide.fleet.names import label, printable, rank_ranges, short_operator
from kerneltide.fleet.steps.wording import main_causes

#: A text is a label's value, and some stores refuse those over 2,048 bytes.
_MAX_BYTES = 1_000
#: How many hosts, other findings and runs of ranks a text names.
_NAMED = 4


def summary(findings: Sequence[Finding]) -> str:
    """What is wrong, and where. The incident's lead comes first in `findings`."""
    lead = findings[0]
    text = lead.text or lead.headline(digits=0)
    if not lead.text and lead.kind in ("kernel", "op"):
        alike = [each for each in findings if each.kind == lead.kind]
        where = f"on {_scope(_places(alike), lead.peer_count)}"
        if len(alike) == 1:
            text += f" {where}"
        else:
            many = counted(len(alike), "kernel" if lead.kind == "kernel" else "operator")
            text = f"{many} are slower {where}; the costliest, {lead.short_name}, by "
            text += f"{lead.ratio - 1:.0%}" + f" in {label(lead.module)}" * bool(lead.module)
    if lead.kind == "straggler" and (why := main_causes(lead.causes)):
        text += f". {why}."
    is_named = text.startswith((f"{lead.workload} ", f"{lead.workload}: "))
    return _bounded(text if is_named else f"{label(lead.workload)}: {text[:1].lower()}{text[1:]}")


def detail(findings: Sequence[Finding]) -> str:
    """The cost, the onset, the hosts and the incident's other findings."""
    lead, others = findings[0], findings[1:]
    since = utc_text(min(each.onset_ns for each in findings))
    places = _places(findings)
    hosts = sorted({place.host for place in places if place.host})
    facts = {
        "Operator": short_operator(lead.op) * (lead.kind == "kernel"),
        "Module": label(lead.module),
        "Changed then": label(next((each.changed for each in findings if each.changed), "")),
        "Hosts": _some([label(host) for host in hosts], ", "),
        "Ranks": _some(rank_ranges(place.rank for place in places).split(","), ","),
        "UUID": label(places[0].uuid) * (len(places) == 1),
        "Also": _some([each.headline(digits=0) for each in others], "; "),
    }
    first = f"Since {since}."
    if lead.kind not in FAILURES:
        first = f"It costs {cost(findings)}, since {since}."
    return _bounded(" ".join([first, *(f"{key}: {text}." for key, text in facts.items() if text)]))


def cost(findings: Sequence[Finding]) -> str:
    """What a slowdown's findings cost together. Steps' own times say it best, if they show it."""
    if symptoms := [each for each in findings if each.kind in SYMPTOMS]:
        return f"{sum(each.lost_share for each in symptoms):.0%} of {symptoms[0].share_of}"
    return f"{findings[0].incident_share:.1%} of {findings[0].share_of}"


def _places(findings: Sequence[Finding]) -> list[Place]:
    """A step finding names whole processes, so it would hide which GPUs are the reason."""
    reasons = [each for each in findings if each.kind not in SYMPTOMS]
    located = findings[:1] if findings[0].kind in SYMPTOMS else reasons
    return sorted({place for each in located for place in each.places})


def _scope(places: Sequence[Place], peer_count: int) -> str:
    hosts, count = {place.host for place in places}, len(places)
    among = f"{count:,} of " * (peer_count > 1 and peer_count >= count)
    text = among + counted(max(count, peer_count), "GPU" if places[0].device >= 0 else "rank")
    where = counted(len(hosts), "host") if len(hosts) > 1 else label(places[0].host)
    return text + f" ({where})" * bool(where)


def _some(names: Sequence[str], separator: str) -> str:
    more = len(names) - _NAMED
    return separator.join(names[:_NAMED]) + f" and {more:,} more" * (more > 0)


def _bounded(text: str) -> str:
    data = printable(text).encode()
    return data[:_MAX_BYTES].decode(errors="ignore") + "…" * (len(data) > _MAX_BYTES)
