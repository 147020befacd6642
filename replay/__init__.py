"""Recording workflow runs so that they can be resumed, retried and forked; and a log in memory for tests."""

from turnlog.replay.errors import (
    CapabilityDriftError,
    RunFailedError,
    RunLogError,
    StepFailedError,
    ToolCallFailedError,
)
from turnlog.replay.memory import MemoryLog
from turnlog.replay.run import AsyncRun, Run
from turnlog.replay.runs import Runs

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
