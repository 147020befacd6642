"""The price of one model call."""
