"""Settings, clients, shared queries and the batch loop."""

from turnlog.runtime.settings import Settings, SettingsError

__all__ = ["Settings", "SettingsError"]
