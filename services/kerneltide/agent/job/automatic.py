"""Starts an agent in an unchanged program, once it proves to be the one that does the work.

Launchers and DataLoader workers import PyTorch too, but never step an optimizer.
"""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from kerneltide.agent.job.exits import at_exit
from kerneltide.agent.job.harmless import harmless, warn_once
from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.job.profiler import ModuleHook, watch_for_other_profilers
from kerneltide.agent.job.recorder import Recorder
from kerneltide.agent.job.settings import VARIABLE, Settings
from kerneltide.agent.job.stamps import Stamps

#: Another optimizer takes over after stepping this often while the leading one has not.
_TAKE_OVER_STEPS = 20
#: How long a process may hold a model without training it before it is taken for a server.
STEPLESS_S = 600.0
#: Set when the program makes an agent of its own, which then has the process to itself.
superseded = False


def arm() -> None:
    if disabled():
        return
    with harmless("set up the agent"):
        sys.meta_path.insert(0, _TorchWatcher(Settings.from_json(os.environ[VARIABLE])))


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
                    _Starter(self._settings).attach(module)

            loader.exec_module = execute_and_attach
        return spec


class _Starter:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recorder: Recorder | None = None
        self._stamps = Stamps()
        self._started_in = 0
        self._leader: Callable[[], object] = lambda: None
        #: When each other optimizer has stepped since the leading one last did.
        self._followers: dict[int, list[int]] = {}
        self._first_module = ModuleHook(self._on_module)
        self._stepless: _SteplessWarning | None = None

    def attach(self, torch: Any) -> None:
        watch_for_other_profilers()
        if self._settings.seconds:
            self._first_module.turn(True)
            return
        from torch.optim.optimizer import register_optimizer_step_post_hook

        self._stepless = _SteplessWarning(torch)
        # A compiled optimizer step must call this, not trace it.
        stepped = torch._disable_dynamo(lambda optimizer: self._on_optimizer_step(optimizer))
        is_compiling = torch.compiler.is_dynamo_compiling
        frames = torch._C._dynamo.eval_frame
        tracer = getattr(frames, "get_eval_frame_callback", lambda: True)
        stamps, now_ns = self._stamps, time.perf_counter_ns
        os.register_at_fork(after_in_child=stamps.interrupt)

        def hook(optimizer: object, _args: object, _kwargs: object) -> None:
            usual = not (is_compiling() or superseded) and optimizer is self._leader()
            if usual and len(stamps.ends_ns) < stamps.room:
                stamps.ends_ns.append(now_ns())
                return
            try:
                # That wrapper costs more than all the rest of a step, so eager code goes around it.
                if is_compiling() or tracer() is not None:
                    stepped(optimizer)
                else:
                    self._on_optimizer_step(optimizer)
            except Exception as error:
                warn_once("hook", f"could not count a step, and the job goes on: {error}")

        register_optimizer_step_post_hook(hook)

    def _on_module(self) -> None:
        with harmless("start the agent"):
            self._first_module.turn(False)
            if sys.modules["torch"].utils.data.get_worker_info() is None:
                self._start()

    def _on_optimizer_step(self, optimizer: object) -> None:
        entered_ns = time.perf_counter_ns()
        if not self._leads(optimizer, entered_ns):
            return
        if self._started_in != os.getpid():
            self._start()
        elif self._recorder and superseded:
            self._recorder.close()
        elif self._recorder:
            self._recorder.step(entered_ns)

    def _leads(self, optimizer: object, entered_ns: int) -> bool:
        """A job with several optimizers has taken a step when the first of them has."""
        leader = self._leader()
        if leader is not optimizer:
            self._stamps.interrupt()
            ends_ns = self._followers.setdefault(id(optimizer), [])
            if leader is not None and len(ends_ns) < _TAKE_OVER_STEPS - 1:
                ends_ns.append(entered_ns)
                return False
            if ends_ns and self._recorder:
                self._recorder.catch_up(ends_ns)
            self._leader = weakref.ref(optimizer)
        self._followers.clear()
        return True

    def _start(self) -> None:
        self._started_in, self._recorder = os.getpid(), None
        if self._stepless:
            self._stepless.cancel()
        self._stamps.ends_ns.clear()
        if not superseded:
            self._recorder = Recorder(self._settings, self._stamps)
            at_exit(self._recorder.close)


class _SteplessWarning:
    """Tells the user of a process that makes a model, which launchers do not, but no steps."""

    def __init__(self, torch: Any) -> None:
        self._pid = 0
        self._timer: threading.Timer | None = None
        self._data = torch.utils.data
        modules = torch.nn.modules.module
        self._hook = modules.register_module_parameter_registration_hook(self._on_parameter)

    def cancel(self) -> None:
        self._pid = -1
        self._hook.remove()
        if self._timer:
            self._timer.cancel()

    def _on_parameter(self, *_: object) -> None:
        if self._pid:
            return
        self._pid = os.getpid()
        with harmless("watch for steps"):
            at_exit(self._warn)
            self._timer = threading.Timer(STEPLESS_S, self._warn)
            self._timer.daemon = True
            self._timer.start()

    def _warn(self) -> None:
        if self._pid == os.getpid() and not (superseded or self._data.get_worker_info()):
            warn_once(
                "stepless",
                "this process has stepped no optimizer, so nothing of it has been captured; "
                "for inference, add --duration 500ms",
            )
