"""The types of the fleet stage's snapshot. With stored_steps.py and usage/stored.py, its format.

Most mirror a working class, which documents the fields, and are filled from its attributes of
the same names. If you rename such an attribute, rename it here too and keep the stored name with
`field(name=...)`. A new field needs a default, so that older snapshots open. A `Row` is stored by
position, so add fields only at its end.
"""

import numpy as np
from msgspec import Struct, field

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.pulse import Ending
from kerneltide.fleet.stored_steps import Steps
from kerneltide.fleet.usage.stored import Ledger as Usage

#: A kind, and what tells one incident or test from others of that kind.
Key = tuple[str, str]


class Row(Struct, array_like=True, gc=False):
    pass


# These are plain values, which the working classes hold as they are.


class Impact(Row):
    """What a finding costs in one place, and when that place counts as gone if it is silent."""

    ratio: float
    lost_share: float
    step_ns: int
    until_ms: int


class Alarm(Row):
    """A test that is failing on one GPU: by how much, and for how many captures."""

    incident: Key
    effect: float
    captures: int
    #: Sure enough to wake someone, allowing for all the GPUs that are being tested.
    sure: bool = False
    #: Captures in a row in which the kernel has not run.
    absent: int = 0


class RoundResult(Row):
    """Who kept the others waiting in one round, or -1, and for what share of the time."""

    start_ns: int
    rank: int
    share: float
    #: Where several were late together: all of them, of which `rank` is the lowest.
    together: str = ""


class SeenWindows(Row):
    """All of a capture's windows below `through` have been counted, and those in `beyond`."""

    first_seen_ms: int
    through: int = 0
    beyond: tuple[int, ...] = ()


class SeenPulse(Row):
    """The latest pulse of a process, and the log time at which it came."""

    number: int
    end_ns: int
    last_ms: int


class Group(Row):
    """As `GroupProgress` in a pulse."""

    group: str
    entered: int
    completed: int
    name: str


class Floors(Row):
    """The least memory in use in each of the last few stretches of time, and what was free then."""

    used_bytes: list[int] = []
    free_bytes: list[int] = []
    #: The stretch under way: its number, whether it was seen from its start, and its floor so far.
    stretch: int = 0
    whole: bool = False
    least_bytes: int = 0
    least_free_bytes: int = 0
    #: Growth up to here has been seen before, and was freed again.
    given_back_bytes: int = 0


class Growth(Row):
    #: For each scale of time; the scale at which it grows steadily, or -1; and since when.
    floors: list[Floors]
    scale: int = -1
    since_ns: int = 0
    reported: bool = False


class Process(Row):
    """What is kept of a process's pulses. Times in ms are log times, and those in ns its own."""

    host: str
    rank: int
    first_ms: int
    began_ns: int
    end_ns: int
    heard_ms: int = 0
    world_size: int = 0
    serving: bool = False
    paused: bool = False
    silent: str = ""
    #: The `how` of its ending.
    ended: str = ""
    steps: int = 0
    step_ms: int = 0
    since_step_ns: int = 0
    usual_step_ns: int = 0
    collectives: int = 0
    io_bytes: int = 0
    gc_ns: int = 0
    compile_ns: int = 0
    #: The time since its last progress, and what it has read and written in that time.
    quiet_ns: int = 0
    quiet_bytes: int = 0
    #: The longest quiet time that has ended since its last step.
    gap_ns: int = 0
    #: A hash of the source files in its latest stack; the stack itself only between steps.
    files: int = 0
    stack: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()
    #: Of host and of device memory.
    used_bytes: tuple[int, int] = (0, 0)
    limit_bytes: tuple[int, int] = (0, 0)
    growth: tuple[Growth, ...] = ()


class Hang(Row):
    """The line at which a job stands, and for how long it has made no step."""

    frame: str
    length_ns: int
    opened_ms: int


class Pause(Row):
    """How often a job has come back by itself from one line, and after how long at most."""

    count: int
    longest_ns: int


class Hangs(Struct):
    #: By world size.
    open: dict[int, Hang] = {}
    #: By frame, the latest last.
    pauses: dict[str, Pause] = {}
    #: When the jobs were last judged, and how many pulses of processes have come since.
    judged_ms: int = 0
    unjudged: int = 0


