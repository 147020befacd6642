"""Pure code for the audit trail: the hash, stamping, signatures, checkpoints, and checking a chain or a bundle."""
