"""The one loop in which every stage consumes the log."""
