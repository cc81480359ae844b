"""Chakra execution traces: linking, converting and replaying them."""
