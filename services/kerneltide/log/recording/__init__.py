"""Recordings: a stretch of the raw topics as an Avro container file."""
