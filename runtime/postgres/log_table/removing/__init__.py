"""The SQL of erasure and expiry."""
