"""Why steps take longer than they did: the one explanation that alerts and `compare` share.

The thresholds here are judgements. `python -m benchmarks.incidents` measures how often the true
cause comes first.
"""
