"""What can be made to go wrong in the simulated job."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Fault:
    """In force on `ranks` (all of them if None) from `from_round` until before `until_round`."""

    ranks: tuple[int, ...] | None = None
    from_round: int = 0
    until_round: int | None = None

    def active(self, round_index: int) -> bool:
        ended = self.until_round is not None and round_index >= self.until_round
        return self.from_round <= round_index and not ended


@dataclass(frozen=True, kw_only=True)
class KernelDrift(Fault):
    """Kernels whose name `pattern` finds take `ratio` times as long, after a new release."""

    pattern: str = "flash_bwd"
    ratio: float = 1.25
    release: str = "v2"


@dataclass(frozen=True, kw_only=True)
class SlowGpu(Fault):
    """All computation takes `ratio` times as long."""

    ranks: tuple[int, ...] | None = (1,)
    ratio: float = 1.08


@dataclass(frozen=True, kw_only=True)
class Straggler(Fault):
    """The DataLoader takes `delay_ns` longer in every step, so the other ranks wait."""

    ranks: tuple[int, ...] | None = (1,)
    delay_ns: int = 8_000_000
