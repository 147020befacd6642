"""The audit trail: the hash, stamping, signatures, checkpoints, chains and bundles.

Nothing here does I/O, so a chat can be verified without Kafka or Postgres.
"""
