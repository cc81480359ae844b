"""Runs stages as services: threads, signals, logs and the HTTP server."""
