"""Runs the linker and simulator cores over files, recordings or a stretch of the log."""
