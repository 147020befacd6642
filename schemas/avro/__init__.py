"""The Avro schemas of the records in Kafka, and their codecs."""
