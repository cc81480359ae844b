"""Lays a report out in each output format. Nothing here computes a figure."""
