"""What users tell the fleet stage. It travels on `summaries`, keyed by workload."""

import msgspec


class AcceptBaseline(msgspec.Struct, frozen=True, kw_only=True):
    """Take the workload's present speed as normal, so that its baseline is learnt afresh."""

    workload: str
    #: A kernel or operator, by its full or short name; empty for all of them.
    name: str = ""
    #: Tells one request from a repeat of it.
    id: str
    reason: str = ""
