"""This package makes and checks the audit trail: the hash, stamping, signatures, checkpoints, chains and bundles.

It does no I/O, so a chat can be verified without Kafka or Postgres.
"""
