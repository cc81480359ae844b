"""The log for a fleet: Apache Kafka, through kafka-python."""

from kerneltide.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
