"""confluent-kafka reads past the end of a commit's metadata, and returns whatever follows it in memory as part of it.

It reads up to the next NUL, so metadata that it is to read must bring its own.

Remove this module when `Consumer.committed` returns metadata as it was committed.
"""


def terminated(metadata: str) -> str:
    """Return what to commit so that confluent-kafka reads exactly this metadata."""
    return f"{metadata}\0"
