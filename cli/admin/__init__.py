"""These commands run turnlog and manage its tenants."""
