"""What the other packages share: settings, the artifact store, clients and the batch loop."""

from turnlog.runtime.settings import Settings, SettingsError

__all__ = ["Settings", "SettingsError"]
