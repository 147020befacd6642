"""Workarounds for Postgres and its client."""
