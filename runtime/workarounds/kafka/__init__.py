"""Workarounds for Kafka and its client."""
