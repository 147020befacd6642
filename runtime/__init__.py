"""Settings, clients, shared queries and the batch loop."""

from .settings import Settings, SettingsError

__all__ = ["Settings", "SettingsError"]
