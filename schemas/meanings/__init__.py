"""What the types of events mean, and the payloads that runs and traces give them."""
