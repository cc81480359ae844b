"""Joins the host and GPU events of a capture into windows."""
