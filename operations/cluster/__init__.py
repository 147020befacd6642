"""Waiting for the workers, repairing the log, and giving it more partitions."""
