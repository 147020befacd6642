"""Connections to Postgres, and the SQL that several parts share."""
