"""Follows a workload's step times, to find slower steps and new stalls.

The thresholds here are judgements. `python -m benchmarks.incidents` measures how soon they find
real faults, and `python -m benchmarks.step_week` how often they raise false alerts.
"""
