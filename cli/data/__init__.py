"""The commands that add, read, check and remove a tenant's data."""
