"""The way from a written event to Kafka: the queue, the spool and the sender."""
