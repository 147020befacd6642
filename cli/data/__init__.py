"""These commands add, read, check and remove a tenant's data."""
