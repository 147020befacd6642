"""Removing chats, on request or by age."""
