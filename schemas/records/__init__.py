"""The things that the log holds: events, rows, dead letters, entities and removal requests."""
