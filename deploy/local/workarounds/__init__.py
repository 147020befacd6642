"""Workarounds for the bugs and quirks of the local stack's programs. Each module says when it can be removed."""
