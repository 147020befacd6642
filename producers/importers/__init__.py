"""Reading events from files."""

from turnlog.producers.importers.files import BadRecord, read_events
from turnlog.producers.importers.json_events import ImportOptions

__all__ = ["BadRecord", "ImportOptions", "read_events"]
