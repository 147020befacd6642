"""The lake: a second copy of the log, in a Delta table.

Every worker appends the rows of its partitions. One of them at a time is also the *keeper*, which fills the table from
Postgres, carries out removals, merges small files and deletes old ones.
"""
