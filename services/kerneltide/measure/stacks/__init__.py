"""Whose code the time belongs to. docs/ownership.md has the definitions."""
