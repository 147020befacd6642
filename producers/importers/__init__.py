"""Reading events from files: JSON events, chat transcripts, AG-UI streams and OpenTelemetry traces.

In this package a record is one JSON value of a file, such as one line of JSON Lines. Start at `files.py`.
"""

from turnlog.producers.importers.files import read_events
from turnlog.producers.importers.json_stream import BadRecord
from turnlog.producers.importers.options import ImportOptions

__all__ = ["BadRecord", "ImportOptions", "read_events"]
