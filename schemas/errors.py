from typing import Literal

RejectionCode = Literal[
    "malformed",
    "unknown_schema",
    "invalid_field",
    "invalid_payload",
    "too_large",
    "too_deep",
    "id_conflict",
    "chat_erased",
]


class TurnlogError(Exception):
    """The base of turnlog's errors. The message names the cause and, where there is one, the remedy."""


class InvalidEventError(TurnlogError, ValueError):
    """An event that the log cannot hold."""

    def __init__(self, reason: str, code: RejectionCode = "invalid_field") -> None:
        super().__init__(reason)
        self.code: RejectionCode = code
