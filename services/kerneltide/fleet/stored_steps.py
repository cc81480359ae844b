"""The part of the snapshot that the `step` and `stall` detectors keep. See stored.py for its rules.

These are plain values, which the functions in fleet/steps work on as they are.
"""

from msgspec import Struct, field

from kerneltide.slowdown.captured import Captured
from kerneltide.slowdown.explanation import StepProfile
from kerneltide.slowdown.sampled import Sampled


class Block(Struct, array_like=True, gc=False):
    """Consecutive steps: about 10 s of them from pulses, or those of one capture."""

    start_ns: int
    end_ns: int
    steps: int
    #: Mean step times: without long steps, with each cut to the least length of one, and of all.
    usual_ns: float
    capped_ns: float
    mean_ns: float


class Wander(Struct, array_like=True, gc=False):
    """A slowdown that came and went with no label changed."""

    level: float
    length_ns: int
    end_ns: int


class OperatorSize(Struct, array_like=True, gc=False):
    """An operator's calls in a step, and the mean logarithm of its inputs' sizes."""

    calls: float
    size: float
    #: Over how many captures these are means, and the sum of the sizes' squared deviations.
    captures: int = 1
    squares: float = 0.0


class Stall(Struct, array_like=True, gc=False):
    """What the long steps of one block cost."""

    time_ns: int
    #: The time that ordinary steps had taken by then, in all runs together.
    clock_ns: int
    lost_ns: int
    steps: int


class Stalls(Struct):
    clock_ns: int = 0
    recent: list[Stall] = []
    #: How many came before those, by size class.
    older: dict[int, int] = {}
    #: The samples of long steps, in normal times and since new stalls were suspected.
    before: Sampled = field(default_factory=Sampled)
    after: Sampled = field(default_factory=Sampled)
    #: What long steps cost in normal times.
    usual_lost_ns: int = 0
    #: The first of the suspected stalls, their typical size, and the time between two.
    onset: Stall | None = None
    size_ns: int = 0
    gap_ns: int = 0


class Load(Struct):
    """A baseline for steps that do the same work."""

    from_pulses: bool
    world_size: int
    model: str
    bucket: str
    shapes: dict[str, OperatorSize] = {}
    #: Captures that `shapes` was learnt from, and when the latest with these shapes began.
    captures: int = 0
    confirmed_ns: int = 0
    last_ms: int = 0
    baseline: list[Block] = []
    #: The baseline's medians, and the standard deviation of its blocks' logarithms.
    usual_ns: float = 0.0
    capped_ns: float = 0.0
    noise: float = 0.0
    recent: list[Block] = []
    #: Blocks since the job last started, and captures since this bucket last came.
    fresh: int = 0
    absent: int = 0
    #: Blocks since steps began to look slow, or 0.
    slow: int = 0
    before: StepProfile = field(default_factory=StepProfile)
    before_rounds: int = 0
    #: What has come since `after_ns`, the time from which steps have had their present length.
    after: StepProfile = field(default_factory=StepProfile)
    after_ns: int = 0
    after_blocks: int = 0
    #: Set from when steps are found slow until they recover, even across restarts.
    onset_ns: int = 0
    changed: str = ""
    #: The highest level of that slowdown, and the earlier ones that ended by themselves.
    peak: float = 0.0
    wanders: list[Wander] = []
    stalls: Stalls = field(default_factory=Stalls)


class Lead(Struct):
    """The process whose steps stand for the workload's."""

    host: str
    rank: int
    until_ms: int
    ongoing: bool = True
    #: The rest is of pulses only. The log time of its latest, and when it last wrote one itself.
    run: str = ""
    heard_ms: int = 0
    heard_ns: int = 0
    compile_ns: int = 0
    #: Its steps that are in no block yet.
    waiting_ns: list[int] = []
    after_profiled: bool = False
    not_captured: bool = False


class StepRound(Struct):
    """The latest round of captures, as the rank that waited least saw it."""

    round_id: str
    start_ns: int
    end_ns: int
    #: The first capture's id, host and rank.
    first: tuple[str, str, int]
    #: By load bucket.
    captured: dict[str, Captured] = {}
    rank: int = -1
    least_wait_ns: int = -1
    most_wait_ns: int = 0
    #: The lead's shapes, if they differ from its load's.
    new_shapes: dict[str, OperatorSize] = {}
    filed: bool = False


class Steps(Struct):
    #: The one that was used last comes last.
    loads: list[Load] = []
    lead: Lead | None = None
    round: StepRound | None = None
    #: The usual time between two rounds.
    interval_ns: int = 0
    #: Of the ranks of the present run.
    hosts: dict[int, str] = {}
    labels: dict[str, str] = {}
    #: (time, name, old value, new value), the latest last.
    changes: list[tuple[int, str, str, str]] = []
