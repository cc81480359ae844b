"""Time by stack, for other tools' flame graphs."""
