"""Reading events from files."""

from .files import BadRecord, read_events
from .json_events import ImportOptions

__all__ = ["BadRecord", "ImportOptions", "read_events"]