class Failure(Row):
    host: str
    rank: int
    #: Its fields are fixed by the schema of the Pulse message.
    ending: Ending
    #: It ended in its first minute.
    young: bool
    memory_full: bool


class Crash(Struct):
    """A workload's last bad end. It is kept until the job is back."""

    #: The first, and any that cannot be told from it.
    firsts: list[Failure]
    opened_ms: int
    world_size: int
    #: How many ranks have ended, by `Fate`.
    fates: list[int]
    #: The late ranks of a hang that came before it.
    awaited: tuple[int, ...]
    #: Further failures before the job was back, and when the latest came.
    repeats: int = 0
    repeat_ms: int = 0


class OddClock(Row):
    """The latest capture of a source whose clock is wrong, or that may have been set back."""

    content_hash: str
    #: Its end by the source's clock, and when it arrived.
    own_ms: int
    logged_ms: int
    #: How many captures in a row have kept pace with the log.
    paced: int
    shift_ns: int


class Columns(Struct):
    """A table by column name, so that it opens after the table has gained or lost a column."""

    strings: tuple[str, ...]
    columns: dict[str, np.ndarray]


class Place(Struct, array_like=True, frozen=True):
    rank: int
    host: str
    device: int
    uuid: str


class Cause(Struct):
    kind: str
    name: str
    added_ns: int
    stack: tuple[str, ...]


class StackChange(Row):
    stack: tuple[str, ...]
    before_ns: int
    after_ns: int


class Wait(Struct):
    ranks: tuple[int, ...]
    where: str
    late: bool
    stack: tuple[str, ...]


class Finding(Struct):
    workload: str
    kind: str
    name: str
    op: str
    onset_ns: int
    fired_ns: int
    first_window: int
    changed: str
    first_places: tuple[Place, ...]
    places: tuple[Place, ...]
    ranks: tuple[int, ...]
    ratio: float
    lost_share: float
    lost_per_step_ns: int
    severity: str
    paged_share: float = 0.0
    history: list[tuple[int, float]] = []
    resolved_ms: int = 0
    silent: bool = False
    peer_count: int = 0
    causes: tuple[Cause, ...] = ()
    text: str = ""
    stacks: tuple[StackChange, ...] = ()
    waits: tuple[Wait, ...] = ()
    module: str = ""
    incident: str = ""
    incident_share: float = 0.0


class OpenFinding(Struct):
    finding: Finding
    members: dict[tuple[Place, Key], Impact]
    ranks: dict[int, bool]
    recovered: dict[Place, bool] = {}
    sure: bool = False
    placed: bool = False
    hold_ms: int = 0


class Incident(Struct):
    began_ns: tuple[int, int]
    critical: bool
    labels: dict[str, str]
    fixed_ms: int
    notify_ms: int
    size: int
    lead_resolved: bool


class Incidents(Struct):
    open: dict[Key, OpenFinding] = field(name="entries")
    resolved: list[Finding]
    by_id: dict[str, Incident] = {}


class Series(Row):
    kind: str
    key: str
    name: str
    born: int


class Signatures(Struct):
    on_host: bool
    age: int
    numbers: dict[int, int]
    series_of: list[int]
    born: list[int]
    series: list[Series]


class Baseline(Struct):
    log_ns: np.ndarray
    weight_ns: np.ndarray
    count: np.ndarray
    samples: np.ndarray


class History(Struct):
    values: np.ndarray
    weights: np.ndarray
    trust: list[float]
    start_ns: list[int]
    noise: np.ndarray
    older: np.ndarray
    since_fit: int


class Gpu(Struct):
    place: Place
    windows: int
    newest_start_ns: int
    end_ns: int
    last_ms: int
    until_ms: int
    live: bool
    inherited: bool
    labels: dict[str, str]
    changes: list[tuple[int, str]]
    baseline: Baseline
    history: History = field(name="track")
    alarms: dict[Key, Alarm] = field(name="flags")
    busy_share: float
    step_ns: int
    watched: float
    latest: np.ndarray
    peer_scores: list[float]
    peer_offset: float
    last_run_alarms: dict[Key, Alarm] = {}


class PeerGroup(Struct):
    signatures: Signatures = field(name="catalog")
    gpus: dict[Place, Gpu] = field(name="units")
    roles: dict[tuple[int, int | None], Place]
    live: int
    most_live: int
    unscored: dict[Place, bool]
    compared: int
    captures: float
    spikes: float
    pruned_age: int


