"""Reads JSON of any size a chunk at a time, and mends what profilers write wrongly."""
