"""Recording workflow runs so that they can be resumed, retried and forked; and a log in memory for tests."""

from .errors import CapabilityDriftError, RunFailedError, RunLogError, StepFailedError, ToolCallFailedError
from .memory import MemoryLog
from .run import AsyncRun, Run
from .runs import Runs

__all__ = [
    "AsyncRun",
    "CapabilityDriftError",
    "MemoryLog",
    "Run",
    "RunFailedError",
    "RunLogError",
    "Runs",
    "StepFailedError",
    "ToolCallFailedError",
]
