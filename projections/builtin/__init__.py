"""The projections that are always live."""
