"""How close workloads come to what their GPUs can do."""

from monitoring.dashboards.panels import Json, lines, per, table, total

_UTILISATION = (
    "Utilisation is the time that GEMMs, attention and convolutions would take at the GPU's peak, "
    "over captured GPU time. Covered is the share of the computation whose formula and peak are "
    "known: where it is low, utilisation is too low as well."
)


def _ratio(part: str, whole: str, selector: str = "", by: str = "") -> str:
    return per(*(total(f"kerneltide_{name}_total{selector}", by) for name in (part, whole)), by)


def _shares(selector: str = "", by: str = "") -> dict[str, str]:
    return {
        "utilisation": _ratio("flops_at_peak_seconds", "gpu_captured_seconds", selector, by),
        "covered": _ratio("computation_covered_seconds", "computation_seconds", selector, by),
    }


def workload_row(selector: str) -> list[Json]:
    of_roofline = _ratio("family_roofline_seconds", "family_time_seconds", selector, "family")
    return [
        lines("FLOP/s utilisation", _UTILISATION, "percentunit", _shares(selector)),
        lines(
            "Share of the roofline",
            "The least time that the GPU allows for a family of operators, over the time taken.",
            "percentunit",
            {"{{family}}": of_roofline},
        ),
    ]


def fleet_table() -> Json:
    columns = {name.capitalize(): ("percentunit", q) for name, q in _shares(by="workload").items()}
    rate = _ratio("flops", "gpu_captured_seconds", by="workload")
    return table(
        "FLOP/s utilisation", _UTILISATION, ["workload"], columns | {"Each GPU": ("flops", rate)}
    )
