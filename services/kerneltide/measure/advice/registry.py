"""The list of rules. docs/advice.md says how to add one."""

from kerneltide.measure.advice.rule import Rule
from kerneltide.measure.advice.rules import (
    attention,
    communication,
    copies,
    fusion,
    gemms,
    input_pipeline,
    launches,
    optimizer,
    syncs,
)

RULES: list[Rule] = [
    input_pipeline.INPUT_PIPELINE,
    launches.LAUNCH_BOUND,
    attention.ATTENTION,
    fusion.FUSION,
    gemms.MISALIGNED,
    gemms.FP32,
    syncs.SYNCS,
    copies.PAGEABLE,
    communication.COMMUNICATION,
    optimizer.OPTIMIZER,
]
