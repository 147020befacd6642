"""Counting the work of Postgres, which unlike its time is the same on every machine."""

from turnlog.runtime.postgres.connections import Database


class PageCounter(Database):
    """A database that counts the pages that its queries touch."""

    pages = 0

    def fetch(self, query, parameters=()):
        [([plan],)] = super().fetch(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}", parameters)
        self.pages += plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]
        return super().fetch(query, parameters)
