"""This package records what a model's SDK returns, and makes the same object or stream again from the record.

No SDK is imported unless the value at hand, or the record being restored, is from it.
"""

from turnlog.replay.responses.capturing import Captured, capture
from turnlog.replay.responses.restoring import restore

__all__ = ["Captured", "capture", "restore"]