class RankCapture(Struct):
    #: Its fields are fixed by the schema of the Summary message.
    info: CaptureInfo
    position: int = field(name="window")
    until_ms: int
    tables: dict[int, Columns] = field(name="pieces")
    windows: int


class OpenRound(Struct):
    round_id: str
    world_size: int
    start_ns: int
    end_ns: int
    last_ms: int
    ranks: dict[int, RankCapture] = field(name="attendees")
    complete: int


class Rounds(Struct):
    open: list[OpenRound]


class LateRank(Struct):
    place: Place
    shares: list[float]
    until_ms: int
    together: tuple[int, ...] = ()


class Stragglers(Struct, kw_only=True):
    results: list[RoundResult] = field(name="verdicts")
    set_results: list[RoundResult] = field(name="set_verdicts", default=[])
    newest_start_ns: int = 0
    late: dict[int, LateRank] = field(name="charges")
    accepted: dict[int, float]
    waits: list[tuple[tuple[str, int], int]]


class Processes(Struct):
    by_run: dict[str, Process] = {}
    heard_ms: int = 0
    resumed_ms: int = 0
    step_ms: int = 0
    progress_ms: int = 0
    pulse_ms: int = 5_000


class Modules(Struct):
    known: dict[tuple[int, int, int], dict[str, int]] = {}


class Detection(Struct):
    workload: str
    groups: dict[str, PeerGroup]
    incidents: Incidents = field(name="ledger")
    rounds: Rounds
    stragglers: Stragglers
    steps: Steps = field(default_factory=Steps)
    processes: Processes = field(default_factory=Processes)
    hangs: Hangs = field(default_factory=Hangs)
    crash: Crash | None = None
    memory_full_ms: dict[str, tuple[int, int]] = {}
    modules: Modules = field(default_factory=Modules)
    has_plain: bool = False
    turn_ms: int = 0


class Packed(Struct):
    """The large parts of a `Detection`, as they are kept while its workload is not running."""

    groups: dict[str, PeerGroup]
    steps: Steps
    modules: Modules


class Clocks(Struct):
    odd: dict[tuple[str, int], OddClock] = {}


class ListedGpu(Row):
    device: int
    model: str
    time_ns: dict[str, int]
    steps: int
    step_ns: int


class ListedCapture(Row):
    id: str
    host: str
    rank: int
    round_id: str
    start_ms: int
    duration_ns: int
    cpu_events: int
    gpu_events: int
    simulated: bool
    labels: dict[str, str]
    gpus: list[ListedGpu]
    steps: int
    step_ns: int
    logged_ms: int
    with_stacks: bool
    agent_stacks: bool


class Index(Struct):
    #: Each is a `ListedCapture` in MessagePack.
    by_source: dict[tuple[str, int], list[bytes]]
    earlier_ms: int


class Presence(Row):
    last_ms: int
    capture_ms: int
    interval_ms: int
    ongoing: bool
    ended: bool
    not_captured: str = ""
    pulse_pid: int | None = None


class WorkloadState(Struct):
    detection: Detection = field(name="detector")
    last_ms: int
    until_ms: int
    interval_ms: int
    ongoing: bool
    simulated: bool
    sources: dict[tuple[str, int], Presence]
    time_ns: dict[str, int] = {}
    index: Index | None = None
    clocks: Clocks = field(default_factory=Clocks)
    unjudged: tuple[str, int] = ("", 0)
    #: A `Packed`, encoded as a snapshot's body is.
    packed: bytes = b""
    has_baseline: bool = False
    resting_bytes: int = 0
    usage: Usage = field(default_factory=Usage)

    def __post_init__(self) -> None:
        # The first release kept no index.
        self.index = self.index or Index({}, earlier_ms=self.last_ms)


class Repeats(Struct):
    seen: dict[str, SeenWindows] = field(name="marks")
    runs: dict[str, SeenPulse] = {}


class FleetState(Struct):
    now_ms: int
    swept_ms: int
    repeats: Repeats
    workloads: dict[str, WorkloadState]
    steady: tuple[int, int] = (0, 0)
    forgotten_usage: Usage = field(default_factory=Usage)
