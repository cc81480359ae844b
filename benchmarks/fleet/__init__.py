"""Simulated fleets that send in real time, through real Kafka and the real services."""
