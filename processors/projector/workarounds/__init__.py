"""Workarounds for the bugs and quirks of Faust and aiokafka. Each module says why it exists, and when it can go.

All use of their private names is here, and is the reason why faust-streaming is pinned to one version.
Check each module when that version changes.
"""
