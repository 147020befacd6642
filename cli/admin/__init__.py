"""The commands that run turnlog and manage its tenants."""
