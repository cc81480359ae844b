"""The services as real processes on real Kafka. Needs Linux."""
