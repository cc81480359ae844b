"""Where GPU hours go: hours from wall time, and their split from captures."""
