"""What the fleet stage keeps of a workload's usage. These types are a part of its snapshot.

A new field needs a default and goes at the end, since rows are stored by position.
"""

from msgspec import Struct, field

#: Names and values of the chosen labels, in the order in which they were chosen.
Labels = tuple[tuple[str, str], ...]


class Amounts(Struct, array_like=True, gc=False):
    """Seconds, summed over GPUs."""

    wall_s: float = 0.0
    hung_s: float = 0.0
    captured_s: float = 0.0
    #: The rest are from captures, each scaled up to the wall time that it stands for.
    computation_s: float = 0.0
    exposed_comm_s: float = 0.0
    exposed_memcpy_s: float = 0.0
    idle_s: float = 0.0
    #: As in `utilization.Usage`: the matrix work's time at the peak, and the durations of the
    #: kernels that compute, with the part of them that has a formula and a peak.
    at_peak_s: float = 0.0
    kernels_s: float = 0.0
    covered_s: float = 0.0

    @property
    def sampled_s(self) -> float:
        return self.computation_s + self.exposed_comm_s + self.exposed_memcpy_s + self.idle_s

    def add(self, other: "Amounts", times: float = 1.0) -> None:
        for name in self.__struct_fields__:
            if amount := getattr(other, name):
                setattr(self, name, getattr(self, name) + amount * times)


class Period(Struct, array_like=True, gc=False):
    """The part of an hour, or later of a day, in which some of a workload's GPUs were in use."""

    first_ns: int
    last_ns: int
    #: Log time of the latest addition.
    heard_ms: int
    amounts: Amounts


class Day(Struct, array_like=True):
    """A day's captures, scaled as in `Amounts`: all their time, and parts of it by name."""

    heard_ms: int = 0
    sampled_s: float = 0.0
    kernels_s: dict[str, float] = {}
    #: By rule of advice, the gain of its fix.
    saved_s: dict[str, float] = {}


class Holder(Struct, array_like=True, gc=False):
    """A process that holds GPUs. Times in ns are on its own clock."""

    #: Its wall time is counted up to here, and its hung time up to the second.
    until_ns: int
    hung_ns: int
    #: Its captures stand for the time up to here, and the latest one for `weight_ns` of it.
    sampled_ns: int
    weight_ns: int = 0
    heard_ms: int = 0
    #: Each GPU's model and UUID, either of which may be empty.
    gpus: tuple[tuple[str, str], ...] = ()
    ongoing: bool = False
    ended: bool = False


class Ledger(Struct):
    #: By the hour or day in which they end, in hours since 1970; the GPUs' model; and the labels.
    periods: dict[tuple[int, str, Labels], Period] = {}
    #: By days since 1970.
    days: dict[int, Day] = {}
    #: By host, rank and pid.
    holders: dict[tuple[str, int, int], Holder] = {}
    #: By UUID, up to when a GPU is counted, so that ranks which share one count it once.
    gpu_until_ns: dict[str, int] = {}
    gpu_hung_ns: dict[str, int] = {}
    #: The end of the latest pulse, and the model in the latest capture.
    pulse_ns: int = 0
    model: str = ""
    #: The workload's chosen labels, and the log time at which a process last had just these.
    labels: Labels = field(default_factory=tuple)
    labels_ms: int = 0
    swept_ms: int = 0
    #: Only of the ledger that holds dropped workloads: whether any of them was simulated.
    simulated: bool = False

    @property
    def nbytes(self) -> int:
        """About what it takes in memory once its processes have expired."""
        kernels = sum(len(day.kernels_s) for day in self.days.values())
        return 600 * (1 + len(self.periods) + len(self.days)) + 100 * kernels
