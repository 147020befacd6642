"""Giving each request its own recorded operation, and each result its place in the order."""
