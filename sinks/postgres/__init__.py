"""The sink, which stores rows, dead letters and entities in Postgres."""
