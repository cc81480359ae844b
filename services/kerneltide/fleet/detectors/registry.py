"""The detectors, in the order in which they are told of each message."""

from kerneltide.fleet.detectors.crashes import CrashDetector
from kerneltide.fleet.detectors.gpus import GpuDetector
from kerneltide.fleet.detectors.hangs import HangDetector
from kerneltide.fleet.detectors.kernels import KernelDetector
from kerneltide.fleet.detectors.memory import MemoryDetector
from kerneltide.fleet.detectors.operators import OperatorDetector
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.detectors.steps import StepDetector
from kerneltide.fleet.detectors.stragglers import StragglerDetector

DETECTORS: list[type[Detector]] = [
    GpuDetector,
    KernelDetector,
    OperatorDetector,
    StragglerDetector,
    StepDetector,
    CrashDetector,
    HangDetector,
    MemoryDetector,
]
