"""Workarounds for bugs in other projects: one module for each, which says when it can be removed."""
