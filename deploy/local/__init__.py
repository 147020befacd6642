"""The local stack: Kafka, Postgres and the workers, as processes on one machine."""
