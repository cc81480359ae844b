"""Where the GPU hours go, worked out as `kerneltide usage` does."""

from collections.abc import Callable

from kerneltide.measure.advice.rule import WORTH_FIXING
from monitoring.dashboards.panels import Json, dashboard, lines, stat, table, text_variable
from monitoring.promql import WORKLOAD, grown

_RANGE = "$__range"
_MODEL = f"{WORKLOAD}, model"
_SHARES = "Hours come from wall time, and their split from captures."
_KINDS = {
    "Computation": "computation",
    "Exposed communication": "exposed_comm",
    "Exposed copies": "exposed_memcpy",
    "Idle": "idle",
}
#: Sums a query, which is by workload and perhaps by model, into the rows of one table.
_Summed = Callable[[str], str]


def _seconds(name: str, by: str, selector: str = "") -> str:
    return f"sum by ({by}) {grown(f'kerneltide_{name}_seconds_total{selector}', _RANGE)}"


def _hours(name: str, by: str) -> str:
    return f"{_seconds(name, by)} / 3600"


def _working(by: str) -> str:
    return f"clamp_min({_hours('usage_gpu', by)} - {_hours('usage_hung', by)}, 0)"


def _part(name: str, by: str, selector: str = "") -> str:
    """The hours that are not hung, times a share of the captures."""
    share = f"{_seconds(name, by, selector)} / ({_seconds('usage_sampled', by)} > 0)"
    return f"{_working(by)} * {share}"


def _cost() -> str:
    price = f"max by ({_MODEL}) (last_over_time(kerneltide_usage_gpu_hour_price[{_RANGE}]))"
    return f"{_hours('usage_gpu', _MODEL)} * {price}"


def _split(title: str, description: str, labels: list[str], summed: _Summed, by: str) -> Json:
    hours = _hours("usage_gpu", by)
    queries = {
        "GPU hours": hours,
        **{head: _part("usage_sampled", by, f'{{kind="{kind}"}}') for head, kind in _KINDS.items()},
        "Hung": _hours("usage_hung", by),
        "Unknown": f"{_working(by)} unless {_seconds('usage_sampled', by)} > 0",
        "Cost": _cost(),
    }
    columns = {head: ("short", summed(query)) for head, query in queries.items()}
    rated = summed(f"{hours} and {_seconds('usage_at_peak', by)}")
    columns["FLOP/s utilisation"] = (
        "percentunit",
        f"{summed(_part('usage_at_peak', by))} / ({rated} > 0)",
    )
    if by == WORKLOAD:
        captured = summed(_hours("gpu_captured", by))
        columns["Captured"] = "percentunit", f"{captured} / ({summed(hours)} > 0)"
    return table(title, f"{_SHARES} {description}".strip(), labels, columns)


def _by_info(name: str, by: str) -> _Summed:
    """Join a label of `workload_info`, with the value that it had last in the range."""
    info = "kerneltide_workload_info"
    seen = f"timestamp({info}) or max_over_time(timestamp({info})[{_RANGE}:5m])"
    joined = f"* on ({WORKLOAD}) group_left ({name}) sgn(topk by ({WORKLOAD}) (1, {seen}))"
    return lambda query: f"sum by ({by}) (({query}) {joined})"


def _worth(title: str, description: str, label: str, part: str, least: float) -> Json:
    """Each name's share of a workload's time, times that workload's hours."""
    of_workload = f"on ({WORKLOAD}) group_left ()"
    named = _seconds(part, f"{WORKLOAD}, {label}", f'{{{label}!="other"}}')
    share = f"{named} / {of_workload} ({_seconds('usage_sampled', WORKLOAD)} > 0) >= {least}"
    hours = f"topk(20, sum by ({label}) (({share}) * {of_workload} {_working(WORKLOAD)}))"
    return table(title, description, [label], {"GPU hours": ("short", hours)})


def _totals() -> list[Json]:
    totals = {
        "GPU hours": ("Wall time for which jobs held GPUs.", _hours("usage_gpu", WORKLOAD)),
        "Idle hours": (_SHARES, _part("usage_sampled", WORKLOAD, '{kind="idle"}')),
        "Hung hours": ("From a hung job's last progress.", _hours("usage_hung", WORKLOAD)),
        "Cost": ("Of the models that have a price in [prices].", _cost()),
    }
    return [stat(title, text, "short", f"sum({query})") for title, (text, query) in totals.items()]


def build(page_url: str) -> Json:
    held = "sum by (workload) (rate(kerneltide_usage_gpu_seconds_total[$__rate_interval]))"
    last = "A workload counts under the value that it had last."
    by_workload = _by_info("simulated", "workload, simulated")
    gains, top = "Simulated gains, which overlap.", "Among each workload's top kernels."
    rows = [
        _totals(),
        [lines("GPUs in use", "By workload.", "short", {"{{workload}}": held}, stacked=True)],
        [_split("By label", last, ["$label"], _by_info("$label", "$label"), WORKLOAD)],
        [_split("By workload", "", ["workload", "simulated"], by_workload, WORKLOAD)],
        [_split("By model", "", ["model"], lambda query: f"sum by (model) ({query})", _MODEL)],
        [
            _worth("Fixes worth most", gains, "rule", "usage_advice", WORTH_FIXING),
            _worth("Kernels with the most hours", top, "kernel", "usage_kernel", 0),
        ],
    ]
    label = text_variable("label", "One of the labels that the [metrics] table chooses.", "team")
    # Each query reads the whole range, so the dashboard does not refresh by itself.
    week = {"time": {"from": "now-7d", "to": "now"}, "refresh": ""}
    return dashboard("usage", [label], rows, page_url) | week
