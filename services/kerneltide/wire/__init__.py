"""Messages as Avro: what the topics and recordings hold."""
