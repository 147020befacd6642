"""This package reads what model providers send into one shape. It takes plain JSON and gives plain JSON."""

from turnlog.conversations.responses import StreamFold, read_response, read_unknown_response

__all__ = ["StreamFold", "read_response", "read_unknown_response"]
