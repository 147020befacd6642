"""The SQL by which readers and indexes find rows."""
