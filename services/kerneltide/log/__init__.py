"""The log that joins the stages: Kafka, the embedded log and recordings."""
