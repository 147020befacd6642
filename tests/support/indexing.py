"""A database of its own, in which a test stores rows as the sink does, and steps the indexer by hand."""

import itertools
from contextlib import closing, contextmanager

from psycopg.conninfo import make_conninfo

from support.spans import logged
from support.stacks import eventually, own_cluster
from turnlog.integrity.stamping import stamp
from turnlog.operations.indexing.indexer import Indexer
from turnlog.operations.indexing.search import SearchIndex
from turnlog.operations.indexing.search_removals import SearchRemovals
from turnlog.readers import EventLog
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.migrate import migrate
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.stale_chats import queues
from turnlog.schemas.limits import OFFLOAD_ABOVE_BYTES
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.event import new_event, request_event
from turnlog.schemas.records.removal import ERASED, RemovalRequest
from turnlog.schemas.times import now_us
from turnlog.sinks.postgres.tables import write_rows

_AGE_QUEUE = "UPDATE turnlog_stale_chats SET new_rows = 0"


@contextmanager
def own_database(stack, home, options=""):
    """Give a migrated cluster without workers. `options` are those of CREATE DATABASE."""
    (home / "store").mkdir()
    with own_cluster(stack, home, options, partitions=1, artifact_url=str(home / "store")) as cluster:
        migrate(cluster.settings)
        yield cluster


def as_role(settings, role):
    """Return settings whose connections have no more rights than the role."""
    return settings.override(database_url=make_conninfo(settings.database_url, options=f"-c role={role}"))


def search_indexer(settings):
    """Return an indexer of the search index, which has only the indexer's rights."""
    settings = as_role(settings, "turnlog_indexer")
    return Indexer(settings, [SearchRemovals(), SearchIndex(settings)])


class StoredLog:
    """One tenant's log."""

    def __init__(self, cluster, tenant):
        self.cluster = cluster
        self.tenant = tenant
        self.log = EventLog(tenant, settings=cluster.settings)
        self.database = Database(cluster.settings)
        self.connection = self.database.connection
        self._ids = itertools.count()

    def close(self):
        self.log.close()
        self.connection.close()

    def event(self, chat_id, event_type, payload, at_us=None, **optional):
        event_id = f"e{next(self._ids):07}"
        return new_event(self.tenant, chat_id, event_id, event_type, at_us or now_us(), capture(payload), optional)

    def write(self, chat_id, event_type, payload, **optional):
        self.store([self.event(chat_id, event_type, payload, **optional)])

    def say(self, chat_id, content, **optional):
        self.write(chat_id, "message.user", {"content": content}, **optional)

    def ingest(self, *records):
        """Store what the importers make of the records."""
        memory = logged(*records)
        events = [row.to_event() for chat_id in memory.chat_ids() for row in memory.iterate(chat_id)]
        for event in events:
            event.tenant_id = self.tenant
        self.store(events)

    def remove(self, chat_id, event_type=ERASED):
        self.store([request_event(self.tenant, chat_id, event_type, RemovalRequest("test"))])

    def store(self, events):
        store = ArtifactStore.of(self.cluster.settings)
        events = [store.offload(each) if len(each.payload_json) > OFFLOAD_ABOVE_BYTES else each for each in events]
        heads = log_table.stored_heads(self.connection, {(self.tenant, each.chat_id) for each in events})
        with self.connection.transaction():
            write_rows(self.connection, RowColumns.of(stamp(heads, {}, events).verdicts))

    def _is_stale(self):
        return any(each.tenant_id == self.tenant and "search" in each.index_name for each in queues(self.database))

    def index(self):
        """Run an indexer until this tenant's search index has caught up, without waiting for a burst to end."""
        self.connection.execute(_AGE_QUEUE)
        with closing(search_indexer(self.cluster.settings)) as indexer:
            eventually(lambda: not indexer.give_turns() and not self._is_stale())

    def hits(self, text, **options):
        """Index, and return all hits, page by page."""
        self.index()
        page = self.log.search(text, **options)
        hits = page.hits
        while page.next:
            page = self.log.search(text, after=page.next, **options)
            hits += page.hits
        return hits

    def chats(self, text, **options):
        return [hit.chat_id for hit in self.hits(text, **options)]
