"""Puts together the sections of each report: `analyze`, `report` and `compare`."""
