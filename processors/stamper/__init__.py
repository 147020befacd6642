"""The stamper, which turns events into numbered and chained rows."""
