"""Chakra execution traces: linking, converting and simulating them."""
