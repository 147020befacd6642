"""Writes a worker's log as JSON, with one object on each line."""

import json
import logging
import sys
import threading
import traceback

from turnlog.schemas.times import to_iso

_MICROSECONDS_PER_SECOND = 1e6


class _JsonLines(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": to_iso(int(record.created * _MICROSECONDS_PER_SECOND)),
            "level": record.levelname.lower(),
            "role": self._role,
            "message": record.getMessage(),
        }
        error = None
        if record.exc_info:
            _, error, _ = record.exc_info
        if error:
            # Without the error's own message, which can quote a payload.
            line["error"] = type(error).__qualname__
            line["stack"] = "".join(["Traceback:\n", *traceback.format_tb(error.__traceback__)])
        return json.dumps(line)


def _log_bug(error: BaseException | None) -> None:
    logging.getLogger(__name__).error("the worker has met a bug", exc_info=error)


def log_as_json(role: str) -> None:
    """Send this process's log to standard error as JSON lines that name the role.

    That includes what Python would print by itself: warnings, and errors that nothing catches.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(role))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, stack: _log_bug(error)
    threading.excepthook = lambda caught: _log_bug(caught.exc_value)
