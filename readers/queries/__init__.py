"""The questions that a reader asks of Postgres."""
