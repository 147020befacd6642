"""Sinks take the stamped topic to storage: Postgres, the checkpoints, the lake, and your own through `run_sink`."""

from turnlog.runtime.worker.step import StaleStateError
from turnlog.sinks.custom import ExactlyOnceSink, Move, Sink, run_sink

__all__ = ["ExactlyOnceSink", "Move", "Sink", "StaleStateError", "run_sink"]
