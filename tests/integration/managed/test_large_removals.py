"""A large removal goes in pieces, here under a publication and the sink's own role."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from support.logins import logged_in, new_login
from support.stacks import eventually
from turnlog.operations.cluster.catching_up import Workers
from turnlog.operations.cluster.repair import repair
from turnlog.operations.mending import mend
from turnlog.operations.removal.erasure import Eraser, erasure_request, is_clean
from turnlog.processors.stamper.lookup import Lookup
from turnlog.processors.stamper.step import Stamper
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import kafka
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import ChatBeingRemovedError, whole_chats
from turnlog.runtime.postgres.log_table.removing import pieces
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.worker.loop import BatchLoop
from turnlog.runtime.worker.step import PartitionStoppedError
from turnlog.schemas.records.event import request_event
from turnlog.schemas.records.removal import EXPIRED, RemovalRequest
from turnlog.sinks.postgres.rows import RowSink

ROWS = 3500
A_CALL = {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": 1000, "outputTokens": 10}}}
# This does to a large transaction what statement_timeout would, on a machine of any speed.
LIMIT_DELETES = """
    CREATE FUNCTION limit_deletes() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        so_far int := coalesce(nullif(current_setting('test.' || TG_TABLE_NAME, true), '')::int, 0) + 1;
    BEGIN
        IF so_far > 1001 THEN
            RAISE query_canceled;
        END IF;
        PERFORM set_config('test.' || TG_TABLE_NAME, so_far::text, true);
        RETURN OLD;
    END $$;
    CREATE TRIGGER limited BEFORE DELETE ON harness_event_log FOR EACH ROW EXECUTE FUNCTION limit_deletes();
    CREATE TRIGGER limited BEFORE DELETE ON turnlog_entities FOR EACH ROW EXECUTE FUNCTION limit_deletes();
    CREATE TRIGGER limited BEFORE DELETE ON turnlog_dead_letters FOR EACH ROW EXECUTE FUNCTION limit_deletes();
"""
MANY_ENTITIES = """
    INSERT INTO turnlog_projections VALUES ('messages', 1, 1);
    INSERT INTO turnlog_entities SELECT 1, n, n, 't', 'messages', 'large', n, NULL, '{}' FROM generate_series(1, 2500) n
"""
AN_INTRUDER = """
    INSERT INTO harness_event_log
        (sequence_number, created_at, tenant_id, chat_id, id, event_type, severity, actor_type, payload)
    VALUES (31, now(), 't', 'large', 'intruder', 'note', 'info', 'system', '{}')
"""
MANY_LETTERS = """
    INSERT INTO turnlog_dead_letters
    SELECT 't', %s, '', '', 'invalid', '', now(), 0, n, 1, 'x' FROM generate_series(1, 2500) AS n
