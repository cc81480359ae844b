"""Captures in other tools' formats."""
