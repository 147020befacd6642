"""Asking a local worker how it is."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException


def problem_at(host: str, port: int, path: str) -> str | None:
    try:
        with closing(HTTPConnection(host, port, timeout=2)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return None if response.status == 200 else response.read().decode(errors="replace")
    except (OSError, HTTPException):
        return "it does not answer"
