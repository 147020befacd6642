"""What the workers share: the batch loop, health, lag, logs and resource limits."""
