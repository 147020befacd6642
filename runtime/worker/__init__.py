"""What every worker process has: the batch loop, health, logs and resource limits."""
