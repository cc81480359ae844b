"""The agent as a program uses it. Nothing here raises an error into the job."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kerneltide.agent.job import automatic
from kerneltide.agent.job.agreement import Vote
from kerneltide.agent.job.courier import Courier
from kerneltide.agent.job.exits import at_exit
from kerneltide.agent.job.harmless import harmless
from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.job.recorder import Recorder
from kerneltide.agent.job.settings import DEFAULT_SPOOL_BYTES, VARIABLE, Settings, for_node_agent
from kerneltide.agent.job.stamps import Stamps

if TYPE_CHECKING:
    from typing import Self

    _Path = str | os.PathLike[str]


class Agent:
    """Captures a few steps now and then, and publishes the wall time of every step.

        with kerneltide.Agent(workload="llama-pretrain") as agent:
            for batch in loader:
                train(batch)
                agent.step()

    `steps` is the length of a capture; with `seconds`, captures are timed instead and `step`
    need not be called. `budget` is the share of the job's time that the agent may cost.
    One scheduled capture in `stacks_every` has Python stacks, or none if it is 0.
    The ranks of a large job take turns, each once in `rotation_s`; with 0 all are in each round.
    `kafka`, `prefix`, `data` and `spool` default to their KERNELTIDE_ variables.
    A bad argument is logged as a warning, and leaves the agent off.
    """

    def __init__(
        self,
        workload: str,
        *,
        labels: Mapping[str, object] | None = None,
        device: object = "",
        steps: int = 3,
        seconds: float = 0.0,
        budget: float = 0.01,
        min_interval_s: float = 60.0,
        stacks_every: int = 10,
        rotation_s: float = 2400.0,
        kafka: str | None = None,
        prefix: str | None = None,
        data: _Path | None = None,
        spool: _Path | None = None,
        spool_bytes: int = DEFAULT_SPOOL_BYTES,
    ) -> None:
        self._recorder: Recorder | None = None
        self._settings: Settings | None = None
        self._stamps = Stamps()
        if disabled():
            return
        with harmless("set up the agent"):
            self._settings = _settings(
                workload,
                labels,
                {"kafka": kafka, "prefix": prefix, "data": data},
                spool,
                device=str(device or ""),
                steps=steps,
                seconds=seconds,
                budget=budget,
                min_interval_s=min_interval_s,
                stacks_every=stacks_every,
                rotation_s=rotation_s,
                spool_bytes=spool_bytes,
            )

    def __enter__(self) -> Self:
        settings, self._settings = self._settings, None
        if settings:
            with harmless("start the agent"):
                automatic.supersede()
                self._recorder = Recorder(settings, self._stamps)
                at_exit(self.close)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(self) -> None:
        """Call at the end of each step. Outside a `with` block, the first call starts the agent."""
        stamps = self._stamps
        if len(stamps.ends_ns) < stamps.room:
            stamps.ends_ns.append(time.perf_counter_ns())
        elif self._recorder:
            entered_ns = time.perf_counter_ns()
            with harmless("count a step"):
                self._recorder.step(entered_ns)
        elif self._settings:
            self.__enter__()

    def close(self) -> None:
        """Stop, and wait a few seconds at most for what is left to be delivered."""
        recorder, self._recorder, self._settings = self._recorder, None, None
        if recorder:
            with harmless("stop the agent"):
                recorder.close()


def trace_handler(
    workload: str,
    *,
    labels: Mapping[str, object] | None = None,
    kafka: str | None = None,
    prefix: str | None = None,
    data: _Path | None = None,
    spool: _Path | None = None,
    spool_bytes: int = DEFAULT_SPOOL_BYTES,
) -> Callable[[Any], None]:
    """Return an `on_trace_ready` for `torch.profiler.profile` that publishes each trace."""
    couriers: dict[int, Courier] = {}
    numbers = itertools.count()
    log = {"kafka": kafka, "prefix": prefix, "data": data}

    def own_courier() -> Courier:
        if os.getpid() not in couriers:
            settings = _settings(workload, labels, log, spool, spool_bytes=spool_bytes)
            courier = couriers[os.getpid()] = Courier(settings)
            courier.start()
            at_exit(courier.close)
        return couriers[os.getpid()]

    def on_trace_ready(profile: Any) -> None:
        if disabled():
            return
        with harmless("publish a trace"):
            courier = own_courier()
            # The ranks need only a common token here, and the first to ask gives it.
            vote = Vote(f"trace-{next(numbers)}", 0, time.monotonic())
            if courier.pause == "paused":
                return
            if not courier.has_room:
                courier.count_drop("spool_full")
                return
            path = courier.trace_path()
            profile.export_chrome_trace(str(path))
            courier.vote(vote, lambda decided: courier.hand_over(path, decided.token))

    return on_trace_ready


def _settings(
    workload: str,
    labels: Mapping[str, object] | None,
    log: dict[str, _Path | None],
    spool: _Path | None,
    **options: Any,
) -> Settings:
    texts = {name: str(value) for name, value in (labels or {}).items()}
    given = [word for name, value in log.items() if value for word in (f"--{name}", str(value))]
    if VARIABLE in os.environ and not given:
        # Under `kerneltide agent -- COMMAND`, publish where that command was told to.
        launched = json.loads(os.environ[VARIABLE])
        inherited = ("shipper", "directory", "destination", "device_types", "host", "spool")
        options |= {name: launched[name] for name in inherited}
        texts = launched["labels"] | texts
    else:
        from kerneltide.agent.launch import device_types, shipper_command

        variables = [os.environ.get(f"KERNELTIDE_{name.upper()}") for name in (*log, "config")]
        options |= {
            "shipper": shipper_command(["agent", *given]),
            "directory": os.getcwd(),
            "destination": json.dumps([given, variables, os.getcwd()]),
            "device_types": device_types(options.get("device", "")),
            "host": os.environ.get("KERNELTIDE_HOST", ""),
            "spool": os.environ.get("KERNELTIDE_SPOOL", ""),
        }
        if not given and (served := os.environ.get("KERNELTIDE_NODE_AGENT")):
            options |= for_node_agent(served)
    # A node agent looks in one place only.
    root = (options["shipper"] and spool) or options["spool"]
    options["spool"] = os.path.abspath(os.path.expanduser(root)) if root else ""
    return Settings(workload=workload, labels=texts, **options)
