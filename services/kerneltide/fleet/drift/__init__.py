"""Compares each GPU with its baseline and with its peers, to find what has become slower.

A time is a natural logarithm, so a difference of 0.05 means about 5% slower. The thresholds
here are judgements, not derived values. Each trades finding a slowdown early against false
alerts, and `python -m benchmarks.drift` measures both.
"""
