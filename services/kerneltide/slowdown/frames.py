"""Reads a sampled stack: which frames are the job's own, and what the thread was doing."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from kerneltide.events.pulse import FRAME_SEPARATOR

GC_FRAME, OTHER_STACKS = "[garbage collection]", "[other stacks]"
_INSTALLED, _STANDARD = "site-packages/", "stdlib"
_FRAME = re.compile(r"(?s)(?P<function>.*?) \((?P<file>.*?)(:-?\d+)?\)")
#: Libraries wherever they lie, as when one is installed from a checkout.
_LIBRARIES = {
    *("torch", "torchvision", "torchaudio", "numpy", "transformers", "accelerate", "lightning"),
    *("pytorch_lightning", "deepspeed", "safetensors", "kerneltide", _STANDARD),
}
#: A library that is entered by one of these runs the whole loop.
_RUNS_THE_LOOP = ("train", "fit", "main", "run")
_UNNAMED = ("<lambda>", "<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")
_SAVES = re.compile(
    r"(?i)(save|write|dump|store)\w*(checkpoint|ckpt|model|state|shard|pretrained|weights)"
    r"|(checkpoint|ckpt)_?(save|write)"
)
_SAVING_FILES = re.compile(r"torch/serialization\.py|torch/distributed/checkpoint/|safetensors/")
_WAITS_FOR_WORKERS = ("_get_data", "_try_get_data", "_shutdown_workers", "_reset", "_get_iterator")
_BACKWARD = ("backward", "_engine_run_backward", "grad")


class Activity(Enum):
    WORK = auto()
    #: Inside the autograd engine, which both works and waits for other ranks' gradients.
    BACKWARD = auto()
    GC = auto()
    CHECKPOINT = auto()
    #: These three wait: for DataLoader workers, for other ranks, and for a GPU if there is one.
    LOADER = auto()
    RANKS = auto()
    GPU = auto()
    #: Rare stacks that there was no room for.
    UNKNOWN = auto()


class Frame(NamedTuple):
    #: With its class, as in "Trainer.train".
    function: str
    file: str
    #: Empty for the job's own code.
    package: str
    #: With its line, as a cause is named.
    name: str

    @property
    def method(self) -> str:
        return self.function.rpartition(".")[2]


class Stack(NamedTuple):
    frames: tuple[str, ...]
    #: The frames that a cause may be named after, from the outermost. There is at least one.
    own: tuple[Frame, ...]
    activity: Activity


@lru_cache(16_384)
def read_frame(text: str) -> Frame:
    if not (parts := _FRAME.fullmatch(text)):
        return Frame(text, "", _STANDARD, text)
    file = parts["file"].removeprefix(_INSTALLED)
    package = _STANDARD if file.startswith("<frozen") else file.partition("/")[0]
    is_library = file != parts["file"] or package in _LIBRARIES
    return Frame(parts["function"], file, package * is_library, text.replace(_INSTALLED, "", 1))


@lru_cache(8_192)
def read_stack(text: str) -> Stack:
    names = tuple(text.split(FRAME_SEPARATOR))
    frames = [read_frame(name) for name in names]
    # A checkpoint is named after the code that asks for it, not after what writes it.
    end = next((at + 1 for at, frame in enumerate(frames) if _saves(frame)), len(frames))
    last_own = max((at for at, frame in enumerate(frames[:end]) if not frame.package), default=-1)
    below = frames[last_own + 1 : end]
    packages = {"", _loop_package(below, has_own=last_own >= 0)}
    own = [frame for frame in frames[: last_own + 1] if not frame.package]
    own += [frame for frame in below if frame.package in packages]
    own = [frame for frame in own if frame.method not in _UNNAMED] or own or frames[-1:]
    return Stack(names, tuple(own), _activity(frames, below))


def _loop_package(below: list[Frame], has_own: bool) -> str:
    """The line `trainer.train()` tells nobody anything, so there the library counts as the job."""
    entries = [frame for frame in below if frame.package not in (_STANDARD, "torch")]
    runs_the_loop = any(frame.method in _RUNS_THE_LOOP for frame in entries[:2])
    return entries[0].package if entries and (runs_the_loop or not has_own) else ""


def _activity(frames: list[Frame], below: list[Frame]) -> Activity:
    last = frames[-1]
    if last.name == OTHER_STACKS:
        return Activity.UNKNOWN
    if last.name == GC_FRAME:
        return Activity.GC
    if any(map(_saves, frames)):
        return Activity.CHECKPOINT
    if any(f.method in _WAITS_FOR_WORKERS and f.file.endswith("/dataloader.py") for f in below):
        return Activity.LOADER
    if last.name == "[wait]" or any(f.file.endswith("/distributed_c10d.py") for f in below):
        return Activity.RANKS
    if last.name.startswith("[") or (last.method, last.package) == ("synchronize", "torch"):
        return Activity.GPU
    if last.package == "torch" and last.method in _BACKWARD:
        return Activity.BACKWARD
    return Activity.WORK


def _saves(frame: Frame) -> bool:
    if frame.package and _SAVING_FILES.match(frame.file):
        return "save" in frame.method
    # In PyTorch, `checkpoint` recomputes activations.
    is_called_so = not frame.package and frame.method in ("checkpoint", "ckpt")
    return is_called_so or bool(frame.package != _STANDARD and _SAVES.search(frame.method))


def shortened(text: str) -> str:
    """A stack without the library frames at its end, unless those tell what it was doing."""
    stack = read_stack(text)
    depth = max(at for at, name in enumerate(stack.frames) if read_frame(name) == stack.own[-1]) + 1
    if depth == len(stack.frames) or stack.activity != Activity.WORK:
        return text
    return FRAME_SEPARATOR.join(stack.frames[:depth])
