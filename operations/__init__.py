"""An operator's jobs: running workers, ingesting, erasing, repairing, and managing tenants and projections."""
