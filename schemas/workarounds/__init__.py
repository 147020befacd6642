"""Workarounds for the quirks of other projects. Each module says when it can be removed.

The other workarounds are in `turnlog.runtime.workarounds`, which the formats may not import.
"""
