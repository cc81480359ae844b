"""The GPU models and formulas in force: the user's, and then the built-in ones. Imports no NumPy.

A measure is a function of the window alone, so these are set once for the process, as a command
starts. That is how `analyze`, its workers, the services and `replay` come to agree.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import msgspec

from kerneltide.measure.efficiency.cost import FAMILIES, Cost
from kerneltide.measure.efficiency.gpus import (
    BY_PROPERTIES,
    NAMELESS,
    PEAK_DTYPES,
    SLICE,
    GpuModel,
    built_in,
)
from kerneltide.measure.efficiency.inputs import ITEM_BYTES, Inputs, nbytes

#: In TFLOP/s and GB/s. They catch a figure in the wrong unit, and keep a rate inside 64 bits.
_LOWEST_PEAK, _HIGHEST_PEAK = 0.001, 1_000_000


class OperatorFormula(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    flops: str | int
    #: Without it, each tensor among the arguments counts once.
    bytes: str | int | None = None
    family: str = "other"
    #: Without it, the type of the first tensor.
    dtype: str = ""


class EfficiencyConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    gpus: tuple[GpuModel, ...] = ()
    operators: tuple[OperatorFormula, ...] = ()


class Settings:
    """Raises `ValueError`, with a sentence for the user, if the configuration is wrong."""

    def __init__(self, config: EfficiencyConfig) -> None:
        self.gpus = [(_checked_pattern(gpu), gpu) for gpu in config.gpus]
        self.formulas = {operator.name: _formula(operator) for operator in config.operators}


_in_force = Settings(EfficiencyConfig())


def use(config: EfficiencyConfig) -> None:
    global _in_force
    if config != EfficiencyConfig() or _in_force.gpus or _in_force.formulas:
        _in_force = Settings(config)


def in_force() -> Settings:
    """A new object after each change, so that it can be a part of a cache's key."""
    return _in_force


def gpu_model(name: str, capability: str = "", units: int = 0, memory: int = 0) -> GpuModel | None:
    """Look up the name that a trace or PyTorch gives a GPU, or else its `Device`'s properties."""
    return _gpu_model(_in_force, name.strip(), capability, units, memory)


@lru_cache(256)
def _gpu_model(
    settings: Settings, name: str, capability: str, units: int, memory: int
) -> GpuModel | None:
    names = [name]
    if name in NAMELESS:
        fits = (row for row in BY_PROPERTIES if row[:2] == (capability, units))
        names += [model for *_, gib, model in fits if 0 < memory <= gib * 2**30][:1]
    for pattern, gpu in settings.gpus:
        if any(map(pattern.search, names)):
            return gpu
    found = next((g for g in built_in() if re.search(g.match, names[-1], re.IGNORECASE)), None)
    whole = [count for _, count, _, model in BY_PROPERTIES if found and model == found.name]
    is_slice = re.search(SLICE, name) or (whole and 0 < units < whole[0])
    return None if is_slice else found


def _checked_pattern(gpu: GpuModel) -> re.Pattern[str]:
    about = f"GPU {gpu.name!r}"
    if not gpu.name:
        raise ValueError("a GPU's name is empty")
    if unknown := gpu.tflops.keys() - set(PEAK_DTYPES):
        raise ValueError(f"{about}: unknown type {min(unknown)!r}; use {', '.join(PEAK_DTYPES)}")
    for key, peak in [("gb_per_s", gpu.gb_per_s), *gpu.tflops.items()]:
        if not _LOWEST_PEAK <= peak <= _HIGHEST_PEAK:
            unit = "GB/s" if key == "gb_per_s" else "TFLOP/s"
            limits = f"from {_LOWEST_PEAK} to {_HIGHEST_PEAK:,} {unit}"
            raise ValueError(f"{about}: {key} must be {limits}, not {peak:g}")
    try:
        return re.compile(gpu.match or re.escape(gpu.name), re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{about}: bad pattern {gpu.match!r}: {error}") from None


def _formula(operator: OperatorFormula) -> Callable[[Inputs], Cost]:
    from kerneltide.measure.efficiency.expression import Expression, parse

    about = f"operator {operator.name!r}"
    if operator.family not in FAMILIES:
        raise ValueError(f"{about}: unknown family {operator.family!r}; use {', '.join(FAMILIES)}")
    if operator.dtype and operator.dtype not in (*PEAK_DTYPES, *ITEM_BYTES):
        raise ValueError(f"{about}: unknown dtype {operator.dtype!r}; use {', '.join(PEAK_DTYPES)}")

    def parsed(key: str, text: str | int) -> Expression:
        try:
            return parse(str(text))
        except ValueError as error:
            raise ValueError(f"{about}: in {key}: {error}") from None

    flops = parsed("flops", operator.flops)
    moved = None if operator.bytes is None else parsed("bytes", operator.bytes)

    def formula(args: Inputs) -> Cost:
        dtype = operator.dtype or args.tensors()[0].dtype
        size = moved(args) if moved else nbytes(args.tensors())
        return Cost(FAMILIES[operator.family], dtype, flops(args), size)

    return formula
