"""The fleet stage: summaries in; metrics, baselines and findings out. No I/O and no clock."""
