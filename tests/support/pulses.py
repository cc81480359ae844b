"""Feeds simulated pulses to the fleet stage, as the live service would."""

from msgspec.structs import replace

from kerneltide.fleet import view
from kerneltide.fleet.core import Fleet


class Watch:
    """A fleet stage, and every finding that it has shown."""

    def __init__(self, fleet=None):
        self.fleet = fleet or Fleet()
        #: By id: the log time in seconds at which it first fired, and first was due as critical.
        self.fired_s, self.critical_s, self.seen = {}, {}, {}

    @property
    def now_s(self):
        return self.fleet.state.now_ms / 1000

    def feed(self, pulses, at_s=None):
        """`at_s` is their log time, if it is not their own."""
        for pulse in pulses:
            self.fleet.add_pulse(pulse, round(at_s * 1000) if at_s else pulse.time_ns // 10**6)
            self.look()
        return self

    def look(self, after_s=0):
        """The failures that a scrape would find."""
        now_s, found = self.now_s + after_s, []
        for workload in self.fleet.state.workloads.values():
            for alert in workload.detection.incidents.alerts(round(now_s * 1000)):
                lead = alert.findings[0]
                if alert.due and lead.kind in ("hang", "crash", "memory"):
                    found.append(lead)
                    self.seen[lead.id] = lead
                    self.fired_s.setdefault(lead.id, now_s)
                    if lead.severity == "page":
                        self.critical_s.setdefault(lead.id, now_s)
        return found

    def state(self, after_s=0):
        (workload,) = view.workloads([self.fleet], round((self.now_s + after_s) * 1000))
        return workload.state


def edited(pulses, ranks=None, **fields):
    """Change some ranks' fields. A value may be a function of the rank's pulse."""

    def edit(own):
        if ranks is not None and own.source.rank not in ranks:
            return own
        return replace(own, **{k: v(own) if callable(v) else v for k, v in fields.items()})

    return [replace(pulse, ranks=tuple(map(edit, pulse.ranks))) for pulse in pulses]


def without(pulses, ranks):
    kept = (
        pulse.only([at for at, own in enumerate(pulse.ranks) if own.source.rank not in ranks])
        for pulse in pulses
    )
    return [pulse for pulse in kept if pulse.ranks]
