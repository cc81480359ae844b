"""Continuous GPU profiling for a fleet."""
