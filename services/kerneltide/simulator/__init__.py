"""Builds a window's execution graph and runs it, as recorded or with changed durations."""
