"""Asks a local worker about its health."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

_TIMEOUT_S = 2


def problem_at(host: str, port: int, path: str) -> str | None:
    """Request a probe's path. Return None if the worker answers 200, and otherwise a description of the problem."""
    try:
        with closing(HTTPConnection(host, port, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status == HTTPStatus.OK:
                return None
            return response.read().decode(errors="replace")
    except (OSError, HTTPException):
        return "it does not answer"
