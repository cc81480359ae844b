"""Reports over the ranks of a job, sweeps of configurations, and comparisons of two runs."""
