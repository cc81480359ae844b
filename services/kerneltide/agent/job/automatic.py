"""Starts an agent in an unchanged program, once it proves to be the one that does the work.

Launchers and DataLoader workers import PyTorch too, but neither step an optimizer nor, as a
rule, run a model.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FrameType, ModuleType
from typing import Any

from kerneltide.agent.job import exits, profiler, torch_private, visits
from kerneltide.agent.job.exits import at_exit
from kerneltide.agent.job.folder import Folder, write_whole
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.iterations import Iterations
from kerneltide.agent.job.model_calls import ModelCalls
from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.job.recorder import SEARCH_PAUSES_S, Recorder
from kerneltide.agent.job.settings import VARIABLE, Settings
from kerneltide.agent.job.stamps import Stamps
from kerneltide.agent.job.visits import Order, Verdict
from kerneltide.base import linux

#: How long a process may hold a model without training it before it is taken for a server.
STEPLESS_S = 600.0
#: And before its pulses say so, unless they are very frequent. Most jobs have begun by then.
_IDLE_S = 30.0
_NO_STEPS = (
    "this process has stepped no optimizer, so nothing of it has been captured; "
    "for inference, add --duration 500ms"
)
_NO_MODEL_CALLS = "this process was not seen to run its model, so nothing of it has been captured"
_starters: list[_Starter] = []
_superseded = False


def arm() -> None:
    if disabled():
        return
    with harmless("set up the agent"):
        settings = Settings.from_json(os.environ[VARIABLE])
        sys.meta_path.insert(0, _TorchWatcher(settings))
        if settings.seconds:
            visits.watch_new_threads()


def supersede() -> None:
    """The program has made an agent of its own, which now has the process to itself."""
    global _superseded
    _superseded = True
    for starter in _starters:
        starter.stop()


class _TorchWatcher:
    """An import hook that waits for `import torch`, and then removes itself."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._looking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._looking:
            return None
        self._looking = True
        try:
            spec = find_spec(name)
        finally:
            self._looking = False
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                # The list is replaced, since an import under way may be walking the old one.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                with harmless("attach to PyTorch"):
                    _Starter(self._settings).attach()

            loader.exec_module = execute_and_attach
        return spec


class _Starter:
    """Makes the process's recorder: at its first step or, for timed captures, model call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stamps = Stamps()
        self._recorder: Recorder | None = None
        self._lock = threading.RLock()
        self._iterations: Iterations | None = None
        self._search: Order | None = None
        self._has_model = self._has_worked = self._serves_through_children = False
        self._timers: list[threading.Timer] = []

    def attach(self) -> None:
        _starters.append(self)
        profiler.watch_the_job()
        if self._settings.seconds:
            self._search_for_model_calls()
        else:
            self._iterations = Iterations(self._stamps, self._on_iteration)
        self._watch_for_models()
        untraced = torch_private.load().untraced
        os.register_at_fork(
            after_in_child=functools.partial(untraced, self._after_fork),
            after_in_parent=functools.partial(untraced, self._after_forking),
        )
        at_exit(self._on_exit)

    def stop(self) -> None:
        self._stop_waiting()
        if self._recorder:
            self._recorder.close()

    def _start(self) -> Recorder | None:
        with self._lock:
            if not (self._recorder or _superseded or _is_data_worker()):
                self._recorder = Recorder(self._settings, self._stamps, "launched")
                at_exit(self._on_exit)
            return self._recorder

    def _on_iteration(self, earlier_ends_ns: list[int], end_ns: int) -> None:
        if not self._has_worked and self._iterations:
            self._stop_waiting()
            if recorder := self._start():
                recorder.begin_steps(self._iterations.began_ns)
        if self._recorder:
            if earlier_ends_ns:
                self._recorder.catch_up(earlier_ends_ns)
            self._recorder.step(end_ns)

    def _search_for_model_calls(self) -> None:
        calls = ModelCalls()

        def on_call(_frame: FrameType, callee: object, compiled: bool) -> Verdict:
            if not calls.is_one(callee, compiled):
                return Verdict.MISS
            self._stop_waiting()
            with harmless("start the agent"):
                self._start()
            return Verdict.DONE

        visits.watch_new_threads()
        self._search = Order(on_call, None, SEARCH_PAUSES_S[0], SEARCH_PAUSES_S)

    def _stop_waiting(self) -> None:
        self._has_worked = True
        for waiting in (self._search, *self._timers):
            if waiting:
                waiting.cancel()

    def _after_fork(self) -> None:
        self._recorder, self._lock, self._timers = None, threading.RLock(), []
        self._has_model = self._has_worked = self._serves_through_children = False
        with harmless("set up the agent"):
            if self._iterations:
                self._iterations.forget()
            elif not _superseded:
                self._search_for_model_calls()

    def _after_forking(self) -> None:
        # A server that loads its model and then forks leaves the work to its children.
        self._serves_through_children = not self._iterations

    def _on_exit(self) -> None:
        with harmless("stop the agent"):
            if self._iterations and not _superseded:
                self._iterations.finish()
            self._warn_if_idle()
            self.stop()
            self._tell_of_children()

    def _tell_of_children(self) -> None:
        """Before Linux 6.15, only a launcher such as torchrun sees how its workers ended."""
        for pid, status in exits.children_statuses().items():
            folder = Folder.of_job(self._settings)
            if folder.live.is_dir():
                path = folder.live / linux.status_name(pid)
                write_whole(path, b"%d" % status, shared=folder.shared)

    # A process that makes a model, which launchers do not, and is not seen to run it.

    def _watch_for_models(self) -> None:
        private, modules = torch_private.load(), sys.modules["torch"].nn.modules.module

        def hook(_module: object, _name: object, _parameter: object) -> None:
            if not (private.is_tracing() or self._has_worked):
                private.untraced(self._on_parameter)

        # It is never removed, since that would be a change for compiled code to notice.
        private.hide(hook)
        getattr(modules, "register_module_parameter_registration_hook", bool)(hook)

    def _on_parameter(self) -> None:
        if self._search:
            self._search.be_eager()
        if self._has_model:
            return
        self._has_model = True
        with harmless("watch for steps"):
            at_exit(self._on_exit)
            interval_s = self._settings.pulse_s()
            self._timers = [
                threading.Timer(max(interval_s, min(6 * interval_s, _IDLE_S)), self._report_idle),
                threading.Timer(STEPLESS_S, self._warn_if_idle),
            ]
            for timer in self._timers:
                timer.daemon = True
                timer.start()

    def _report_idle(self) -> None:
        with harmless("start the agent"), self._lock:
            if self._is_idle() and (recorder := self._start()):
                recorder.stepless = bool(self._iterations)

    def _warn_if_idle(self) -> None:
        if self._is_idle() and not (_superseded or _is_data_worker()):
            warn_once("stepless", _NO_STEPS if self._iterations else _NO_MODEL_CALLS)

    def _is_idle(self) -> bool:
        return self._has_model and not (self._has_worked or self._serves_through_children)


def _is_data_worker() -> bool:
    return sys.modules["torch"].utils.data.get_worker_info() is not None
