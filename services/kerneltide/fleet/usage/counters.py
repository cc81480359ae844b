"""A workload's usage and tokens since this process took it over, as samples of metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from kerneltide.events.summary import Summary
from kerneltide.fleet.names import short_kernel
from kerneltide.fleet.top import TopCounters
from kerneltide.fleet.usage.meter import Meter
from kerneltide.fleet.usage.prices import price_of
from kerneltide.fleet.usage.stored import Amounts
from kerneltide.measure.inference import INFERENCE, PHASES
from kerneltide.measure.timeline import TIME_KINDS

#: Models with series of their own in one workload. The rest count as an unknown model.
_MAX_MODELS = 8
_NS = 1e9


class UsageCounters:
    def __init__(self, top_kernels: int) -> None:
        self._kernels_us = TopCounters(top_kernels, short_kernel)
        self._by_model: dict[str, Amounts] = {}
        self._saved_s: dict[str, float] = {}
        self._by_phase: Counter[tuple[str, str]] = Counter()

    def add(self, meter: Meter) -> None:
        for model, amounts in meter.by_model.items():
            has_room = model in self._by_model or len(self._by_model) < _MAX_MODELS
            self._by_model.setdefault(model if has_room else "", Amounts()).add(amounts)
        for rule, seconds in meter.saved_s.items():
            self._saved_s[rule] = self._saved_s.get(rule, 0) + seconds

    def add_summary(self, summary: Summary, meter: Meter) -> None:
        self.add(meter)
        if meter.scale:
            times_us = (summary.kernels.total_ns * (meter.scale * 1e6)).astype(np.int64)
            self._kernels_us.add(summary.kernels, summary.kernels.name, times_us)
        if not summary.capture.agent_stacks:
            self._add_steps(summary)

    def kernel_seconds(self) -> list[tuple[str, float]]:
        return [(name, time_us / 1e6) for name, time_us in self._kernels_us.items()]

    def _add_steps(self, summary: Summary) -> None:
        table = INFERENCE.part(summary)
        for row, phase in enumerate(table.text(table.phase)):
            for name in ("steps", "time_ns", "tokens", "counted_ns") if phase in PHASES else ():
                self._by_phase[phase, name] += max(getattr(table, name).item(row), 0)

    def samples(self, prices: Mapping[str, float]) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Their labels are those that follow the workload."""
        for model, amounts in self._by_model.items():
            yield "usage_gpu_seconds_total", (model,), amounts.wall_s
            yield "usage_hung_seconds_total", (model,), amounts.hung_s
            for kind in TIME_KINDS if amounts.sampled_s else ():
                yield "usage_sampled_seconds_total", (model, kind), getattr(amounts, f"{kind}_s")
            if amounts.covered_s:
                yield "usage_at_peak_seconds_total", (model,), amounts.at_peak_s
            if (price := price_of(model, prices)) is not None:
                yield "usage_gpu_hour_price", (model,), price
        for rule, seconds in self._saved_s.items():
            yield "usage_advice_seconds_total", (rule,), seconds
        for phase in PHASES:
            if steps := self._by_phase[phase, "steps"]:
                yield "inference_steps_total", (phase,), steps
                yield (
                    "inference_step_seconds_total",
                    (phase,),
                    self._by_phase[phase, "time_ns"] / _NS,
                )
            if counted_ns := self._by_phase[phase, "counted_ns"]:
                yield "inference_tokens_total", (phase,), self._by_phase[phase, "tokens"]
                yield "inference_token_seconds_total", (phase,), counted_ns / _NS
