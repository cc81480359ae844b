"""Checks a node: its Python and PyTorch, a trial capture, the spool and the log."""
