"""Workers' logs: a JSON object a line."""

import json
import logging
import traceback

from ..schemas.times import to_iso


class _JsonLines(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": to_iso(int(record.created * 1e6)), "level": record.levelname.lower(), "role": self._role}
        line["message"] = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            # Without the error's own message, which can quote a payload.
            line["error"] = type(error).__qualname__
            line["stack"] = "".join(["Traceback:\n", *traceback.format_tb(error.__traceback__)])
        return json.dumps(line)


def log_as_json(role: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(role))
    logging.basicConfig(handlers=[handler], force=True)
