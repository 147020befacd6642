"""The workers that store what the topics hold: the Postgres sink and the checkpointer."""
