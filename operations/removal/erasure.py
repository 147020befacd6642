"""Erasing chats and tenants."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Self

from confluent_kafka.admin import ConfigResource, ResourceType

from turnlog.operations.cluster.catching_up import Workers
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import Settings, kafka
from turnlog.runtime.postgres.connections import Database, Queryable
from turnlog.runtime.postgres.log_table import CHAT_KEY, PAGE_ROWS
from turnlog.schemas import Event, Row, TurnlogError
from turnlog.schemas.ids import new_id
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.event import NO_CHAT, check_event
from turnlog.schemas.records.removal import ERASED, RemovalRequest
from turnlog.schemas.times import now_us, to_datetime


def request_event(tenant_id: str, chat_id: str, event_type: str, request: RemovalRequest) -> Event:
    event = Event(tenant_id, chat_id, new_id(), event_type, now_us(), "audit", "system", {}, to_json(request))
    check_event(event)
    return event


def erasure_request(log: EventLog, chat_id: str, by: str) -> Event:
    removed_before = max(log.first_sequence_number(chat_id) - 1, 0)
    return request_event(log.tenant_id, chat_id, ERASED, RemovalRequest(by, removed_before))


def has_data(database: Queryable, tenant_id: str, chat_id: str) -> bool:
    query = """
        SELECT FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s
        UNION ALL SELECT FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s LIMIT 1
    """
    return bool(database.fetch(query, {"tenant": tenant_id, "chat": chat_id}))


def is_clean(database: Queryable, settings: Settings, request: Event) -> bool:
    """Whether the request, or an erasure before it, has been carried out in Postgres and in the artifact store."""
    query = """
        SELECT FROM turnlog_removals WHERE (tenant_id, chat_id) = (%s, %s)
            AND (is_closed OR removed_at >= %s) AND (pending_artifacts IS NULL OR %s)
    """
    has_no_store = not settings.artifact_address()
    return bool(database.fetch(query, [*request.key[:2], to_datetime(request.created_at_us), has_no_store]))


def kafka_forgets_by(settings: Settings, database: Queryable) -> datetime | None:
    """When the last copy of what is erased now will be gone. None if a topic is set to keep it for ever."""
    admin = kafka.admin(settings)
    resources = [
        ConfigResource(ResourceType.TOPIC, name) for (name,) in database.fetch("SELECT name FROM turnlog_topics")
    ]
    longest_ms = 0
    for future in admin.describe_configs(resources, request_timeout=kafka.TIMEOUT_S).values():
        config = {name: entry.value for name, entry in future.result().items()}
        kept_ms = int(config["max.compaction.lag.ms" if config["cleanup.policy"] == "compact" else "retention.ms"])
        if not 0 <= kept_ms < 2**45:
            return None
        longest_ms = max(longest_ms, kept_ms + int(config["segment.ms"]))  # Kafka drops whole segments
    return datetime.now(UTC) + timedelta(milliseconds=longest_ms)


class Eraser:
    def __init__(self, settings: Settings, tenant_id: str, timeout_s: float = 120) -> None:
        self.log = EventLog(tenant_id, settings=settings)
        self._settings, self._timeout_s, self._database = settings, timeout_s, Database(settings)
        self.workers = Workers(settings, self._database, timeout_s)
        # No spool: an erasure must not happen some time after it has been reported as failed.
        self._writer = EventLogWriter(tenant_id, settings=settings.override(spool_max_bytes=0))

    def erase_chat(self, chat_id: str, by: str) -> Row:
        """Returns the tombstone, once Postgres and the artifact store are clean."""
        if not has_data(self._database, self.log.tenant_id, chat_id):
            self.workers.await_stored()
            if not has_data(self._database, self.log.tenant_id, chat_id):
                raise TurnlogError(f"the tenant {self.log.tenant_id!r} has no chat {chat_id!r}")
        self._carry_out([erasure_request(self.log, chat_id, by)])
        return next(self.log.iterate(chat_id))

    def erase_tenant(self, by: str) -> Iterator[Row]:
        """Each chat's tombstone. The events that belong to no chat go too."""
        self.workers.await_stored()
        chat_ids = self._open_chats()
        for start in range(0, len(chat_ids), PAGE_ROWS):
            page = chat_ids[start : start + PAGE_ROWS]
            self._carry_out([erasure_request(self.log, chat_id, by) for chat_id in page])
            yield from (next(self.log.iterate(chat_id)) for chat_id in page)
        query = f"SELECT count(*) FROM harness_event_log WHERE tenant_id = %s AND {CHAT_KEY} = ''"
        [(count,)] = self._database.fetch(query, [self.log.tenant_id])
        self._carry_out([request_event(self.log.tenant_id, NO_CHAT, ERASED, RemovalRequest(by, chatless_rows=count))])

    def _open_chats(self) -> list[str]:
        query = """
            SELECT chat_id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id IS NOT NULL
            UNION SELECT chat_id FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id <> ''
            EXCEPT SELECT chat_id FROM turnlog_removals WHERE tenant_id = %(tenant)s AND is_closed
        """
        return [chat_id for (chat_id,) in self._database.fetch(query, {"tenant": self.log.tenant_id})]

    def send(self, requests: list[Event]) -> None:
        for request in requests:
            self._writer.send(request)
        if not (result := self._writer.flush(self._timeout_s)):
            raise TurnlogError(f"Kafka has not taken the request ({result.problem}); run the command again")

    def _carry_out(self, requests: list[Event]) -> None:
        self.send(requests)
        for request in requests:
            self.await_clean(request)

    def await_clean(self, request: Event) -> None:
        awaited = "the sink, which needs the artifact store too, and will still carry the request out"
        self.workers.wait(lambda: is_clean(self._database, self._settings, request), awaited)

    def kafka_forgets_by(self) -> datetime | None:
        return kafka_forgets_by(self._settings, self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close(timeout=1)
        self._database.close()
        self.log.close()
