"""Traces for the Perfetto UI."""