"""


@pytest.fixture
def published(cluster):
    cluster.sql(f"CREATE PUBLICATION everything FOR ALL TABLES; {LIMIT_DELETES}")
    cluster.start("stamper")
    return cluster


def running_sink(cluster):
    settings = logged_in(cluster, new_login(cluster, "IN ROLE turnlog_sink")).settings
    return running(settings, RowSink(settings))


@contextmanager
def running(settings, step):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as threads:
        loop = threads.submit(BatchLoop(settings, step).run, stop)
        try:
            yield
        finally:
            stop.set()
    loop.result()


def write_calls(writer, log, chat_id, count=ROWS):
    for number in range(count):
        writer.write("harness.model.responded", A_CALL, chat_id=chat_id, id=f"call-{number}")
    log.wait_for(chat_id, f"call-{count - 1}", 60)


def rows_in(cluster, table, chat_id):
    [(count,)] = cluster.sql(f"SELECT count(*) FROM {table} WHERE coalesce(chat_id, '') = %s", chat_id)
    return count


def test_halfway_no_result_is_wrong_and_the_next_sink_goes_on(published, monkeypatch):
    settings = published.settings
    delete_piece = log_table.delete_piece

    def delete_only_two_pieces(connection, removal):
        is_halfway = rows_in(published, "harness_event_log", "large") < ROWS - 1500
        return is_halfway or delete_piece(connection, removal)

    with EventLogWriter("t", settings=settings) as writer, EventLog("t", settings=settings) as log:
        with monkeypatch.context() as patch, running_sink(published):
            patch.setattr(log_table, "delete_piece", delete_only_two_pieces)
            patch.setattr(whole_chats, "_PATIENCE_S", 0)
            write_calls(writer, log, "large")
            published.sql(MANY_ENTITIES)
            published.sql(MANY_LETTERS, "large")
            bill = log.costs(["chat"])
            assert bill[("large",)].tokens.input == 1000 * ROWS
            request = erasure_request(log, "large", "a test")
            writer.write("note", chat_id="large")
            writer.send(request)
            neighbours = [f"neighbour-{number}" for number in range(20)]
            eventually(lambda: rows_in(published, "harness_event_log", "large") < ROWS - 1500)

            for chat_id in neighbours:
                writer.write("note", chat_id=chat_id)
            eventually(lambda: set(log.chat_ids()).intersection(neighbours))
            assert log.costs(["chat"]) == bill
            assert not is_clean(log._database, settings, request)
            for read in (log.hydrate, log.verify, log.last_sequence_number, lambda chat: log.live("messages", chat)):
                with pytest.raises(ChatBeingRemovedError):
                    read("large")

        with ThreadPoolExecutor(1) as threads, running_sink(published):
            waiting_read = threads.submit(lambda: [row.event_type for row in log.iterate("large")])
            eventually(lambda: is_clean(log._database, settings, request))
            assert waiting_read.result() == ["turnlog.erased"]
            eventually(lambda: set(log.chat_ids()).issuperset(neighbours))
        assert log.verify("large").ok
        assert log.costs(["chat"]) == bill
    assert rows_in(published, "turnlog_entities", "large") == rows_in(published, "turnlog_dead_letters", "large") == 0


def test_an_expiry_frees_its_ids_and_what_has_no_chat_goes_in_pieces_too(published):
    settings = published.settings
    with running_sink(published), EventLogWriter("t", settings=settings) as writer, Eraser(settings, "t") as eraser:
        log = eraser.log
        write_calls(writer, log, "large")
        writer.write("note", chat_id="large", id="call-1")
        eventually(lambda: list(log.dead_letters()))
        writer.send(request_event("t", "large", EXPIRED, RemovalRequest("a test", only_if_last=ROWS)))
        writer.write("note", chat_id="large", id="call-0")
        eventually(lambda: log.last_sequence_number("large") == ROWS + 2)
        assert [row.event_type for row in log.iterate("large")] == [EXPIRED, "note"]
        assert list(log.dead_letters()) == []

        published.sql(MANY_LETTERS, "")
        assert eraser.erase_dead_letters("a test") == 2500
        assert rows_in(published, "turnlog_dead_letters", "") == 0

        write_calls(writer, log, None)
        bill = log.costs(["model"])
        eraser.erase_tenant("a test")
        assert published.sql("SELECT DISTINCT event_type FROM harness_event_log") == [("turnlog.erased",)]
        assert log.costs(["model"]) == bill


@pytest.fixture
def half_removed(cluster, monkeypatch):
    """The log of a chat of 30 calls, of which an erasure has deleted the last 10. No worker runs."""
    settings = cluster.settings
    delete_piece = log_table.delete_piece
    monkeypatch.setattr(pieces, "PAGE_ROWS", 10)
    monkeypatch.setattr(whole_chats, "_PATIENCE_S", 0)

    def rows_left():
        return rows_in(cluster, "harness_event_log", "large")

    with EventLogWriter("t", settings=settings) as writer, EventLog("t", settings=settings) as log:
        with monkeypatch.context() as patch, running_sink(cluster), running(settings, Stamper(settings)):
            patch.setattr(log_table, "delete_piece", lambda *given: rows_left() < 30 or delete_piece(*given))
            write_calls(writer, log, "large", 30)
            writer.send(erasure_request(log, "large", "a test"))
            eventually(lambda: rows_left() == 20)
        yield log


def assert_is_erased(log):
    assert [(row.sequence_number, row.event_type) for row in log.iterate("large")] == [(31, "turnlog.erased")]
    assert log.verify("large").ok
    assert log.costs(["chat"])[("large",)].tokens.input == 30_000


def test_the_stamper_waits_for_repair_to_finish_a_removal_whose_tombstone_is_lost(cluster, half_removed):
    settings = cluster.settings
    assert "removal" not in " ".join(repair(settings))  # The sink will read the tombstone again.
    admin = kafka.admin(settings)
    admin.delete_topics([settings.stamped_topic])[settings.stamped_topic].result()
    eventually(lambda: not kafka.describe_topics(admin, [settings.stamped_topic]))

    overlay = Mock(heads={}, released_offset=0)
    with closing(Database(settings)) as database:
        lookup = Lookup(database, settings.stamped_topic, {0: overlay})
        assert lookup.heads({("t", "large"): overlay}, in_replay=True)["t", "large"].sequence_number == 20
        with pytest.raises(PartitionStoppedError, match="turnlog repair"):
            lookup.heads({("t", "large"): overlay})

    assert "is finished" in " ".join(repair(settings))
    with running_sink(cluster), running(settings, Stamper(settings)), closing(Database(settings)) as database:
        Workers(settings, database, 30).await_stored()  # The calls come again, and are refused.
    assert_is_erased(half_removed)


def test_mend_finishes_the_removal_of_a_chat_that_was_set_aside_halfway(cluster, half_removed, tmp_path):
    cluster.sql(AN_INTRUDER)
    with running_sink(cluster), closing(Database(cluster.settings)) as database:
        eventually(lambda: held_rows.chats_set_aside(database.connection))
    assert mend(half_removed, "large", tmp_path / "intruders.jsonl") == (1, 1)
    assert_is_erased(half_removed)
