"""A run as the log has it: its history, its owner, and the writing of its rows."""
