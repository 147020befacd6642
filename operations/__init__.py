"""Jobs that both write and read."""
