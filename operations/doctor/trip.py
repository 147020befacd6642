"""One event's trip through the whole pipeline."""

import time
from collections.abc import Callable, Iterator

from turnlog.operations.doctor.findings import Remark
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.stale_chats import is_current
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.schemas import TurnlogError
from turnlog.schemas.indexes import SEARCH

TENANT = "turnlog-doctor"
"""Each trip adds one row to this tenant's only chat."""

_CHAT = "trips"
_POLL_S = 0.1


def check_trip(settings: Settings, database: Database, timeout_s: float) -> Iterator[Remark]:
    """Write an event, and follow it to Kafka, the log, the live state, the search index and a checkpoint."""
    started_at = time.monotonic()
    deadline = started_at + timeout_s

    def has_arrived(place: str) -> Remark:
        return "ok", f"an event was {place} after {time.monotonic() - started_at:.2f} s"

    def is_missing(place: str, role: str) -> Remark:
        return "problem", f"it was not {place} within {timeout_s:g} s; start the {role}, or read its log"

    event_id = _send(settings, timeout_s)
    yield has_arrived("in Kafka")
    with EventLog(TENANT, settings=settings, database=database) as log:
        if not _holds_by(deadline, lambda: bool(log.find_events(_CHAT, [event_id]))):
            yield is_missing("stored", "stamper" if lag_by_stage(settings)["stamper"] else "sink")
            return
        yield has_arrived("stored")
        number = log.last_sequence_number(_CHAT)
        stages: list[tuple[str, str, Callable[[], bool]]] = [
            ("in the live state", "projector", lambda: _projected_through(database) >= number),
            ("searchable", "indexer", lambda: is_current(database, SEARCH, TENANT)),
        ]
        if settings.artifact_address():
            stages.append(("signed", "checkpointer", lambda: _anchored_through(log) >= number))
        for place, role, is_reached in stages:
            yield has_arrived(place) if _holds_by(deadline, is_reached) else is_missing(place, role)


def _send(settings: Settings, timeout_s: float) -> str:
    # A spool would send the event long after anybody waits for it.
    with EventLogWriter(TENANT, settings=settings.override(spool_max_bytes=0)) as writer:
        event_id = writer.write("message.added", {"messageId": "m", "content": "Is anybody there?"}, chat_id=_CHAT)
        result = writer.close(timeout_s)
    if not result:
        raise TurnlogError(f"Kafka has not taken an event: {result.problem}")
    return event_id


def _projected_through(database: Database) -> int:
    query = """
        SELECT sequence_number FROM turnlog_entities WHERE (tenant_id, projection, chat_id) = (%s, 'summary', %s)
    """
    return max((number for (number,) in database.fetch(query, [TENANT, _CHAT])), default=0)


def _anchored_through(log: EventLog) -> int:
    result = log.verify(_CHAT)
    if result.damage:
        raise TurnlogError(f"its chat does not verify: {result.damage.message}")
    return result.anchored_through


def _holds_by(deadline: float, condition: Callable[[], bool]) -> bool:
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True
