"""Checking stored chats against the signed checkpoints, and exporting their proofs."""
