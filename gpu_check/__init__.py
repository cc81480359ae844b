"""Tries the agent on real PyTorch jobs on a GPU. docs/checking.md describes the scenarios."""
