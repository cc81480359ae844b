"""Keeps a ledger small: hours become days, small kernels go, and old days expire."""

import heapq

from kerneltide.fleet.usage.stored import Amounts, Day, Labels, Ledger, Period
from kerneltide.measure.totals import added

HOUR_NS = 3_600 * 10**9
DAY_NS = 24 * HOUR_NS
#: A judgement: after a longer silence, nothing says that a process held its GPUs throughout.
MAX_GAP_NS = 2 * HOUR_NS
#: The largest kernels that a day keeps while it is added to, and afterwards.
OPEN_KERNELS, _KEPT_KERNELS = 128, 32
#: Past this many, new periods are whole days without labels.
_MAX_PERIODS = 2_048
_DAY_MS = DAY_NS // 10**6
_HOURLY_MS, _SWEEP_MS = 2 * _DAY_MS, 1_800_000


def period_for(
    ledger: Ledger, key: tuple[int, str, Labels], from_ns: int, to_ns: int, heard_ms: int
) -> Period:
    """Find or make the period, and stretch it over these times."""
    if key not in ledger.periods and len(ledger.periods) >= _MAX_PERIODS:
        key = key[0] - key[0] % 24, key[1], ()
    if (period := ledger.periods.get(key)) is None:
        period = ledger.periods[key] = Period(from_ns, to_ns, heard_ms, Amounts())
    period.first_ns, period.last_ns = min(period.first_ns, from_ns), max(period.last_ns, to_ns)
    period.heard_ms = max(period.heard_ms, heard_ms)
    return period


def trim(day: Day, kept: int = OPEN_KERNELS, slack: int = 2) -> None:
    if len(day.kernels_s) > slack * kept:
        day.kernels_s = dict(heapq.nlargest(kept, day.kernels_s.items(), key=lambda item: item[1]))


def sweep(ledger: Ledger, usage_days: float, now_ms: int) -> None:
    if now_ms < ledger.swept_ms + _SWEEP_MS:
        return
    ledger.swept_ms = now_ms
    oldest_ms, silent_ms = now_ms - usage_days * _DAY_MS, now_ms - MAX_GAP_NS // 10**6
    for key, period in list(ledger.periods.items()):
        if period.heard_ms < oldest_ms:
            del ledger.periods[key]
        elif key[0] % 24 and period.heard_ms < now_ms - _HOURLY_MS:
            del ledger.periods[key]
            _add_to_its_day(ledger, key, period)
    ledger.days = {key: day for key, day in ledger.days.items() if day.heard_ms >= oldest_ms}
    for day in ledger.days.values():
        if day.heard_ms < silent_ms:
            trim(day, _KEPT_KERNELS, 1)
    ledger.holders = {key: h for key, h in ledger.holders.items() if h.heard_ms >= silent_ms}
    held = {uuid for holder in ledger.holders.values() for _, uuid in holder.gpus}
    for counted_ns in (ledger.gpu_until_ns, ledger.gpu_hung_ns):
        for uuid in counted_ns.keys() - held:
            del counted_ns[uuid]


def absorb(ledger: Ledger, dropped: Ledger, simulated: bool) -> None:
    """Keep the hours of a workload that the fleet stage lets go of, without its name."""
    ledger.pulse_ns = max(ledger.pulse_ns, dropped.pulse_ns)
    ledger.simulated |= simulated and bool(dropped.periods)
    for key, period in dropped.periods.items():
        _add_to_its_day(ledger, key, period)
    for number, own in dropped.days.items():
        day = ledger.days.setdefault(number, Day())
        day.heard_ms, day.sampled_s = max(day.heard_ms, own.heard_ms), day.sampled_s + own.sampled_s
        day.kernels_s, day.saved_s = (
            added(day.kernels_s, own.kernels_s),
            added(day.saved_s, own.saved_s),
        )
        trim(day)


def _add_to_its_day(ledger: Ledger, key: tuple[int, str, Labels], period: Period) -> None:
    hour, model, labels = key
    times = period.first_ns, period.last_ns, period.heard_ms
    period_for(ledger, (hour - hour % 24, model, labels), *times).amounts.add(period.amounts)
